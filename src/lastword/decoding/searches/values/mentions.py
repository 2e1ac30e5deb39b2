"""The numbers, dates and times that stand in the messages of a user or a tool."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property

from lastword.base.priority import give_way
from lastword.core.events import Source
from lastword.core.quotes import Quotable
from lastword.core.request import Request
from lastword.readings.dates import Moment, moment_spans, read_moments
from lastword.readings.numbers import number_spans, read_numbers, uses_decimal_comma

Places = dict[str, list[Source]]
"""By a span's text."""
_NEARBY_WORDS = 3


class Mentions:
    """Each kind is sought only when a value needs it."""

    def __init__(self, request: Request) -> None:
        self._request = request

    @cached_property
    def quotable(self) -> Quotable:
        return Quotable.of(self._request)

    @cached_property
    def decimal_comma(self) -> bool:
        return any(uses_decimal_comma(passage.text) for passage in self.quotable.passages)

    @cached_property
    def numbers(self) -> Places:
        return self._places(number_spans)

    @cached_property
    def moments(self) -> Places:
        return self._places(moment_spans)

    def _places(self, find_spans: Callable[[str], list[tuple[int, int]]]) -> Places:
        places: Places = {}
        for message, offset, text in self.quotable.passages:
            for start, end in find_spans(text):
                give_way()
                places.setdefault(text[start:end], []).append(Source(message, offset + start, offset + end))
        return places

    def has(self, fact: Decimal | Moment) -> bool:
        if isinstance(fact, Moment):
            return any(fact in read_moments(span) for span in self.moments)
        return any(fact in read_numbers(span, self.decimal_comma) for span in self.numbers)

    def has_beside(self, number: Decimal, key: str) -> bool:
        """Whether a word of the key stands within a few words of the number."""
        words = "|".join(
            re.escape(word[:5]) for word in re.findall(r"[^\W\d_]{3,}", re.sub("(?=[A-Z][a-z])", " ", key))
        )
        name, gap, digits = (
            rf"\b(?:{words or '(?!)'})\w*",
            rf"(?:\W+\w+){{0,{_NEARBY_WORDS}}}\W+",
            rf"\b{abs(number):f}\b",
        )
        near = re.compile(f"{name}{gap}{digits}|{digits}{gap}{name}", re.IGNORECASE)
        return any(near.search(passage.text) for passage in self.quotable.passages)

    def same_words(self, text: str) -> str | None:
        """A span that differs from `text` only in case or whitespace."""
        pattern = re.compile(r"\s+".join(map(re.escape, text.split())) or "(?!)", re.IGNORECASE)
        found = (pattern.search(passage.text) for passage in reversed(self.quotable.passages))
        return next((each[0] for each in found if each), None)
