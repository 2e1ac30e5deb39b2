"""What goes into the next pass: each sequence's unfed cells, and the drafts that pay."""

from __future__ import annotations

import logging
from collections.abc import Callable
from collections.abc import Sequence as Items

from lastword.drafting.drafts import Draft, DraftCosts, Drafter, Drafting, HitRates, grow
from lastword.drafting.owners import PerOwner
from lastword.drafting.pacing import Pacer
from lastword.memory.backend import Abilities, Run
from lastword.scheduler import equal_runs
from lastword.scheduler.sequence import Sequence
from lastword.scheduler.settings import Settings

_LOG = logging.getLogger(__name__)
_BEST_CHANCE = 0.95
"""Where not even such a guess would pay, no drafter is asked."""


class Batcher:
    def __init__(self, abilities: Abilities, drafters: Items[Drafter], pacer: Pacer, settings: Settings) -> None:
        self.hit_rates = PerOwner(HitRates)
        self.spent_seconds = 0.0
        """On the drafters' own passes, for the latest plan."""
        self._abilities = abilities
        self._drafters = drafters
        self._pacer = pacer
        self._settings = settings
        self._was_media = False

    def plan(self, ready: list[Sequence], beside_streams: bool, scratch: Items[Run] = ()) -> list[tuple[Sequence, Run]]:
        """Sequences with the least to feed go first, so that a long prompt never holds up a stream.

        The `scratch` runs of branches share the pass, unless it is for media.
        """
        free = share = self._abilities.pass_size - sum(len(run.cells) for run in scratch)
        if beside_streams:
            share = min(self._pacer.prompt_chunk(free) + len(ready), free)
        self.spent_seconds, abilities = 0.0, self._abilities
        for sequence in ready:
            sequence.padding = 0
            if sequence.draft.tokens:  # The last pass found no room.
                sequence.draft = Draft()
        seeing = next((sequence for sequence in ready if sequence.span), None)
        ready = sorted((sequence for sequence in ready if not sequence.span), key=lambda sequence: sequence.unfed)
        # Media has a pass to itself, so it takes turns with the rest.
        self._was_media = seeing is not None and not ((ready or scratch) and self._was_media)
        if seeing and self._was_media:
            return [(seeing, seeing.run(seeing.next_size(share)))]
        sizes = {}
        for sequence in ready:
            if share > 0:
                size = sequence.next_size(share)
                sizes[sequence], share, free = size, share - size, free - size
        outputs = abilities.most_outputs - len(ready) - sum(len(run.outputs) for run in scratch)
        for sequence, size in sizes.items():
            if sequence.inline and size == sequence.unfed:
                sequence.draft = draft = Draft.of(sequence.inline.draft[: max(min(free, outputs), 0)])
                free, outputs = free - len(draft.tokens), outputs - len(draft.tokens)
        needs_equal_runs = abilities.rollback is not None and abilities.micro_batch_size is not None
        sizes_fed = {sequence: size + len(sequence.draft.tokens) for sequence, size in sizes.items()}
        if not needs_equal_runs or equal_runs.can_be_evened(sizes_fed.values(), abilities):
            ahead = [each for each, size in sizes.items() if size == each.unfed and not (each.pending or each.is_slow)]
            self._draft(ahead, len(ready) + len(scratch), free, outputs)
        if needs_equal_runs and abilities.rollback and len(sizes) > 1:
            equal_runs.even_out(sizes_fed, free, abilities, self._pacer)
        work = [(sequence, sequence.run(size)) for sequence, size in sizes.items()]
        return sorted(work, key=lambda pair: len(pair[1].cells)) if needs_equal_runs else work

    def scout(self, sequences: list[Sequence], num_running: int) -> None:
        """For sequences that went into a pass without a draft: learn whether one would have paid."""
        costs = DraftCosts(self._pacer.pass_seconds / max(num_running, 1), is_scouting=True)
        for sequence, drafting in self._grown(sequences, num_running, lambda _: 0, len(sequences), costs):
            sequence.draft = Draft(choices={0: drafting.draft.choices[0]})

    def _draft(self, sequences: list[Sequence], num_running: int, spare: int, outputs: int) -> None:
        abilities, settings = self._abilities, self._settings

        def longest(sequence: Sequence) -> int:
            most = min(settings.draft_limit, sequence.transcript.tokens_left - 1, spare // len(sequences))
            return most if abilities.rollback is None else min(most, abilities.rollback + 1 - sequence.unfed)

        able = [sequence for sequence in sequences if longest(sequence) > 0]
        for sequence in sequences:
            if sequence not in able:
                sequence.idle_guesses += 1
        costs = DraftCosts(self._pacer.pass_seconds / max(num_running, 1))
        for sequence, drafting in self._grown(able, num_running, longest, outputs, costs):
            sequence.draft = drafting.draft
            # In data, the passes that a draft saves hold forced tokens too, and so are not lone ones.
            if num_running == sequence.unfed == 1 and not sequence.transcript.in_data:
                sequence.draft.trim(self._pacer.lone_length(sequence.draft))
            if len(drafting.draft.tokens) < settings.shortest_draft:
                sequence.draft.trim(0)
        self.spent_seconds = costs.spent_seconds

    def _grown(
        self,
        sequences: list[Sequence],
        num_running: int,
        longest: Callable[[Sequence], int],
        room: int,
        costs: DraftCosts,
    ) -> list[tuple[Sequence, Drafting]]:
        if not sequences:
            return []

        def worth(chance: float, tokens: int) -> bool:
            return chance >= self._settings.least_draft_chance and self._pacer.is_worth(num_running, chance, tokens)

        can_take_back = self._abilities.rollback != 0
        can_pay = (
            bool(self._drafters) and can_take_back and worth(max(_BEST_CHANCE, self._settings.least_draft_chance), 1)
        )
        drafts = {
            sequence: Drafting(
                sequence.slot.id, sequence.transcript, self.hit_rates.of(sequence.task), longest(sequence)
            )
            for sequence in sequences
            if can_pay and sequence.wants_guesses
        }
        if drafts:
            try:
                grow(list(drafts.values()), self._drafters, costs, worth, room)
            except Exception:  # A draft decides nothing, so no request has to fail with it.
                _LOG.exception("a drafter failed")
                drafts = {}
        for sequence in sequences:
            is_promising = sequence in drafts and drafts[sequence].is_promising
            sequence.idle_guesses = 0 if is_promising else sequence.idle_guesses + 1
        return list(drafts.items())
