"""Read the few fields of a body that the router needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lastword.core.errors import RequestError
from lastword.server.http import offload
from lastword.server.http.routing import MAX_VALUES, parsed
from lastword.wire.whole_text import read_json

_MOST_PIECES = 10 * MAX_VALUES
"""Strings and brackets. A child would refuse the body long before."""
# A match holds the GIL, so each of these takes a bounded part of the text.
_BETWEEN = re.compile(rb'[^"\[\]{}]{0,65536}+')
_IN_STRING = re.compile(rb'(?:[^"\\]{1,1024}+|\\.){1,64}+', re.DOTALL)
_VALUE = re.compile(rb'\s*+:\s*+("(?:[^"\\]|\\.){0,4096}+"|\[\s*+\]|[-+.\w]{1,4096}+)?')
_LONGEST_KEY = 100


async def top_fields(body: bytes) -> dict[str, Any]:
    """In a large body, a long string, an object and a list with items are `...`."""
    if offload.is_large_json(body):
        return await offload.run(True, lambda: _skimmed(body))
    sent = parsed(body, MAX_VALUES) if body else {}
    return sent if isinstance(sent, dict) else {}


def _skimmed(body: bytes) -> dict[str, Any]:
    """A parser would hold the GIL for the whole body, and stall every stream. As there, a repeated key's last wins."""
    fields: dict[str, Any] = {}
    depth = 0
    for count, (start, end) in enumerate(_pieces(body)):
        if count > _MOST_PIECES:
            raise RequestError(f"the body has more than {MAX_VALUES} JSON values")
        if body[start] != ord('"'):
            depth += 1 if body[start] in b"[{" else -1
        elif depth == 1 and end - start < _LONGEST_KEY and (value := _VALUE.match(body, end)):
            with suppress(ValueError):  # The child says what is wrong.
                fields[read_json(body[start:end])] = read_json(value[1]) if value[1] else ...
    return fields


def _pieces(body: bytes) -> Iterator[tuple[int, int]]:
    """Where each string and bracket starts and ends."""
    at = 0
    while at < len(body):
        if (between := _BETWEEN.match(body, at)) and between.end() > at:
            at = between.end()
            continue
        start, at = at, at + 1
        if body[start] == ord('"'):
            while part := _IN_STRING.match(body, at):
                at = part.end()
            at += 1
        yield start, at
