"""Read and write JSON so that each number keeps its digits. A float loses the end of 19.90, or of a long amount."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn, Self

_UNQUOTE = f"q{secrets.token_hex(12)}"
"""`json` cannot write raw text, so a number passes through it as a string between two of these."""
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
"""JSON allows these in a string, but some readers split lines at them."""


class Digits(Decimal):
    """A number that a float would spell differently. It compares as a number, and prints as it was written."""

    _text: str

    def __new__(cls, text: str) -> Self:
        try:
            number = super().__new__(cls, text)
        except InvalidOperation:  # JSON sets no limit to an exponent, and `Decimal` does.
            number = super().__new__(cls, float(text))
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    __str__ = __repr__


def _number(text: str) -> float | Digits:
    value = float(text)
    return value if repr(value) == text else Digits(text)


loads = json.JSONDecoder(parse_float=_number).decode


def _refuse(value: Any) -> NoReturn:
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def dumps(
    value: Any,
    separators: tuple[str, str] | None = None,
    *,
    ensure_ascii: bool = False,
    default: Callable[[Any], Any] = _refuse,
    **layout: Any,
) -> str:
    """The keywords are those of `json.dumps`."""

    def plain(item: Any) -> Any:
        return f"{_UNQUOTE}{item!r}{_UNQUOTE}" if isinstance(item, Digits) else default(item)

    text = json.dumps(value, separators=separators, ensure_ascii=ensure_ascii, default=plain, **layout)
    return text.replace(f'"{_UNQUOTE}', "").replace(f'{_UNQUOTE}"', "")


def line(value: Any) -> str:
    """For a file of JSON lines, without the line's end."""
    return dumps(value).translate(_LINE_BREAKS)
