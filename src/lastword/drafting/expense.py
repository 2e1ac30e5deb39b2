"""What a drafter's own passes cost, and whether the next one is likely to earn that back."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lastword.drafting.drafts import DraftCosts, Drafting

_MEMORY = 0.8
_LEAST_STEP_SECONDS = 0.0005
_RETRY_EVERY = 16
"""Where a pass does not pay, it is still tried once in so many steps, to notice when it does again."""


class Expense:
    def __init__(self) -> None:
        self._pass_seconds = 0.0
        self._skipped = 0

    def pays(self, wanted: Sequence[Drafting], gain: float, costs: DraftCosts) -> bool:
        """`gain` is how many more tokens the drafts can expect to settle. Each is worth the time that one takes now."""
        if not wanted:
            return False
        step_seconds = costs.saved_seconds * len(wanted) + costs.spent_seconds
        if gain * step_seconds >= self._pass_seconds * sum(1 + each.draft.expected() for each in wanted):
            return True
        if any(each.draft.tokens for each in wanted):
            return False
        self._skipped += 1
        return self._skipped >= _RETRY_EVERY

    @contextmanager
    def timing(self, costs: DraftCosts) -> Iterator[None]:
        """Around one pass."""
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        costs.spent_seconds += seconds
        # A first pass can take a hundred times as long as the rest.
        seconds = min(seconds, 3 * self._pass_seconds + _LEAST_STEP_SECONDS)
        self._pass_seconds = _MEMORY * self._pass_seconds + (1 - _MEMORY) * seconds
        self._skipped = 0
