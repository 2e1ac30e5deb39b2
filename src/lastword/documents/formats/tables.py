"""One column of a CSV, TSV or XLSX file, row by row."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from lastword.documents.document import DocumentError
from lastword.documents.limits import MOST_CHARACTERS, check_office_file
from lastword.documents.text import encoding_of, normalised

_HEADER_ROWS = 50
"""The header may come after a title and notes."""
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_SAMPLE_LINES = 200
_Row = Sequence[str] | DocumentError


class ColumnError(DocumentError):
    """A table has no column of that name, or several."""


class Cell(NamedTuple):
    place: str
    """Its row's number, after the sheet's name and `:` if several sheets have the column."""
    content: str | DocumentError


class _Header(NamedTuple):
    row: int
    column: int
    width: int


def csv_cells(path: Path, column: str) -> Generator[Cell, None, None]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    with path.open(encoding=_encoding(path), errors="replace", newline="") as file:
        # The right delimiter is the one with which a row names the column.
        tops = {each: list(islice(_csv_rows(file, each), _HEADER_ROWS)) for each in _DELIMITERS}
        headers = {each: header for each, top in tops.items() if (header := _header(top, column))}
        if not headers:
            raise _no_column(column, [max(tops.values(), key=_likelihood)])
        delimiter = max(headers, key=lambda each: headers[each].width)
        header = headers[delimiter]
        rows = _csv_rows(file, delimiter if header.width > 1 else _NO_DELIMITER)
        yield from _cells((_fitting(row, header) for row in rows), header)


def xlsx_cells(path: Path, column: str) -> Generator[Cell, None, None]:
    import openpyxl

    with path.open("rb") as file:
        check_office_file(file)
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs state too few rows.
            tops = {sheet: list(islice(map(_texts, sheet.values), _HEADER_ROWS)) for sheet in sheets}
            headers = {sheet: header for sheet, top in tops.items() if (header := _header(top, column))}
            if not headers:
                raise _no_column(column, tops.values())
            for sheet, header in headers.items():
                yield from _cells(map(_texts, sheet.values), header, f"{sheet.title}:" if len(headers) > 1 else "")


def _encoding(path: Path) -> str:
    """Judged by a sample, since the file may be too large for memory. Lines of plain ASCII tell nothing."""
    with path.open("rb") as file:
        if not (sample := file.read(4)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            file.seek(0)
            sample = b"".join(islice((line for line in file if not line.isascii()), _SAMPLE_LINES))
    return encoding_of(sample).replace("utf_8", "utf_8_sig")


def _csv_rows(file: TextIO, delimiter: str) -> Iterator[_Row]:
    file.seek(0)
    if not (declared := re.fullmatch(r'"?sep=(.)"?\W*', file.readline(100), re.IGNORECASE)):  # Excel hides that line.
        file.seek(0)
    reader = csv.reader(file, delimiter=declared[1] if declared else delimiter, skipinitialspace=True, strict=True)
    while True:
        first = reader.line_num + bool(declared) + 1
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = reader.line_num + bool(declared)
            lines = f"lines {first} to {last}" if last > first else f"line {first}"
            yield DocumentError(f"{lines} of the file cannot be read; check the quotation marks ({error})")


def _fitting(row: _Row, header: _Header) -> _Row:
    if not isinstance(row, DocumentError) and "".join(row[header.width :]).strip():
        return DocumentError("the row has more cells than the header; put quotation marks around its text")
    return row


def _texts(values: Iterable[object]) -> list[str]:
    from openpyxl.utils.escape import unescape

    days = (each.date() if isinstance(each, datetime) and each.time() == time() else each for each in values)
    return ["" if each is None else unescape(f"{each:.15g}" if isinstance(each, float) else str(each)) for each in days]


def _plain(name: str) -> str:
    return " ".join(normalised(name).split())


def _header(top: Sequence[_Row], column: str) -> _Header | None:
    """The first row that names the column, and by preference others too, since a title may be that same word."""
    rows = {at: list(map(_plain, row)) for at, row in enumerate(top, 1) if not isinstance(row, DocumentError)}
    wanted = _plain(column)
    naming = [at for at in _possible_headers(rows) if wanted.casefold() in map(str.casefold, rows[at])]
    if not naming:
        return None
    at = next((at for at in naming if sum(map(bool, rows[at])) > 1), naming[0])
    places = [index for index, name in enumerate(rows[at]) if name.casefold() == wanted.casefold()]
    places = [index for index in places if rows[at][index] == wanted] or places
    if len(places) > 1:
        raise ColumnError(f"the table has {len(places)} columns named {column!r}")
    return _Header(at, places[0], len(rows[at]))


def _possible_headers(rows: dict[int, list[str]]) -> Iterator[int]:
    """A header is wider than a title, or stands apart from it. Other rows are data, which may hold any word."""
    widest = above = 0
    for at, names in rows.items():
        width = any(names) + sum(map(bool, names[1:]))  # A first column of row labels often has no name.
        if width > widest or (width == widest and (width == 1 or not above)):
            yield at
        widest, above = max(widest, width), width


def _names(top: Sequence[_Row]) -> list[str]:
    """Those of the likely header: the first row, or the first of several cells if most rows have several."""
    rows = [names for row in top if not isinstance(row, DocumentError) and (names := [*filter(None, map(_plain, row))])]
    wide = [row for row in rows if len(row) > 1]
    return next(iter(wide if len(wide) > len(rows) / 2 else rows), [])


def _likelihood(top: Sequence[_Row]) -> int:
    """Of a delimiter: how many rows it splits as it splits the header."""
    width = len(_names(top))
    return sum(not isinstance(row, DocumentError) and len(row) == width > 1 for row in top)


def _no_column(column: str, tops: Iterable[Sequence[_Row]]) -> DocumentError:
    if not (names := [repr(name[:60]) for top in tops for name in _names(top)]):
        return DocumentError("the table is empty")
    return ColumnError(f"the table has no column {column!r}; it has {', '.join(names)}")


def _cells(rows: Iterable[_Row], header: _Header, sheet: str = "") -> Iterator[Cell]:
    for number, row in islice(enumerate(rows, 1), header.row, None):
        if isinstance(row, DocumentError):
            yield Cell(f"{sheet}{number}", row)
        elif any(map(normalised, row)):
            yield Cell(f"{sheet}{number}", _content(row[header.column] if header.column < len(row) else ""))


def _content(text: str) -> str | DocumentError:
    return normalised(text).strip() or DocumentError("the cell is empty")
