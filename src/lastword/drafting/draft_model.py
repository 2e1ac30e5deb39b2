"""Guesses from a small model with the same vocabulary, under the same mask."""

from __future__ import annotations

from collections.abc import Sequence

from lastword.core.cells import common_prefix
from lastword.core.errors import SetupError
from lastword.core.vocabulary import Vocabulary
from lastword.decoding.sampler import Logits
from lastword.drafting.drafts import DraftCosts, Drafting, Guess
from lastword.drafting.expense import Expense
from lastword.drafting.scores import best_allowed, usual_guess
from lastword.memory.backend import Backend, Output, PassError, Run
from lastword.memory.slots import Slot, Slots

_LONGEST_BACKLOG = 64
"""Tokens that it may have to read before a guess. More are read beside the model's passes, a share at a time."""


def shared_tokens(own: Vocabulary, target: Vocabulary, name: str) -> int:
    """How many tokens both have. Models of one family pad their vocabularies to different sizes."""
    shared = min(len(own), len(target))
    for token in range(len(target)):
        if token not in target.markers and (token >= shared or own.pieces[token] != target.pieces[token]):
            raise SetupError(f"{name}: its vocabulary is not the model's: token {token} differs")
    return shared


class DraftModel:
    def __init__(self, backend: Backend, num_tokens: int, num_slots: int, checkpoint_bytes: int | None) -> None:
        self._backend = backend
        self._num_tokens = num_tokens
        self._slots = Slots(backend, num_slots, checkpoint_bytes)
        self._theirs: list[list[int]] = [[] for _ in range(num_slots)]
        """What the model holds in each slot."""
        self._agreed = [0] * num_slots
        """How many cells of each slot are known to be the same in both."""
        self._expense = Expense()

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        behind = []
        for run in runs:
            theirs = self._theirs[run.sequence]
            theirs += run.cells
            if len(theirs) - self._agreed[run.sequence] > _LONGEST_BACKLOG:
                slot = self._align(run.sequence, theirs)
                # The last few may be a draft, or be left for the next turn to part from.
                end = min(len(slot.cells) + len(run.cells) + _LONGEST_BACKLOG, len(theirs) - _LONGEST_BACKLOG // 2)
                behind.append((slot, theirs[len(slot.cells) : end]))
        room = self._backend.abilities.pass_size
        reading = [(slot, cells[: room // len(behind)]) for slot, cells in behind if cells and room >= len(behind)]
        if reading and self._feed(reading, outputs=False) is not None:
            for slot, _ in reading:
                self._agreed[slot.id] = len(slot.cells)
                self._checkpoint(slot)

    def cut(self, slot: int, size: int) -> None:
        del self._theirs[slot][size:]
        self._agreed[slot] = min(self._agreed[slot], size)
        if not size:
            self._slots.clear(self._slots.all[slot])

    def copy(self, source: int, target: int) -> None:
        slots = self._slots.all
        if slots[source].cells:
            self._slots.copy(slots[source], slots[target], len(slots[source].cells))
        else:
            self._slots.clear(slots[target])
        self._theirs[target] = list(self._theirs[source])
        self._agreed[target] = min(self._agreed[source], len(self._slots.all[target].cells))

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> list[list[Guess]]:
        reading: dict[Drafting, tuple[Slot, list[int]]] = {}
        room = self._backend.abilities.pass_size
        for each in self._paying(wanted, costs):
            cells = each.transcript.tokens + each.draft.tokens
            slot = self._align(each.slot, cells)
            if len(unread := cells[len(slot.cells) :]) <= min(room, 2 * _LONGEST_BACKLOG):
                reading[each], room = (slot, unread), room - len(unread)
        logits = None
        if reading:
            with self._expense.timing(costs):
                logits = self._feed(list(reading.values()), outputs=True)
        if logits is None:
            return [[] for _ in wanted]
        guesses = {
            each: best_allowed(usual_guess("model", each), each, row[: self._num_tokens])
            for each, row in zip(reading, logits, strict=True)
        }
        for each, (slot, _) in reading.items():
            if not each.draft.tokens:  # A rejected guess takes it back to here.
                self._checkpoint(slot)
        return [guesses.get(each, []) for each in wanted]

    def _paying(self, wanted: Sequence[Drafting], costs: DraftCosts) -> Sequence[Drafting]:
        """Those that have no better guess yet: all of them or none, since they share one pass."""
        chances = {each: each.hit_rates.chance(usual_guess("model", each)) for each in wanted}
        needy = [each for each in wanted if chances[each] > each.best_chance]
        return needy if self._expense.pays(needy, sum(each.chance * chances[each] for each in needy), costs) else []

    def _align(self, slot_id: int, cells: list[int]) -> Slot:
        """Cut a slot back to a prefix of `cells` that leaves at least one to read."""
        slot, theirs = self._slots.all[slot_id], self._theirs[slot_id]
        known = min(self._agreed[slot_id], len(cells) - 1)
        same = known + common_prefix(slot.cells[known:], cells[known : known + len(slot.cells)])
        self._slots.keep(slot, min(same, len(cells) - 1))
        self._agreed[slot_id] = min(len(slot.cells), len(theirs))
        return slot

    def _feed(self, reading: Sequence[tuple[Slot, list[int]]], outputs: bool) -> Logits | None:
        runs = []
        for slot, cells in reading:
            tokens = [min(max(cell, 0), self._num_tokens - 1) for cell in cells]  # It sees no media.
            runs.append(Run(slot.id, len(slot.cells), tokens, [len(tokens) - 1] if outputs else []))
        try:
            has_run = self._backend.launch(runs)
        except PassError:  # The cause is in the log, and the draft model can start afresh.
            has_run = False
        if not has_run:
            for slot in self._slots.all:
                self._slots.clear(slot)
            self._agreed = [0] * len(self._agreed)
            return None
        logits = self._backend.collect().logits
        for slot, cells in reading:
            slot.cells += cells
        return logits

    def _checkpoint(self, slot: Slot) -> None:
        if self._backend.abilities.rollback is not None:
            self._slots.checkpoint(slot, "temporary")
