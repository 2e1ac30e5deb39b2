"""Read a file's bytes as pages, by the ending of its name."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import PurePath

from lastword.documents.document import DocumentError, Page
from lastword.documents.limits import MOST_MAIL_DEPTH, check_length, check_size, guarded
from lastword.documents.text import decoded, normalised

_ENDINGS = {
    "PDF": ".pdf",
    "DOCX": ".docx",
    "HTML": ".html .htm .xhtml",
    "EML": ".eml",
    "text": ".txt .text .log .md .markdown",
    "image": ".jpg .jpeg .jfif .png .webp .gif .heic .heif .avif .bmp .tif .tiff",
    "CSV": ".csv .tsv",
    "XLSX": ".xlsx .xlsm",
}
_KINDS = {ending: kind for kind, endings in _ENDINGS.items() for ending in endings.split()}
TABLES = ("CSV", "XLSX")
_LIBRARIES = {"PDF": "pypdfium2", "DOCX": "docx", "HTML": "inscriptis", "EML": "inscriptis", "XLSX": "openpyxl"}


def kind_of(name: str) -> str | None:
    return _KINDS.get(PurePath(name).suffix.lower())


def check_library(kind: str | None) -> None:
    if kind in _LIBRARIES and not find_spec(_LIBRARIES[kind]):
        raise DocumentError(
            f"{kind} files need the extra `documents`; in lastword's folder, "
            "run `sh scripts/install.sh documents` or `pip install '.[documents]'`"
        )


def check_kind(kind: str | None) -> None:
    if kind is None:
        raise DocumentError("its ending is not that of a PDF, DOCX, HTML, EML, text, Markdown or image file")
    if kind in TABLES:
        raise DocumentError("it is a table; name the column that holds the text with --column")
    check_library(kind)


def pages_of(name: str, data: bytes, depth: int = 0) -> list[Page]:
    """Without the blank ones. `depth` counts the mails that the file is attached to."""
    check_kind(kind := kind_of(name))
    check_size(len(data))
    pages, characters = [], 0
    with guarded():
        for page in _raw_pages(kind, data, depth):
            characters += len(page.text)
            check_length(page.number, characters)
            if (text := normalised(page.text)) or page.image:
                pages.append(page._replace(text=text))
    if not pages:
        raise DocumentError("the file has no text or picture that can be read")
    return pages


def _raw_pages(kind: str | None, data: bytes, depth: int) -> Iterable[Page]:
    """Each format's module is imported late, since its library may not be installed."""
    match kind:
        case "PDF":
            from lastword.documents.formats import pdf

            return pdf.pages(data)
        case "DOCX":
            from lastword.documents.formats import word

            return word.pages(data)
        case "HTML":
            from lastword.documents.formats import html

            return [Page(1, html.text_of(data))]
        case "EML":
            from lastword.documents.formats import mail

            if depth >= MOST_MAIL_DEPTH:
                raise DocumentError(f"mails may be nested at most {MOST_MAIL_DEPTH} deep")
            return mail.pages(data, partial(_attached_pages, depth=depth + 1))
        case "image":
            from lastword.documents.formats import pictures

            return pictures.pages(data)
    texts = decoded(data).split("\f")
    return (Page(number, text) for number, text in enumerate(texts, 1))


def _attached_pages(name: str, data: bytes, depth: int) -> list[Page]:
    kind = kind_of(name)
    if kind == "XLSX":
        raise DocumentError("it is a workbook")
    return pages_of(f"{name}.txt" if kind == "CSV" else name, data, depth)
