"""DFlash: one pass over the newest token and a row of masks gives logits for a whole block.

DFlash2 also picks a few candidates for each place, and scores each of them after each candidate of the place before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lastword.decoding.sampler import Logits
from lastword.drafting.drafts import DraftCosts, Drafting, Guess
from lastword.drafting.heads.drafter import HeadDrafter
from lastword.drafting.heads.memory import HeadMemory
from lastword.drafting.scores import best_allowed, rated, usual_guess
from lastword.memory.backend import Head, HeadRun


class BlockShape(NamedTuple):
    size: int
    """Places, the newest token's included."""
    mask_token: int
    num_candidates: int = 0


class _Block(NamedTuple):
    """The arrays have an item for each place. They are the head's own, and valid until its next pass."""

    logits: Logits | None
    candidates: list[list[int]]
    scores: Logits | None
    """By place, the candidate before, and the candidate."""


class DFlashDrafter(HeadDrafter):
    def __init__(self, head: Head, num_slots: int, shape: BlockShape) -> None:
        super().__init__(HeadMemory(head, num_slots, 0, lag=0))
        self._shape = shape
        self._most_blocks = head.pass_size // shape.size
        self._blocks: WeakKeyDictionary[Drafting, _Block] = WeakKeyDictionary()

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> list[list[Guess]]:
        """A block starts at the first token that the model has not seen. The places of known tokens are skipped."""
        within = [each for each in wanted if self._depth(each) < self._shape.size]
        # One pass serves the whole step. It waits for as long as other sources have better guesses for all.
        if not any(each in self._blocks for each in wanted):
            gains = {each: self._gain(each) for each in within[: self._most_blocks]}
            is_needed = any(self._chance(each, self._depth(each)) > each.best_chance for each in gains)
            if is_needed and self._may_run(gains, costs):
                self._fill(list(gains), costs)
        return [self._read(each) if each in within and each in self._blocks else [] for each in wanted]

    @staticmethod
    def _chance(drafting: Drafting, depth: int) -> float:
        return drafting.hit_rates.chance(usual_guess("head", drafting, depth))

    def _gain(self, drafting: Drafting) -> float:
        chance, gain = drafting.chance, 0.0
        for depth in range(self._depth(drafting), self._shape.size):
            chance *= self._chance(drafting, depth)
            gain += chance
        return gain

    def _fill(self, wanted: list[Drafting], costs: DraftCosts) -> None:
        size, count = self._shape.size, self._shape.num_candidates
        # Candidates nearly always serve free text, and then the logits can stay on the device.
        wants_logits = not count or any(each.transcript.task.plan.binding or each.transcript.in_data for each in wanted)
        self._blocks.clear()
        self._memory.catch_up(each.slot for each in wanted)
        with self._expense.timing(costs):
            output = self._memory.forward(list(map(self._block_run, wanted)), "all" if wants_logits else "rows")
        if output is None:
            return
        for index, each in enumerate(wanted):
            places = slice(index * size, (index + 1) * size)
            block = _Block(output.logits[places] if wants_logits else None, [], None)
            if output.hidden is not None:
                rows = output.hidden[places]
                scores = rows[:, count : count * (count + 1)].reshape(size, count, count)
                block = block._replace(candidates=rows[:, :count].astype(int).tolist(), scores=scores)
            self._blocks[each] = block

    def _block_run(self, drafting: Drafting) -> HeadRun:
        self._memory.drop_guesses(drafting.slot)
        start, masks = self._memory.size(drafting.slot), [self._shape.mask_token] * (self._shape.size - 1)
        return HeadRun(drafting.slot, start, [drafting.transcript.tokens[start], *masks])

    def _read(self, drafting: Drafting) -> list[Guess]:
        block, place = self._blocks[drafting], self._depth(drafting)
        usual = usual_guess("head", drafting, place)
        if block.scores is not None:
            before = (drafting.draft.tokens or drafting.transcript.tokens)[-1]
            if place == 1 or before in block.candidates[place - 1]:
                scores = block.scores[place, 0 if place == 1 else block.candidates[place - 1].index(before)]
            elif block.logits is None:
                scores = block.scores[place].mean(axis=0)
            else:
                return best_allowed(usual, drafting, block.logits[place])
            if guesses := _best_candidate(usual, drafting, block.candidates[place], scores):
                return guesses
        return [] if block.logits is None else best_allowed(usual, drafting, block.logits[place])


def _best_candidate(usual: Guess, drafting: Drafting, candidates: list[int], scores: Logits) -> list[Guess]:
    order = np.argsort(-scores, kind="stable")
    for rank, index in enumerate(order.tolist() if np.isfinite(scores).all() else ()):
        if drafting.lookahead.would_end(candidates[index]):
            break
        if drafting.lookahead.allows(candidates[index]):
            return [rated(usual, drafting, candidates[index], scores[order[rank:]])]
    return []
