"""Read what a client sends as whole characters.

A client that cuts a text to length may leave half an emoji: a lone surrogate. It becomes U+FFFD here. No surrogate may
pass, because inside lastword surrogates stand for markers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_HALF = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


def mended_json(text: bytes) -> bytes:
    """JSON text with no escape of a lone surrogate. Every other byte keeps its place."""
    if b"\0" in text:  # Text with a NUL is not JSON, and NUL is the placeholder below.
        return text
    # An escaped backslash starts no escape, so it is hidden during the search.
    return _LONE_HALF.sub(rb"\\ufffd", text.replace(b"\\\\", b"\0")).replace(b"\0", b"\\\\")


def read_json(text: bytes) -> Any:
    """Unlike the standard parser, this one raises `ValueError` for NaN and for nesting past 200 levels."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return from_json(mended_json(text), allow_inf_nan=False)


def mended(value: Any) -> Any:
    """A copy of Python data in which two halves are one character, and a lone half is U+FFFD."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, Mapping):
        return {mended(key) if isinstance(key, str) else key: mended(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray | BaseModel):
        return [mended(item) for item in value]
    return value
