"""Bytes as text, and text in one spelling however it was saved."""

from __future__ import annotations

import math
import re
import unicodedata

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from lastword.documents.document import DocumentError
from lastword.documents.limits import MOST_TEXT_BYTES, check_size

BETWEEN_CELLS = " | "
"""A space alone would let a quantity and a price read as one number with grouped digits."""
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_SUPERSETS = {"latin_1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
"""Programs declare the first, and write the second."""
_NOT_TEXT = "the file is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
"""A terminal's, in a saved log."""
_SPELLINGS = str.maketrans(
    dict.fromkeys([*range(0x09), *range(0x0E, 0x20), *range(0x7F, 0xA0)], "")  # Control characters.
    | dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "")  # Marks of direction.
    | dict.fromkeys(map(ord, "\xad\u034f\u200b\u2060\ufeff\ufffc\ufffe\uffff"), "")  # Soft hyphens, and the like.
    | dict.fromkeys(map(ord, "\r\v\f\x85\u2028\u2029"), "\n")
    | dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F], " ")
    | dict.fromkeys([0x2010, 0x2011], "-")
    | {ligature: unicodedata.normalize("NFKC", chr(ligature)) for ligature in range(0xFB00, 0xFB07)}
)


def encoding_of(data: bytes, declared: str | None = None) -> str:
    """Unicode wins where it is valid, since a file that is saved again keeps its old declaration."""
    name = iana_name(declared or "ascii", strict=False)
    names = [*_UNICODE, _SUPERSETS.get(name, name), "cp1252"]
    if name.startswith("iso2022"):  # These have only 7-bit bytes, which are always valid UTF-8.
        names = [name]
    valid = from_bytes(data, cp_isolation=names, threshold=math.inf, preemptive_behaviour=False)
    if not (found := {encoding for match in valid for encoding in match.could_be_from_charset}):
        raise DocumentError(_NOT_TEXT)
    return next(name for name in names if name in found)


def decoded(data: bytes, declared: str | None = None) -> str:
    if not data:
        return ""
    check_size(len(data), MOST_TEXT_BYTES)
    text = data.decode(encoding_of(data, declared)).removeprefix("\ufeff").rstrip("\0")
    if text.count("\0") > len(text) / 10:
        raise DocumentError(_NOT_TEXT)
    return text


def normalised(text: str) -> str:
    # A prompt's markers are surrogates, so none may remain.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    text = unicodedata.normalize("NFC", re.sub("\r\r?\n", "\n", _COLOURS.sub("", text)).translate(_SPELLINGS))
    return re.sub("\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip("\n")
