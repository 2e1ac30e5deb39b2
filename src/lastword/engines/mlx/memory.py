"""What the layers of a model remember of one sequence.

Each sequence keeps its own caches for good. mlx-lm's batched ones copy every sequence whenever one joins, leaves or
takes a token back, and make all as long as the longest.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.cache import KVCache, create_attention_mask

REACH = 64
"""How many tokens a sliding window or a recurrent state can take back."""
_LEAST_GROWTH = 256

Mask = mx.array | str | None
States = list[mx.array | None]


class Attention:
    """Keys and values. With a `window`, a token attends to only so many, itself included."""

    def __init__(self, window: int | None = None, keeps_all: bool = False) -> None:
        self.window = window
        self.keeps_all = keeps_all or window is None
        self._cache: Any = KVCache()
        self._dropped = 0
        """How many of the oldest cells are gone."""

    @property
    def size(self) -> int:
        return self._dropped + int(self._cache.offset)

    def _visible(self) -> int:
        """How many of the cells that it holds the next token attends to."""
        return self.size if self.window is None else min(self.size, self.window - 1)

    def arrays(self) -> list[mx.array]:
        return [] if self._cache.empty() else [self._cache.keys, self._cache.values]

    def mask(self, count: int, return_array: bool = False, window: int | None = None) -> Mask:
        """For what `append` will return, given `count` more cells."""
        visible = self._visible()
        window = window if window and visible + count > window else None
        mask: Mask = create_attention_mask(count, visible, return_array, window)
        return mask

    def append(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        """Write cells in place. Returns a view of all that they attend to."""
        count, visible = keys.shape[2], self._visible()
        if not self._cache.empty() and self._cache.offset + count > self._cache.keys.shape[2]:
            self._keep(self._oldest_wanted(self.size), self.size)
        # Growing copies the buffer, so it grows by a share of its size, and the copying for each token stays bounded.
        self._cache.step = max(_LEAST_GROWTH, self._cache.offset // 4)
        self._cache.update_and_fetch(keys, values)
        return self._between(self.size - count - visible, self.size)

    def can_cut(self, position: int) -> bool:
        return not self._dropped or position - (self.window or 0) + 1 >= self._dropped

    def cut(self, position: int) -> None:
        self._cache.trim(max(self.size - position, 0))

    def copy(self, position: int) -> Attention:
        """Up to `position`. It reads this one's buffers until it is first written to."""
        other = Attention(self.window, self.keeps_all)
        if not self._cache.empty():
            other._cache.state, other._dropped = self._cache.state, self._dropped
            other._keep(self._oldest_wanted(position), min(position, self.size))
        return other

    def detached(self) -> Attention:
        """A copy that keeps none of this one's buffers alive."""
        other = self.copy(self.size)
        if arrays := other.arrays():
            other._cache.keys, other._cache.values = map(mx.contiguous, arrays)
        return other

    def _oldest_wanted(self, position: int) -> int:
        return 0 if self.keeps_all else max(self._dropped, position - (self.window or 0) - REACH)

    def _between(self, start: int, end: int) -> tuple[mx.array, mx.array]:
        cells = slice(start - self._dropped, end - self._dropped)
        return self._cache.keys[..., cells, :], self._cache.values[..., cells, :]

    def _keep(self, start: int, end: int) -> None:
        self._cache.state, self._dropped = (*self._between(start, end), end - start), start


class Step(NamedTuple):
    """How a recurrent state came about: what it was, and a way to feed that only the first few cells again."""

    start: int
    before: States
    replay: Callable[[States, int], States]


class Recurrence:
    """A state of fixed size, which sums up all cells so far."""

    def __init__(self, states: States, size: int = 0) -> None:
        self._states: States | Callable[[], States] = states
        self.size = size
        self.step: Step | None = None

    @property
    def states(self) -> States:
        if callable(self._states):
            self._states = self._states()
        return self._states

    @states.setter
    def states(self, states: States) -> None:
        self._states = states

    def arrays(self) -> list[mx.array]:
        return [state for state in self.states if state is not None]

    def can_cut(self, position: int) -> bool:
        return position >= self.size or (self.step is not None and position >= self.step.start)

    def cut(self, position: int) -> None:
        """The work, and the building of its graph, become a part of the sequence's next pass."""
        if position < self.size:
            assert self.step
            start, before, replay = self.step
            self._states = partial(replay, before, position - start) if position > start else before
            self.size = position

    def copy(self, position: int) -> Recurrence:
        assert position == self.size
        return Recurrence(self.states, self.size)

    def detached(self) -> Recurrence:
        return Recurrence([state if state is None else mx.contiguous(state) for state in self.states], self.size)


Layer = Attention | Recurrence


def bytes_of(layers: list[Layer]) -> int:
    return sum(array.nbytes for layer in layers for array in layer.arrays())
