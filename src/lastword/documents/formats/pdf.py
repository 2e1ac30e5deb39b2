"""PDF, through pdfium. Every call runs inside `guarded`, which lets one thread in at a time."""

from __future__ import annotations

import ctypes
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from unicodedata import category

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from lastword.documents.document import DocumentError, Page
from lastword.documents.formats.pdf_lines import Character, Run, placed, runs_of, text_of
from lastword.documents.formats.pictures import png_of
from lastword.documents.limits import check_length, guarded

_SCALE, _LONGEST_SIDE = 150 / 72, 2500
_STAMP_CHARACTERS = 120
"""A page that is mostly an image, with less text than this, is a scan with a stamp."""
_FIELD_HEIGHT = 14
_HYPHENS = {0x02: "-", 0xAD: "-", 0xFFFE: "-"}
"""pdfium's two marks for a hyphen at a line's end, and the soft hyphen, which is in a PDF only if it is drawn."""

logging.getLogger("pypdfium2").setLevel(logging.ERROR)  # It warns of every form that also has an XFA version.


def pages(data: bytes) -> list[Page]:
    found, characters = [], 0
    with _opened(data) as document:
        check_length(pages=len(document))
        for index in range(len(document)):
            with closing(document[index]) as page:
                text = text_of([*runs_of(list(_characters(page))), *_fields(page)])
                check_length(characters=(characters := characters + len(text)))
                is_scan = _is_scan(page, text)
            found.append(Page(index + 1, image=partial(_png, data, index)) if is_scan else Page(index + 1, text))
    return found


@contextmanager
def _opened(data: bytes) -> Iterator[pdfium.PdfDocument]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise DocumentError("the file is encrypted; save a copy without a password") from None
        raise DocumentError("the file is damaged, or is no PDF") from None
    with closing(document):
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:  # Its one page only asks for Adobe's reader.
            raise DocumentError("the file is an XFA form, which cannot be read; print it to a new PDF")
        document.init_forms()
        yield document


def _characters(page: pdfium.PdfPage) -> Iterator[Character]:
    line, space, matrix = 0, "", raw.FS_MATRIX()
    with closing(page.get_textpage()) as characters:
        for index in range(characters.count_chars()):
            code = raw.FPDFText_GetUnicode(characters, index)
            text = _HYPHENS.get(code) or chr(min(code, 0x10FFFF))
            if text.isspace():
                space = " "
            else:
                raw.FPDFText_GetMatrix(characters, index, matrix)
                angle = math.degrees(math.atan2(matrix.b, matrix.a))
                yield Character(space + text, characters.get_charbox(index, loose=True), angle, line)
                space = ""
            line += code in (0x0A, 0x02, 0xFFFE)


def _fields(page: pdfium.PdfPage) -> Iterator[Run]:
    """What was filled into a form, or typed onto the page."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation, box = raw.FPDFPage_GetAnnot(page, index), raw.FS_RECTF()
        try:
            is_hidden = raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN
            value = "" if is_hidden else " ".join(_value(page.formenv, annotation).split())
            raw.FPDFAnnot_GetRect(annotation, box)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
        if value:
            run = placed(value, (box.left, box.bottom, box.right, box.top), page.get_rotation())
            if run.height > 2 * _FIELD_HEIGHT:  # A field of several lines starts at its top.
                run.middle -= (run.height - _FIELD_HEIGHT) / 2
            run.height = _FIELD_HEIGHT
            yield run


def _value(form: pdfium.PdfFormEnv | None, annotation: object) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_FREETEXT:
        return _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if kind != raw.FPDF_ANNOT_WIDGET:
        return ""
    if form is None:  # Programs that merge files often keep the fields and drop the form.
        return _string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
    if raw.FPDFAnnot_GetFormFieldType(form, annotation) in (
        raw.FPDF_FORMFIELD_CHECKBOX,
        raw.FPDF_FORMFIELD_RADIOBUTTON,
    ):
        return "[x]" if raw.FPDFAnnot_IsChecked(form, annotation) else "[ ]"
    options = range(raw.FPDFAnnot_GetOptionCount(form, annotation))
    chosen = [index for index in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, index)]
    labels = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, annotation, index) for index in chosen)
    return labels or _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)


def _string(function: Callable[..., int], *arguments: object) -> str:
    size = function(*arguments, None, 0)
    function(*arguments, buffer := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _is_scan(page: pdfium.PdfPage, text: str) -> bool:
    """Whether the page must be looked at to be read."""
    characters = "".join(text.split())
    if sum(category(character) in ("Cc", "Co") for character in characters) > len(characters) / 3:
        return True  # Its fonts do not say which letters they draw.
    if len(characters) >= _STAMP_CHARACTERS:
        return False
    objects = list(page.get_objects())
    images = [each for each in objects if each.type == raw.FPDF_PAGEOBJ_IMAGE]
    if not characters:  # Letters may also be drawn as outlines.
        return bool(images) or len(_rendered(page, 1 / 2).convert("L").getcolors() or ()) > 1
    texts = (each for each in objects if each.type == raw.FPDF_PAGEOBJ_TEXT)
    if any(raw.FPDFTextObj_GetTextRenderMode(each) == raw.FPDF_TEXTRENDERMODE_INVISIBLE for each in texts):
        return False  # OCR has read it.
    return bool(sum(map(_area, images)) >= math.prod(page.get_size()) / 2)


def _area(drawn: pdfium.PdfObject | None) -> float:
    """An image is a unit square, scaled by its own matrix and by those of the groups around it."""
    if drawn is None:
        return 1.0
    matrix = drawn.get_matrix()
    return float(abs(matrix.a * matrix.d - matrix.b * matrix.c)) * _area(drawn.container)


def _rendered(page: pdfium.PdfPage, scale: float) -> Image.Image:
    with closing(page.render(scale=min(scale, (_LONGEST_SIDE - 1) / max(page.get_size())))) as bitmap:
        image: Image.Image = bitmap.to_pil().convert("RGB")
    return image


def _png(data: bytes, index: int) -> bytes:
    with guarded(), _opened(data) as document, closing(document[index]) as page:
        return png_of(_rendered(page, _SCALE))
