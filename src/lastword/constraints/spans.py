"""Which spans of a text belong to a regular language, found in time and memory linear in the text.

A state is what the language still wants after some characters. One pass forwards finds, for each place, the states of
all spans that end there. One pass backwards keeps those that the rest of the text can bring to an end.
"""

from __future__ import annotations

from bisect import bisect_right
from functools import cache

import numpy as np

from lastword.grammar.expr import NEVER, Expr
from lastword.grammar.walk import Walker

_FUEL = 100_000
_BREAK = "\udcff"
"""What the byte between two messages decodes to."""

States = frozenset[Expr]


class Spans:
    def __init__(self, data: bytes, language: Expr) -> None:
        """Raises `TooCostly` if the language has too many states on this text."""
        self._text, self._language, self._walker = data.decode(errors="surrogateescape"), language, Walker(_FUEL)
        self._characters_before = np.cumsum(np.frombuffer(b"\x80" + data, np.uint8) >> 6 != 2, dtype=np.int32)
        self._sets: dict[States, States] = {}
        self._step, self._cuts = cache(self._derive), cache(lambda state: sorted({0, *self._walker.cuts(state)}))
        forwards, backwards = cache(self._forwards), cache(self._backwards)

        reached = [states := frozenset([language])]
        for char in self._text:
            reached.append(states := forwards(states, char))
        self._hopeful = [states := backwards(reached.pop(), _BREAK, frozenset())]
        for char in reversed(self._text):
            self._hopeful.append(states := backwards(reached.pop(), char, states))
        self._hopeful.reverse()
        begins = {states: language in states for states in self._sets}
        first_bytes = np.flatnonzero(np.diff(self._characters_before))
        self.starts = first_bytes[[begins[states] for states in self._hopeful[:-1]]]
        """The bytes at which a span begins."""

    def next_start(self, index: int) -> int:
        """Beyond the text, if there is none."""
        later = self.starts[self.starts.searchsorted(index) :]
        return int(later[0]) if len(later) else len(self._characters_before)

    def lead_on(self, start: int, end: int) -> bool:
        """Whether these bytes are a span of the language, or the start of one. They may end inside a character."""
        hopeful = self._hopeful[self._characters_before[end]]
        return bool(hopeful) and self._state_after(start, end) in hopeful

    def hold(self, start: int, end: int) -> bool:
        return self._state_after(start, end).nullable

    def _state_after(self, start: int, end: int) -> Expr:
        state = self._language
        for char in self._text[self._characters_before[start] : self._characters_before[end]]:
            state = self._step(state, char)
        return state

    def _derive(self, state: Expr, char: str) -> Expr:
        if char == _BREAK or state is NEVER:
            return NEVER
        cuts = self._cuts(state)  # Most characters are alike to it, so the first of each class stands for all.
        return self._walker.step(state, cuts[bisect_right(cuts, ord(char)) - 1])

    def _forwards(self, states: States, char: str) -> States:
        return self._shared({self._step(state, char) for state in states} - {NEVER} | {self._language})

    def _backwards(self, states: States, char: str, later: States) -> States:
        return self._shared({state for state in states if state.nullable or self._step(state, char) in later})

    def _shared(self, states: set[Expr]) -> States:
        """Equal sets become one object, which takes no more memory and compares at once."""
        self._walker.spend(1 + len(states) // 4)
        frozen = frozenset(states)
        return self._sets.setdefault(frozen, frozen)
