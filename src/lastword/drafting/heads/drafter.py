"""What all heads have in common as drafters."""

from __future__ import annotations

from collections.abc import Sequence

from lastword.drafting.drafts import DraftCosts, Drafting
from lastword.drafting.expense import Expense
from lastword.drafting.heads.memory import HeadMemory
from lastword.memory.backend import Output, Run


class HeadDrafter:
    def __init__(self, memory: HeadMemory) -> None:
        self._memory = memory
        self._expense = Expense()

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        self._memory.observe(runs, output)

    def cut(self, slot: int, size: int) -> None:
        self._memory.cut(slot, size)

    def copy(self, source: int, target: int) -> None:
        self._memory.copy(source, target)

    def _depth(self, drafting: Drafting) -> int:
        """How many tokens, chosen, forced or drafted, the model has given no row for."""
        return len(drafting.transcript.tokens) + len(drafting.draft.tokens) - self._memory.size(drafting.slot)

    def _may_run(self, gains: dict[Drafting, float], costs: DraftCosts) -> bool:
        """A head stays out of a pass that is under way, since it may share the model's memory."""
        pays = self._expense.pays(list(gains), sum(gains.values()), costs)
        for drafting in gains if pays else ():
            drafting.is_promising = True
        return pays and not costs.is_scouting
