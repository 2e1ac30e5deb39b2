"""The limits on a document, and the guard around the libraries that read one."""

from __future__ import annotations

import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from lastword.documents.document import DocumentError

MOST_BYTES = 512 << 20
"""Of a file, and of all that a DOCX or XLSX file unpacks to."""
MOST_TEXT_BYTES = 64 << 20
MOST_PAGES = 10_000
MOST_CHARACTERS = 20_000_000
MOST_MAIL_DEPTH = 10
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
"""Office also wraps an encrypted file in its old container."""
_lock = threading.RLock()


@contextmanager
def guarded() -> Iterator[None]:
    """Lets only `DocumentError` out. One thread runs at a time: pdfium and the warning filters are not thread-safe."""
    with _lock, warnings.catch_warnings(action="ignore"):
        try:
            yield
        except DocumentError:
            raise
        except (RecursionError, MemoryError):
            raise DocumentError("the file is too large or too deeply nested to read") from None
        except Exception as error:  # Each library has errors of its own.
            if isinstance(error, OSError) and error.filename:
                raise DocumentError(f"it cannot be opened: {error.strerror}") from None
            cause = " ".join(ascii(str(error))[1:-1].split())[:200] or type(error).__name__
            raise DocumentError(f"the file is damaged, or is not what its ending says ({cause})") from None


def check_size(size: int, most: int = MOST_BYTES) -> None:
    if not size:
        raise DocumentError("the file is empty")
    if size > most:
        raise DocumentError(f"a file of this kind may have at most {most >> 20} MiB")


def check_length(pages: int = 0, characters: int = 0) -> None:
    if pages > MOST_PAGES:
        raise DocumentError(f"a document may have at most {MOST_PAGES:,} pages")
    if characters > MOST_CHARACTERS:
        raise DocumentError(f"a document may have at most {MOST_CHARACTERS:,} characters")


def check_office_file(file: BinaryIO) -> None:
    if file.read(len(_OLD_OFFICE)) == _OLD_OFFICE:
        raise DocumentError("the file is encrypted, or in Office's old format; save a copy without a password")
    with zipfile.ZipFile(file) as archive:  # It never unpacks more than a member's stated size.
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise DocumentError(f"a file may unpack to at most {MOST_BYTES >> 20} MiB")
