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
        self._hit_rates = PerOwner(HitRates)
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
        mixed = abilities.mixed_pass_size if abilities.mixed_pass_size and len(ready) > 1 else abilities.pass_size
        mixed -= abilities.pass_size - free
        for index, sequence in enumerate(ready):
            if share > 0:
                most = share if sequence.in_prompt else min(share, max(mixed - len(ready) + index + 1, 1))
                size = sequence.next_size(most)
                sizes[sequence], share, free = size, share - size, free - size
                mixed -= 0 if sequence.in_prompt else size
        outputs = abilities.most_outputs - len(ready) - sum(len(run.outputs) for run in scratch)
        for sequence, size in sizes.items():
            if sequence.inline and size == sequence.unfed:
                sequence.draft = draft = Draft.of(sequence.inline.draft[: max(min(free, outputs), 0)])
                free, outputs = free - len(draft.tokens), outputs - len(draft.tokens)
        needs_equal_runs = abilities.rollback is not None and abilities.micro_batch_size is not None
        sizes_fed = {sequence: size + len(sequence.draft.tokens) for sequence, size in sizes.items()}
        if not needs_equal_runs or equal_runs.can_be_evened(sizes_fed.values(), abilities):
            ahead = [each for each, size in sizes.items() if size == each.unfed and not (each.pending or each.is_slow)]
            self._draft(ahead, len(ready) + len(scratch), abilities.pass_size - free, min(free, mixed), outputs)
        if needs_equal_runs and abilities.rollback and len(sizes) > 1:
            equal_runs.even_out(sizes_fed, free, abilities, self._pacer)
        work = [(sequence, sequence.run(size)) for sequence, size in sizes.items()]
        return sorted(work, key=lambda pair: len(pair[1].cells)) if needs_equal_runs else work

    def count_outcomes(self, sequence: Sequence) -> None:
        if sequence.outcomes:
            hit_rates = self._hit_rates.of(sequence.task)
            for guess, was_right in sequence.outcomes:
                hit_rates.record(guess, was_right)
            sequence.outcomes.clear()

    def scout(self, sequences: list[Sequence], num_running: int) -> None:
        """For sequences that went into a pass without a draft: learn whether one would have paid."""
        costs = DraftCosts(self._pacer.share_seconds(num_running), is_scouting=True)
        for sequence, drafting in self._grown(sequences, num_running, lambda _: 0, len(sequences), costs):
            sequence.draft = Draft(choices={0: drafting.draft.choices[0]})

    def _draft(self, sequences: list[Sequence], num_running: int, num_cells: int, spare: int, outputs: int) -> None:
        abilities, settings = self._abilities, self._settings

        def longest(sequence: Sequence) -> int:
            most = min(settings.draft_limit, sequence.transcript.tokens_left - 1, spare // len(sequences))
            return most if abilities.rollback is None else min(most, abilities.rollback + 1 - sequence.unfed)

        able = [sequence for sequence in sequences if longest(sequence) > 0]
        for sequence in sequences:
            if sequence not in able:
                sequence.idle_guesses += 1
        costs = DraftCosts(self._pacer.share_seconds(num_running))
        for sequence, drafting in self._grown(able, num_running, longest, outputs, costs):
            sequence.draft = drafting.draft
            if num_running == sequence.unfed == 1 and sequence.draft.tokens:
                sequence.draft.trim(self._pacer.lone_length(sequence.draft, sequence.transcript.in_data))
            if len(drafting.draft.tokens) < settings.shortest_draft:
                sequence.draft.trim(0)
        drafts = [(each.draft, each.transcript.in_data) for each in able if each.draft.tokens]
        if drafts and not self._pacer.pays_for_reshaping(num_cells, drafts):
            for draft, _ in drafts:
                draft.trim(0)
        for sequence in able:
            if not sequence.in_prompt and sequence.unfed <= settings.draft_limit:  # More is text that is read again.
                self._pacer.observe_stride(sequence.transcript.in_data, sequence.unfed + sequence.draft.expected())
        self.spent_seconds = costs.spent_seconds

    def _grown(
        self,
        sequences: list[Sequence],
        num_running: int,
        longest: Callable[[Sequence], int],
        room: int,
        costs: DraftCosts,
    ) -> list[tuple[Sequence, Drafting]]:
        drafts = {}
        for each in sequences if self._drafters and self._abilities.rollback != 0 else ():
            least = self._pacer.least_chance(num_running, each.transcript.in_data)
            if each.wants_guesses and least <= _BEST_CHANCE:
                hit_rates, least = self._hit_rates.of(each.task), max(least, self._settings.least_draft_chance)
                drafts[each] = Drafting(each.slot.id, each.transcript, hit_rates, longest(each), least)
        if drafts:
            try:
                grow(list(drafts.values()), self._drafters, costs, room)
            except Exception:  # A draft decides nothing, so no request has to fail with it.
                _LOG.exception("a drafter failed")
                drafts = {}
        for sequence in sequences:
            is_promising = sequence in drafts and drafts[sequence].is_promising
            sequence.idle_guesses = 0 if is_promising else sequence.idle_guesses + 1
        return list(drafts.items())
