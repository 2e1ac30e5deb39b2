"""Find the documents in files, folders and tables, without reading their pages."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import unicodedata
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from lastword.core.errors import SetupError
from lastword.documents.document import Document, DocumentError, Page
from lastword.documents.formats.tables import Cell, ColumnError, csv_cells, xlsx_cells
from lastword.documents.limits import check_size, guarded
from lastword.documents.reading import TABLES, check_kind, check_library, kind_of, pages_of

_CLUTTER = re.compile(r"\..*|~\$.*|~.*\.tmp|thumbs\.db|desktop\.ini|__macosx|icon\r", re.IGNORECASE | re.DOTALL)


def find_documents(
    inputs: Sequence[Path], column: str | None = None, skip: Collection[Path] = ()
) -> Iterator[Document]:
    """It never raises: what cannot be read is a document whose `read` says why."""
    for path in _files(inputs, skip):
        source = os.fsencode(path).decode(errors="backslashreplace")
        try:
            if column is not None and kind_of(path.name) in TABLES:
                for cell in _cells(path, column):
                    yield _row(f"{source}:{cell.place}", cell.content)
            else:
                yield Document(source, _digest(path), partial(_read, path))
        except DocumentError as error:
            yield _failed(source, error)


def check_inputs(inputs: Sequence[Path], column: str | None = None, skip: Collection[Path] = ()) -> None:
    """Raises `SetupError` for a mistake in the command. A bad file is none."""
    for path in inputs:
        if not os.path.lexists(path):
            raise SetupError(f"{path}: there is no such file or folder")
    kinds = set()
    for path in _files(inputs, skip):
        kind = kind_of(path.name)
        if kind not in kinds and (column is not None or kind not in TABLES):
            try:
                check_library(kind)
            except DocumentError as error:
                raise SetupError(f"{path}: {error}") from None
        kinds.add(kind)
        if column is not None and kind in TABLES:
            _check_column(path, column)
    if not kinds:
        raise SetupError(f"there are no documents in {', '.join(map(str, inputs)) or 'the inputs'}")
    if column is not None and kinds.isdisjoint(TABLES):
        raise SetupError("--column is for CSV, TSV and XLSX files, and the inputs have none")


def _check_column(path: Path, column: str) -> None:
    try:
        with closing(_cells(path, column)) as cells:
            next(cells)
    except ColumnError as error:
        raise SetupError(f"{path}: {error}") from None
    except DocumentError:
        pass  # It will be a row with this error.


def _files(inputs: Sequence[Path], skip: Collection[Path]) -> Iterator[Path]:
    skipped = frozenset(map(os.path.realpath, skip))
    for path in inputs:
        yield from _walk(path, skipped)


def _walk(path: Path, skipped: frozenset[str]) -> Iterator[Path]:
    if (real := os.path.realpath(path)) in skipped:
        return
    try:
        children = [child for child in path.iterdir() if not _CLUTTER.fullmatch(child.name)]
    except OSError:  # A file, or a folder that may not be listed.
        yield path
        return
    skipped |= {real}  # A link back to this folder would make a loop.
    for child in sorted(children, key=_natural_order):
        yield from _walk(child, skipped)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Text and numbers alternate, so only like is compared with like."""
    pieces = re.split(r"([0-9]+)", unicodedata.normalize("NFD", path.name).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name


def _size(path: Path) -> int:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise DocumentError("the folder cannot be opened")
    if not stat.S_ISREG(status.st_mode):  # A pipe can be read only once, and may never end.
        raise DocumentError("it is not a regular file")
    return status.st_size


def _digest(path: Path) -> str:
    with guarded():
        size = _size(path)
        check_kind(kind_of(path.name))
        check_size(size)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> list[Page]:
    with guarded():
        check_size(_size(path))
        return pages_of(path.name, path.read_bytes())


def _cells(path: Path, column: str) -> Generator[Cell, None, None]:
    """The guard is left between rows, since the caller may take long over each."""
    check_library(kind := kind_of(path.name))
    with closing((csv_cells if kind == "CSV" else xlsx_cells)(path, column)) as cells:
        with guarded():
            if not _size(path) or (cell := next(cells, None)) is None:
                raise DocumentError("the table is empty")
        while cell is not None:
            yield cell
            with guarded():
                cell = next(cells, None)


def _row(source: str, content: str | DocumentError) -> Document:
    if isinstance(content, DocumentError):
        return _failed(source, content)
    return Document(source, hashlib.sha256(content.encode()).hexdigest(), lambda: [Page(1, content)])


def _failed(source: str, error: DocumentError) -> Document:
    cause = str(error)

    def read() -> list[Page]:
        raise DocumentError(cause)

    return Document(source, "", read)
