"""The time and memory that one run of a chat template may take."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, MappingView
from time import monotonic
from typing import Any, TypeVar

from jinja2.utils import Namespace

from lastword.base.clock import work_time
from lastword.base.priority import give_way
from lastword.core.errors import LastwordError, RequestError

T = TypeVar("T")

SECONDS, SECONDS_PER_ENTRY, MOST_SECONDS = 2.0, 0.005, 30.0
CHARACTERS, CHARACTERS_PER_GIVEN = 1 << 24, 8
ITEM = 8
"""An item of a list counts as so many characters."""
_VALUES_AT_ONCE = 4
"""All that a template holds may be so many times its largest value."""
SMALL = 256
"""Smaller values are not tracked, since too few of them can be made in the time."""
_SWEEP = 1 << 20
_SIZED: dict[type, int] = {str: 1, bytes: 1, list: ITEM, tuple: ITEM, dict: ITEM}


class RunawayError(LastwordError):
    """Not a `RequestError`, since those make us try the template again with other input."""

    status, kind = RequestError.status, RequestError.kind


class Allowance:
    def __init__(self, given: Any, entries: int) -> None:
        """`given` is the template's input, in a copy that it cannot change. `entries` counts messages and tools."""
        self._given = given
        self._seconds = min(SECONDS + SECONDS_PER_ENTRY * entries, MOST_SECONDS)
        self._started = work_time()
        self._next_look = monotonic() + self._seconds
        self._largest = CHARACTERS
        self._values: list[Any] = []
        self._held, self._next_sweep = 0, _SWEEP

    def tick(self) -> None:
        """Processor time counts, so a busy machine refuses nothing. Its clock is slow to read, and is read rarely."""
        give_way()
        if monotonic() > self._next_look:
            left = self._seconds - (work_time() - self._started)
            if left <= 0:
                raise RunawayError(f"the chat template did not finish in {self._seconds:.0f} seconds")
            self._next_look = monotonic() + left

    def each(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            give_way()
            if monotonic() > self._next_look:
                self.tick()
            yield item

    def expect(self, size: int) -> None:
        """Call it before a value of that size is made."""
        if size > self._largest and self._given is not None:
            given, self._given = self._given, None
            self._largest += CHARACTERS_PER_GIVEN * sum(_sizes(given))
        if size > self._largest:
            raise RunawayError(f"the chat template builds a value of more than {self._largest:,} characters")

    def printed_size(self, value: Any) -> int:
        """A small list can be huge in print, if it holds one value many times."""
        if isinstance(value, str):
            return len(value)
        total = 0
        for size in _sizes(value):
            total += size
            if total > CHARACTERS:
                self.expect(total)
        return total

    def made(self, value: T) -> T:
        size = len(value) * _SIZED.get(type(value), 1) if isinstance(value, (str, list, tuple, dict, bytes)) else 0
        if size > SMALL:
            self.tick()
            self.expect(size)
            self._values.append(value)
            self._held += size
            if self._held > self._next_sweep:
                self._sweep()
        return value

    def _sweep(self) -> None:
        """Templates that add to one string again and again make much and hold little, so only what is held counts."""
        values = [object(), *{id(value): value for value in self._values}.values()]
        self._values.clear()
        counts = [sys.getrefcount(value) for value in values]
        self._values = [value for value, count in zip(values, counts, strict=True) if count > counts[0]]
        self._held = sum(len(value) * _SIZED.get(type(value), 1) for value in self._values)
        self._next_sweep = 2 * self._held + _SWEEP
        self.expect(self._held // _VALUES_AT_ONCE)


def vars_of(namespace: Namespace) -> dict[str, Any]:
    values: dict[str, Any] = object.__getattribute__(namespace, "_Namespace__attrs")
    return values


def _sizes(value: Any) -> Iterator[int]:
    """One figure for each container in the value, as often as it would be printed."""
    stack: list[Iterable[Any]] = [(value,)]
    while stack:
        give_way()
        size = 0
        for item in stack.pop():
            size += ITEM
            if isinstance(item, str):
                size += len(item)
            elif isinstance(item, dict):
                stack.append((*item, *item.values()))
            elif isinstance(item, (list, tuple)):
                stack.append(item)
            elif isinstance(item, bytes):
                size += len(item)
            elif isinstance(item, Namespace):
                stack.append((vars_of(item),))
            elif isinstance(item, MappingView):
                stack.append(tuple(item))  # type: ignore[arg-type]
        yield size
