"""Cut a document into parts that each fit one request."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from lastword.documents.document import Page

_BETWEEN_PAGES = "\n\n"
_OVERLAP_SHARE, _LONGEST_OVERLAP = 0.1, 256
"""In tokens. A value that one part's end cuts in two is whole in the next."""
_LINES_IN_A_PART = 16
"""A line that is longer than such a share of a part is cut, so that the overlap can hold a piece of it."""


class Part(NamedTuple):
    text: str
    pages: Sequence[tuple[int, int]]
    """Where each page starts in `text`, and its number. The first may start before it."""
    overlap: int = 0
    """How many of its first characters the part before it has too."""
    image: Callable[[], bytes] | None = None

    def page_at(self, offset: int) -> int:
        return self.pages[bisect_right(self.pages, offset, key=lambda page: page[0]) - 1][1]

    def between(self, start: int, end: int, overlap: int) -> Part:
        first = bisect_right(self.pages, start, key=lambda page: page[0]) - 1
        pages = [(offset - start, number) for offset, number in self.pages[first:] if offset < end]
        return Part(self.text[start:end], pages, overlap)


def whole_parts(pages: Sequence[Page]) -> Iterator[Part]:
    """Each run of pages with text is one part, and so is each scan."""
    for is_scanned, group in groupby(pages, lambda page: page.image is not None):
        run = list(group)
        if is_scanned:
            yield from (Part("", [(0, page.number)], image=page.image) for page in run)
        else:
            starts = accumulate((len(page.text) + len(_BETWEEN_PAGES) for page in run), initial=0)
            numbers = [(start, page.number) for start, page in zip(starts, run, strict=False)]
            yield Part(_BETWEEN_PAGES.join(page.text for page in run), numbers)


def split(part: Part, most_tokens: int, count_tokens: Callable[[str], int]) -> list[Part]:
    """Overlapping parts of whole lines."""
    if len(part.text.encode()) <= most_tokens:
        return [part]
    lines = list(_lines(part.text, max(most_tokens // _LINES_IN_A_PART, 1), count_tokens))
    offsets = [0, *accumulate(len(line) for line, _ in lines)]
    tokens = [0, *accumulate(size for _, size in lines)]
    shared = min(int(most_tokens * _OVERLAP_SHARE), _LONGEST_OVERLAP)
    parts, first, end, overlap = [], 0, 0, part.overlap
    while end < len(lines):
        end = max(bisect_right(tokens, tokens[first] + most_tokens) - 1, end + 1)
        parts.append(part.between(offsets[first], offsets[end], overlap))
        first = min(bisect_right(tokens, tokens[end] - shared - 1), end)
        overlap = offsets[end] - offsets[first]
    return parts


def _lines(text: str, most_tokens: int, count_tokens: Callable[[str], int]) -> Iterator[tuple[str, int]]:
    """With their sizes. A long one is cut after a sentence, or else after a word, or else anywhere."""
    for line in re.findall(r".*\n+|.+", text):
        if (size := count_tokens(line)) <= most_tokens:
            yield line, size
            continue
        longest = max(len(line) * most_tokens // size, 1)
        pieces = rf"(?s).{{1,{longest}}}\Z|.{{1,{longest}}}[.!?。]\s*|.{{1,{longest}}}\s+|.{{1,{longest}}}"
        yield from ((piece, count_tokens(piece)) for piece in re.findall(pieces, line))
