"""`x-quote` for the validator. A validator is cached and shared, so it is told the quotable text for each use."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

KEYWORD = "x-quote"
_QUOTABLE: ContextVar[Container[str] | None] = ContextVar("quotable", default=None)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:[-+:.\dZ]+)?|\d\d:\d\d[-+:.\dZ]*")


@dataclass(frozen=True)
class WithMoments:
    """The spans of a text, and every date and time in its standard form."""

    spans: Container[str]

    def __contains__(self, quote: object) -> bool:
        return quote in self.spans or bool(_MOMENT.fullmatch(str(quote)))


@contextmanager
def quoting(quotable: Container[str] | None) -> Iterator[None]:
    """Without one, any string passes for a quote."""
    token = _QUOTABLE.set(quotable)
    try:
        yield
    finally:
        _QUOTABLE.reset(token)


class QuoteKeyword:
    def __init__(self, schema: Any, value: Any, path: Any) -> None:
        self._is_on = value is True

    def validate(self, instance: Any) -> None:
        quotable = _QUOTABLE.get()
        if self._is_on and quotable is not None and isinstance(instance, str) and instance not in quotable:
            raise ValueError("it is no exact span of a user's or a tool's message")
