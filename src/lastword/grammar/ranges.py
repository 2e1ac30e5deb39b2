"""Sets of characters, as sorted ranges of code points."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lastword.base.symbols import LAST_CHAR

Ranges = tuple[tuple[int, int], ...]


def _merged(ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    start, end = 0, -2
    for low, high in sorted(ranges):
        if low > end + 1:
            if end >= 0:
                yield start, end
            start = low
        end = max(end, high)
    if end >= 0:
        yield start, end


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    taken = [(-1, -1), *_merged([*ranges, (0xD800, 0xDFFF)]), (LAST_CHAR + 1, 0)]
    gaps = ((taken[i][1] + 1, taken[i + 1][0] - 1) for i in range(len(taken) - 1))
    return tuple((low, high) for low, high in gaps if low <= high)


def common(first: Ranges, second: Ranges) -> Ranges:
    return complement([*complement(first), *complement(second)])
