"""HTML as the text that a browser shows. Nothing is fetched or run."""

from __future__ import annotations

import re

from charset_normalizer.utils import any_specified_encoding
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml import etree, html

from lastword.documents.document import DocumentError
from lastword.documents.text import BETWEEN_CELLS, decoded

_SPACING = re.compile(r"(?<![\w-])(margin|padding)[\w-]*\s*:[^;]*", re.IGNORECASE)
_ENDS = re.compile(r"</(body|html)\s*>", re.IGNORECASE)
_BAR = BETWEEN_CELLS.strip()


def text_of(data: bytes, declared: str | None = None) -> str:
    markup = decoded(data, declared or any_specified_encoding(data))
    parser = html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    # A browser also shows what follows the end tags, such as the footer that a mail server adds.
    root = etree.fromstring(_ENDS.sub("", markup).encode(), parser)
    if parser.error_log.filter_from_fatals():  # The parser has dropped the rest.
        raise DocumentError("the HTML is too large or too deeply nested to read")
    if root is None:
        return ""
    for element in root.xpath("//body//template | //body//*[@hidden]"):
        element.drop_tree()
    for element in root.xpath("//*[@style]"):  # inscriptis would write any margin out as blanks.
        element.set("style", _SPACING.sub("", element.get("style")))
    for field in root.xpath("//input[@value][not(@type) or @type='text' or @type='number' or @type='date']"):
        field.text = f" {field.get('value')} "
    config = ParserConfig(css=CSS_PROFILES["strict"], table_cell_separator=BETWEEN_CELLS)
    lines = (" ".join(line.split()) for line in Inscriptis(root, config).get_text().split("\n"))
    return "\n".join(line.rstrip(f" {_BAR}") for line in lines)
