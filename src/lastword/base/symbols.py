"""Text in which marker tokens stay distinct from their spelling.

A marker is held as a pair of surrogates that encode its token id. Decoded text never contains surrogates,
so ordinary string operations work on such *marked* text and nothing that a user or a model spells can forge one.
"""

from __future__ import annotations

import re

LAST_CHAR = 0x10FFFF
FIRST_MARKER = LAST_CHAR + 1
"""A symbol is a code point, or this plus a marker's token id."""

SURROGATE = re.compile("[\ud800-\udfff]")
MARK = re.compile("([\ud800-\udbff][\udc00-\udfff])")
_SYMBOL = re.compile("[\ud800-\udbff].|.", re.DOTALL)


def mark(token: int) -> str:
    return chr(0xD800 + (token >> 10)) + chr(0xDC00 + (token & 0x3FF))


def token_of(pair: str) -> int:
    return (ord(pair[0]) - 0xD800) << 10 | ord(pair[1]) - 0xDC00


def pieces(marked: str) -> list[str | int]:
    """The runs of text and the marker ids, in order."""
    return [token_of(part) if index % 2 else part for index, part in enumerate(MARK.split(marked)) if part]


def symbols(marked: str) -> list[int]:
    return [ord(unit) if len(unit) == 1 else FIRST_MARKER + token_of(unit) for unit in _SYMBOL.findall(marked)]


def spell(symbol: int) -> str:
    return chr(symbol) if symbol < FIRST_MARKER else mark(symbol - FIRST_MARKER)
