"""Reading text that arrives in pieces. Each method is a generator that yields when it needs more."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Generator
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]


@lru_cache(maxsize=256)
def _finders(texts: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for any of the texts, and for a start of one at the very end."""
    starts = {text[:size] for text in texts for size in range(1, len(text))}
    whole, partial = ("|".join(map(re.escape, sorted(group, key=len))) or "(?!)" for group in (texts, starts))
    return re.compile(whole), re.compile(f"(?:{partial})\\Z")


class Cursor:
    def __init__(self, on_take: Callable[[str], None] | None = None) -> None:
        self.pending = ""
        self.ended = False
        self.cut = False
        """Whether it ended at a limit, so that more was to come."""
        self.position = 0
        self.element_start: int | None = None
        """The position of a value that stands between tags, while that is being read."""
        self._on_take = on_take

    def take(self, size: int, respell: Callable[[str], str] = str) -> str:
        taken, self.pending = self.pending[:size], self.pending[size:]
        self.position += len(taken)
        taken = respell(taken)
        if self._on_take and taken:
            self._on_take(taken)
        return taken

    def peek(self, spellings: Collection[str]) -> Reading[str | None]:
        """The longest of the spellings that comes next."""
        while not self.ended and any(
            len(text) > len(self.pending) and text.startswith(self.pending) for text in spellings
        ):
            yield
        return max(filter(self.pending.startswith, spellings), key=len, default=None)

    def until(self, texts: tuple[str, ...], emit: Callable[[str], None]) -> Reading[str | None]:
        """Pass on all before the text that is complete first, and leave that pending.

        If the input ends first, what stays pending is the start of one of the texts, or nothing.
        """
        whole, partial = _finders(texts)
        while not (found := whole.search(self.pending)):
            held = partial.search(self.pending)
            emit(self.take(held.start() if held else len(self.pending)))
            if self.ended:
                return None
            yield
        while inner := whole.search(self.pending, found.start() + 1, found.end() - 1):
            found = inner
        emit(self.take(found.start()))
        return found[0]

    def through(self, text: str, emit: Callable[[str], None]) -> Reading[bool]:
        if found := (yield from self.until((text,), emit)):
            self.take(len(found))
        return found is not None
