"""Which waiting jobs get a slot."""

from __future__ import annotations

from collections.abc import Iterator
from collections.abc import Sequence as Items

from lastword.core.cells import common_prefix, outside_spans
from lastword.core.request import Request
from lastword.memory.backend import Abilities
from lastword.memory.slots import Slot, Slots
from lastword.scheduler.jobs import Job
from lastword.scheduler.sequence import Sequence

_WORTH_SHARING = 32
"""A prefix of this many cells is worth waiting for, or keeping a checkpoint of."""
_PROMPT_TAIL = 8
"""The next turn repeats a prompt up to its last few tokens, where templates open the reasoning."""
_MOST_PASSED_OVER = 128
"""Jobs that wait for a prefix, behind which others are still looked at."""


def _is_a_conversation(request: Request) -> bool:
    return bool(request.tools) or any(message.role == "assistant" for message in request.messages[:-1])


def _asks_a_question(request: Request) -> bool:
    return _is_a_conversation(request) and bool(request.messages) and request.messages[-1].role == "user"


class Admission:
    def __init__(self, slots: Slots, abilities: Abilities) -> None:
        self._slots = slots
        self._abilities = abilities
        self.is_crowded = False
        """A job was put back for lack of memory, so none is admitted until another ends."""
        self.is_stuck = False
        """All waiting jobs have been looked at, so only a pass or a new job can change anything."""

    def admit(self, waiting: Items[Job], running: Items[Sequence]) -> Iterator[Sequence]:
        """The caller adds each to `running`. Jobs keep their order, but one that waits for a prefix holds up none."""
        passed_over = None
        for job in waiting[: len(self._slots.all) + _MOST_PASSED_OVER]:
            if len(running) == len(self._slots.all) or (self.is_crowded and running):
                return
            if job.task is passed_over:  # Another choice of the same request.
                continue
            if job.task.adapter_scales != self._slots.adapter_scales:
                if running:  # One pass has one set of scales.
                    return
                self._slots.scale_adapters(job.task.adapter_scales)
            cells, owner = job.decoder.transcript.tokens, job.task.cache_owner
            source, size = self._slots.reusable(cells, owner)
            reading = (other for other in running if other.in_prompt and other.slot.owner == owner)
            coming = (common_prefix(other.transcript.tokens, cells) for other in reading)
            if owner is not None and max(coming, default=0) > size + _WORTH_SHARING:
                passed_over = job.task
                continue
            shared = size if source.busy and self._abilities.has_one_pool else 0
            in_use = sum(len(other.transcript.tokens) - other.shared for other in running)
            if running and in_use + len(cells) - shared > self._abilities.pool_size:
                return
            yield self._start(job, source, size, shared)

    def _start(self, job: Job, source: Slot, size: int, shared: int) -> Sequence:
        decoder, spans, owner = job.decoder, job.task.spans, job.task.cache_owner
        parting = 0
        if not self._abilities.cuttable:
            parting = outside_spans(
                spans, max(self._slots.parting(slot, decoder.transcript.tokens, owner) for slot in self._slots.all)
            )
        slot = self._slots.claim(source, size, spans, owner)
        held, tail = len(slot.cells), outside_spans(spans, job.task.prompt_size - _PROMPT_TAIL)
        if _asks_a_question(job.task.request) or (not slot.question_end and _is_a_conversation(job.task.request)):
            slot.question_end = max(tail, 0)
        checkpoint_at = []
        if not self._abilities.cuttable and held < tail:
            checkpoint_at.append(tail)
            if held + _WORTH_SHARING <= parting < tail:
                checkpoint_at.append(parting)
            if spans and held < spans[-1].end < tail and spans[-1].end not in checkpoint_at:
                checkpoint_at.append(spans[-1].end)  # For another question on the same images.
        if not decoder.meter.prompt_seconds:
            decoder.meter.cached_tokens = min(held, job.task.prompt_size)
        return Sequence(job, slot, shared, checkpoint_at)
