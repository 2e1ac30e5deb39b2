"""The text that an answer may quote: what the user and the tools have said."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lastword.core.events import Source
from lastword.core.images import MARK
from lastword.core.request import Request

_BREAK = b"\xff"
"""No UTF-8 holds it, so no quote crosses it."""


class Passage(NamedTuple):
    message: int
    start: int
    """In that message's text."""
    text: str


class Quotable:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages
        self.data = _BREAK.join(passage.text.encode() for passage in passages)
        """All of it. It needs no index, since searching 100,000 bytes takes some microseconds."""
        self.longest = max((len(passage.text) for passage in passages), default=0)

    @staticmethod
    def of(request: Request) -> Quotable:
        return Quotable([passage for passage in _passages(request) if passage.text])

    def __contains__(self, quote: object) -> bool:
        return isinstance(quote, str) and bool(quote) and quote.encode(errors="surrogatepass") in self.data

    def place(self, quote: str, after: Source | None = None) -> Source | None:
        """Of several places it prefers whole words, then the latest message, and there what follows `after`."""
        exact = re.escape(quote)
        whole_words = r"(?<!\w)" * quote[:1].isalnum() + exact + r"(?!\w)" * quote[-1:].isalnum()
        for pattern in map(re.compile, (whole_words, exact)) if quote in self else ():
            for message, start, text in reversed(self.passages):
                onward = after.end - start if after and after.message == message else 0
                if found := pattern.search(text, max(onward, 0)) or pattern.search(text):
                    return Source(message, start + found.start(), start + found.end())
        return None


def preferred_place(places: Sequence[Source], after: Source | None) -> Source | None:
    """Of places in their order, one in the latest message, and there the first that follows `after`."""
    latest = [place for place in places if place.message == places[-1].message]
    onward = (place for place in latest if after and place.message == after.message and place.start >= after.end)
    return next(onward, latest[0] if latest else None)


def _passages(request: Request) -> Iterator[Passage]:
    if request.prompt is not None:
        parts = [request.prompt] if isinstance(request.prompt, str) else request.prompt
        yield from (Passage(0, *placed) for placed in _placed(part for part in parts if isinstance(part, str)))
    for index, message in enumerate(request.messages):
        if message.role in ("user", "tool"):
            sent = _placed([message.content]) if message.passages is None else message.passages
            yield from (Passage(index if message.number is None else message.number, *placed) for placed in sent)


def _placed(texts: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Offsets count a line break between two texts. An image parts a text, and takes no room."""
    start = 0
    for text in texts:
        for part in filter(None, MARK.split(text)[::2]) if text else [""]:
            yield start, part
            start += len(part) + 1
