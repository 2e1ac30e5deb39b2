"""A draft decides nothing, so a drafter's failure must cost no request."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lastword.drafting.drafts import DraftCosts, Drafter, Drafting, Guess
from lastword.memory.backend import Output, Run

_LOG = logging.getLogger(__name__)


class Contained:
    """A drafter that has failed to follow the model's memory is out of step for good, and is asked no more."""

    def __init__(self, drafter: Drafter) -> None:
        self._drafter = drafter
        self._has_failed = False

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> Sequence[Iterable[Guess]]:
        return [()] * len(wanted) if self._has_failed else self._drafter.guess(wanted, costs)

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        self._follow(self._drafter.observe, runs, output)

    def cut(self, slot: int, size: int) -> None:
        self._follow(self._drafter.cut, slot, size)

    def copy(self, source: int, target: int) -> None:
        self._follow(self._drafter.copy, source, target)

    def _follow(self, method: Callable[..., None], *arguments: Any) -> None:
        if self._has_failed:
            return
        try:
            method(*arguments)
        except Exception:
            _LOG.exception("a drafter failed, and drafts no more")
            self._has_failed = True
