"""Try tokens against a turn's grammar, without adding them to the turn."""

from __future__ import annotations

from collections.abc import Collection

from llguidance import LLMatcher

from lastword.decoding.sampler import Mask

_MARKER = b"\xff"
"""How llguidance starts the spelling of a marker."""


class Lookahead:
    """It borrows the transcript's own matcher, so close it before the decoder goes on."""

    def __init__(self, matcher: LLMatcher, ends: Collection[int]) -> None:
        self._matcher = matcher
        self._ends = ends
        self._taken = 0

    @property
    def is_over(self) -> bool:
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        return token not in self._ends and self._matcher.validate_tokens([token]) == 1

    def would_end(self, token: int) -> bool:
        return token in self._ends and self._matcher.is_accepting()

    def mask(self) -> Mask:
        return Mask(self._matcher.compute_bitmask())

    def forced_text(self) -> bytes:
        forced = self._matcher.compute_ff_bytes()
        return b"" if forced.startswith(_MARKER) else forced

    def take(self, token: int) -> list[int]:
        """Go past an allowed token and those that it forces, and return them all."""
        taken, more = [], [token]
        while more:
            self._matcher.consume_tokens(more)
            taken += more
            more = [forced for forced in self._matcher.compute_ff_tokens() if forced not in self._ends]
        self._taken += len(taken)
        return taken

    def close(self) -> None:
        if self._taken:
            self._matcher.rollback(self._taken)
        self._taken = 0
