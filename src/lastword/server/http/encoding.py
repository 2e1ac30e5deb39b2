"""Write JSON in pieces, because one long call of an encoder holds the GIL until it ends."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fastapi import Response
from pydantic_core import to_json

from lastword.base.priority import give_way
from lastword.core.exact_json import Digits

T = TypeVar("T")

_SLICE = 8
_LINE_ENDS = {char.encode(): f"\\u{ord(char):04x}".encode() for char in "\x85\u2028\u2029"}
"""JSON may hold these raw, but some clients split a stream at them."""
_at_once = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class _LazyList:
    def __init__(self, items: Sequence[T], make: Callable[[T], Any]) -> None:
        self._items = items
        self._make = make

    def slices(self) -> Iterator[list[Any]]:
        for start in range(0, len(self._items), _SLICE):
            give_way()
            yield list(map(self._make, self._items[start : start + _SLICE]))

    def __iter__(self) -> Iterator[Any]:
        return map(self._make, self._items)


def lazy_list(items: Sequence[T], make: Callable[[T], Any] = lambda item: item) -> Iterable[Any]:
    """An array for `encode`. A long array is built in slices, or collecting garbage would stall every thread."""
    return _LazyList(items, make) if len(items) > _SLICE else list(map(make, items))


def encode(value: Any) -> bytes:
    """`Digits` stay as the model wrote them."""
    return b"".join(_pieces(value))


def json_response(value: Any) -> Response:
    return Response(encode(value), media_type="application/json")


def sse(data: Any, event: str | None = None) -> bytes:
    """Bytes are taken to be JSON already. A lazy list is written at once."""
    encoded = data if isinstance(data, bytes) else to_json(data, fallback=list)
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + _on_one_line(encoded) + b"\n\n"


def json_line(value: Any) -> bytes:
    return _on_one_line(encode(value)) + b"\n"


def _on_one_line(encoded: bytes) -> bytes:
    if not encoded.isascii():
        for raw, escaped in _LINE_ENDS.items():
            encoded = encoded.replace(raw, escaped)
    return encoded


def _pieces(value: Any) -> list[bytes]:
    try:
        return [_at_once(value).encode()]
    except TypeError:  # The encoder stops at the first lazy list or `Digits`.
        if not isinstance(value, Digits | _LazyList | dict | list | tuple):
            raise
    if isinstance(value, Digits):
        return [repr(value).encode()]
    if isinstance(value, _LazyList):
        return _enclosed(b"[", ([encode(part)[1:-1]] for part in value.slices()), b"]")
    if isinstance(value, dict):
        return _enclosed(b"{", ([encode(key), b":", *_pieces(item)] for key, item in value.items()), b"}")
    return _enclosed(b"[", map(_pieces, value), b"]")


def _enclosed(opening: bytes, members: Iterable[list[bytes]], closing: bytes) -> list[bytes]:
    pieces = [opening]
    for index, member in enumerate(members):
        if index:
            pieces.append(b",")
        pieces += member
    return [*pieces, closing]
