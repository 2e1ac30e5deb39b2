"""DOCX. python-docx's own text leaves out text boxes, content controls, insertions and notes, so its tree is walked."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import docx
from docx.document import Document
from docx.enum.section import WD_SECTION_START
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from lastword.documents.document import DocumentError, Page
from lastword.documents.formats import pictures
from lastword.documents.limits import check_office_file
from lastword.documents.text import BETWEEN_CELLS

# Text in XML cannot hold any of these three.
_BREAK, _PAGE_START, _PICTURE = "\f", "\v", "\x01"
"""A break always turns the page. A page's start does so only if the page has content."""
_CHARACTERS = {"tab": "\t", "ptab": "\t", "cr": "\n", "noBreakHyphen": "-", "lastRenderedPageBreak": _PAGE_START}
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rPr", "sdtPr", "rt"}
_SAME_PAGE = (WD_SECTION_START.CONTINUOUS, WD_SECTION_START.NEW_COLUMN)


def pages(data: bytes) -> list[Page]:
    check_office_file(file := io.BytesIO(data))
    document = docx.Document(file)
    reader = _Reader(document)
    texts = _split(reader.text(document.element.body))
    if reader.pictures and not "".join(texts).strip():
        files = [document.part.related_parts[name].blob for name in reader.pictures]
        scans = [page for file in files for page in pictures.pages(file)]
        return [page._replace(number=number) for number, page in enumerate(scans, 1)]
    headers, footers = reader.margins("header"), reader.margins("footer")
    texts[0] = "\n".join([*headers, texts[0], *footers])
    return [Page(number, text) for number, text in enumerate(texts, 1)]


def _split(text: str) -> list[str]:
    texts = [""]
    for piece in re.split(f"([{_BREAK}{_PAGE_START}])", text):
        if piece == _BREAK or (piece == _PAGE_START and texts[-1].strip()):
            texts.append("")
        elif piece != _PAGE_START:
            texts[-1] += piece
    return [text.replace(_PICTURE, "") for text in texts]


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _is_on(element: Any, *path: str) -> bool:
    switch = element.find("/".join(qn(f"w:{name}") for name in path))
    return switch is not None and switch.get(qn("w:val")) not in ("0", "false", "off")


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.pictures: list[str] = []
        # A section says how it starts, and is stored in its last paragraph.
        sections = document.element.body.xpath(".//w:pPr/w:sectPr | ./w:sectPr")
        self._before_new_page = {
            section.getparent().getparent()
            for section, following in pairwise(sections)
            if following.start_type not in _SAME_PAGE
        }
        self._notes = {
            (f"{_name(note)}Reference", note.get(qn("w:id"))): note
            for link in document.part.rels.values()
            if link.reltype in (RELATIONSHIP_TYPE.FOOTNOTES, RELATIONSHIP_TYPE.ENDNOTES)
            for note in parse_xml(link.target_part.blob)
        }

    def margins(self, kind: str) -> list[str]:
        """Each different header or footer that is shown."""
        texts = []
        has_even = self._document.settings.odd_and_even_pages_header_footer
        for link in self._document.element.body.xpath(f".//w:sectPr/w:{kind}Reference"):
            if {"first": _is_on(link.getparent(), "titlePg"), "even": has_even}.get(link.get(qn("w:type")), True):
                part = self._document.part.related_parts[link.get(qn("r:id"))]
                texts.append("".join(_split(self.text(part.element))).strip())
        return list(dict.fromkeys(texts))

    def text(self, elements: Iterable[Any]) -> str:
        return "".join(map(self._text, elements))

    def _text(self, element: Any) -> str:
        match name := _name(element):
            case "t":
                return element.text or ""
            case "br":
                return _BREAK if element.get(qn("w:type")) == "page" else "\n"
            case "p":
                start = _PAGE_START if _is_on(element, "pPr", "pageBreakBefore") else ""
                return f"{start}{self.text(element)}\n{_PAGE_START if element in self._before_new_page else ''}"
            case "tr":
                return self._row(element)
            case "txbxContent":
                return f"\n{self.text(element)}"
            case "footnoteReference" | "endnoteReference":
                note = self._notes.pop((name, element.get(qn("w:id"))), ())
                return f" [{' '.join(self.text(note).split())}]"
            case "checkBox":
                has_state = element.find(qn("w:checked")) is not None
                return "[x]" if _is_on(element, "checked" if has_state else "default") else "[ ]"
            case "blip" | "imagedata":
                self.pictures += filter(None, [element.get(qn("r:embed")) or element.get(qn("r:id"))])
                return _PICTURE
            case "altChunk":
                raise DocumentError("the file holds a part in another format; open it in Word and save it again")
            case "r" if _is_on(element, "rPr", "vanish"):
                return ""
            case "sdt" if _is_on(element, "sdtPr", "showingPlcHdr"):  # "Click here to enter text."
                return ""
        return "" if name in _UNSEEN else _CHARACTERS.get(name) or self.text(element)

    def _row(self, row: Any) -> str:
        own = [cell for cell in row.iter(qn("w:tc")) if next(cell.iterancestors(qn("w:tr"))) is row]
        cells = [self.text(cell).strip("\n ").replace(_BREAK, _PAGE_START) for cell in own]
        # Word marks a page's start in each cell that it cuts, and only one cell's marks may count.
        most = max(cells, key=lambda cell: cell.count(_PAGE_START), default="")
        if most.startswith(_PAGE_START) and most.count(_PAGE_START) == 1:
            start, kept = _PAGE_START, None
        else:
            start, kept = "", cells.index(most) if cells else None
        for index, cell in enumerate(own):
            text = cells[index] if index == kept else cells[index].replace(_PAGE_START, "")
            cells[index] = text if cell.find(qn("w:tbl")) is not None else text.replace("\n", " ")
        has_content = "".join(cells).strip()
        return start + (BETWEEN_CELLS.join(cells) + "\n" if has_content else "")
