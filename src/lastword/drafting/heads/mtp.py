"""Multi-token prediction: from a token and the row before it, one pass gives the next token's logits and a new row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from lastword.drafting.drafts import DraftCosts, Drafting, Guess
from lastword.drafting.heads.drafter import HeadDrafter
from lastword.drafting.heads.memory import HeadMemory
from lastword.drafting.scores import best_allowed, usual_guess
from lastword.memory.backend import Head, HeadRun, Vector

_DEEPEST = 24


class _Link(NamedTuple):
    """How far the head has gone beyond the model's cells, and its own row there."""

    depth: int
    row: Vector


class MtpDrafter(HeadDrafter):
    def __init__(self, head: Head, num_slots: int, longest_draft: int) -> None:
        super().__init__(HeadMemory(head, num_slots, longest_draft, lag=1))
        self._head = head
        self._links: WeakKeyDictionary[Drafting, _Link] = WeakKeyDictionary()

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> list[list[Guess]]:
        """Each token that the head has not seen takes a pass, be it forced or another source's guess."""
        guesses: dict[Drafting, list[Guess]] = {}
        gains = {each: gain for each in wanted[: self._head.pass_size] if (gain := self._gain(each))}
        while self._may_run({each: gain / self._passes_needed(each) for each, gain in gains.items()}, costs):
            self._memory.catch_up(each.slot for each in gains if each not in self._links)
            with self._expense.timing(costs):
                output = self._memory.forward([self._next_run(each) for each in gains], "all")
            if output is None or output.hidden is None:
                break
            for each, logits, row in zip(list(gains), output.logits, output.hidden, strict=True):
                self._links[each] = _Link(self._reached(each) + 1, row.copy())
                if not self._passes_needed(each):
                    guesses[each] = best_allowed(self._usual(each), each, logits)
                    del gains[each]
        return [guesses.get(each, []) for each in wanted]

    def _gain(self, drafting: Drafting) -> float:
        chance = drafting.hit_rates.chance(self._usual(drafting))
        if chance <= drafting.best_chance or self._depth(drafting) > _DEEPEST:
            return 0.0
        # After a retry or a reused prompt, the model's last row may be gone until its next pass.
        has_row = (
            drafting in self._links or self._memory.row_before(drafting.slot, self._memory.size(drafting.slot)).any()
        )
        return drafting.chance * chance if has_row else 0.0

    def _usual(self, drafting: Drafting) -> Guess:
        return usual_guess("head", drafting, self._depth(drafting))

    def _reached(self, drafting: Drafting) -> int:
        return self._links[drafting].depth if drafting in self._links else 0

    def _passes_needed(self, drafting: Drafting) -> int:
        return self._depth(drafting) - self._reached(drafting)

    def _next_run(self, drafting: Drafting) -> HeadRun:
        slot, size, reached = drafting.slot, self._memory.size(drafting.slot), self._reached(drafting)
        token = (drafting.transcript.tokens[size:] + drafting.draft.tokens)[reached]
        if reached:
            # A head that reads the model's memory has none of its own guesses there, and stays where that ends.
            position = size + reached if self._head.has_memory else size
            return HeadRun(slot, position, [token], [self._links[drafting].row])
        self._memory.drop_guesses(slot)
        return HeadRun(slot, size, [token], [self._memory.row_before(slot, size)])
