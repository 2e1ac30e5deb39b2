"""A job while it holds a slot: what it feeds to a pass, and what it makes of the logits.

The methods that take `Slots` run on the scheduler's thread. The others touch only this record and its decoder, so a
slow sequence can run them on a worker's.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence as Items
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from lastword.base import priority
from lastword.core.cells import Span, common_prefix, outside_spans
from lastword.core.events import Event
from lastword.decoding.branch import RunningBranch
from lastword.decoding.sampler import Logits
from lastword.decoding.transcript import Pick
from lastword.drafting.drafts import Draft, Guess
from lastword.memory.backend import Media, Run
from lastword.memory.checkpoints import Purpose
from lastword.memory.slots import Slot, Slots
from lastword.scheduler.jobs import Job

_CHECKPOINT_EVERY = 32
"""Tokens, while the decoder may go back and the memory cannot be cut. So many are read again in about one pass."""
_COST_MEMORY = 0.75
_GUESS_PATIENCE, _GUESS_EVERY = 8, 4
"""After so many steps of free text with no guess worth feeding, one is sought only every so many steps."""


@dataclass(slots=True)
class _Place:
    """Where the model has a choice, after `size` cells of a pass."""

    size: int
    guesses: list[Guess]
    row: Logits | None
    """None once the decoder has seen it."""


class Sequence:
    def __init__(self, job: Job, slot: Slot, shared: int, checkpoint_at: list[int]) -> None:
        self.job, self.decoder, self.slot = job, job.decoder, slot
        self.transcript, self.task = job.decoder.transcript, job.decoder.transcript.task
        self.shared = shared
        """How many of its cells took no new memory."""
        self.checkpoint_at = checkpoint_at
        self.draft = Draft()
        self.outcomes: list[tuple[Guess, bool]] = []
        """How its latest guesses have fared, until the scheduler has counted them."""
        self._unchecked: deque[_Place] = deque()
        self._drafted = range(0)
        """The cells of the draft that is being checked."""
        self.padding = 0
        """Cells after the draft that only make its run as long as the others."""
        self.pending: Pick | None = None
        """A token that is fed before the decoder has taken it."""
        self.idle_guesses = 0
        """How many steps in a row have had no guess worth feeding."""
        self.step_seconds = 0.0
        """What this step has cost it on the scheduler's thread."""
        self._host_seconds = 0.0
        """What its latest steps have cost outside the passes, on average."""
        self.is_slow = False
        self.away: Future[Any] | None = None
        """Its work on a worker's thread, or the encoding of its next span. Meanwhile it sits out the passes."""
        self.may_use_scratch = True
        self.inline: RunningBranch | None = None
        """A branch that runs on this sequence's own slot. Meanwhile the turn waits."""
        self._cells = self.transcript.tokens
        """What the slot is to hold: the turn's tokens, or those of the inline branch."""
        self._displaced_to = 0
        """How many of the turn's tokens the slot held before an inline branch cut it back."""
        self._encoding: tuple[Span, Future[Any]] | None = None
        self._changes = self.transcript.watch()
        self._agreed = len(slot.cells)
        """How many cells the slot and `_cells` are known to have in common."""
        self._temporary_at = 0
        self._clock = time.perf_counter()

    @property
    def unfed(self) -> int:
        size = min(self._displaced_to, len(self._cells)) if self.decoder.done else len(self._cells)
        return size + (self.pending is not None) - len(self.slot.cells)

    @property
    def has_cells_to_feed(self) -> bool:
        """False while it only waits for branches on scratch sequences."""
        return self.decoder.needs_logits or self.inline is not None or self.decoder.done

    @property
    def is_finished(self) -> bool:
        """After inline branches, the slot first reads the real answer again, for the next turn to reuse."""
        return self.decoder.done and (self.unfed <= 0 or self.slot.owner is None)

    @property
    def in_prompt(self) -> bool:
        return len(self.slot.cells) < self.task.prompt_size

    @property
    def is_streaming(self) -> bool:
        """Whether a client is waiting for its next token."""
        return self.task.request.stream and not self.in_prompt

    @property
    def wants_guesses(self) -> bool:
        if self.checkpoint_at or self.inline or self.decoder.done or self.transcript.tokens_left <= 1:
            return False
        idle = self.idle_guesses
        return self.task.may_draft and (idle < _GUESS_PATIENCE or idle % _GUESS_EVERY == 0 or self.transcript.in_data)

    @property
    def span(self) -> Span | None:
        """The one that its next cell belongs to."""
        index, spans = len(self.slot.cells), self.slot.spans if self.in_prompt else ()
        return next((span for span in spans if span.start <= index < span.end), None)

    def encoding(self) -> Future[Any] | None:
        """Of `span`. It is begun only now, so no reused span is encoded, and a request holds one at a time."""
        if not (span := self.span) or not span.encode:
            self._encoding = None
        elif not self._encoding or self._encoding[0] is not span:
            self._encoding = span, span.encode()
        return self._encoding and self._encoding[1]

    def is_encoding(self, work: Future[Any]) -> bool:
        return self._encoding is not None and self._encoding[1] is work

    def stop_encoding(self) -> None:
        if self._encoding:
            self._encoding[1].cancel()

    def next_size(self, room: int) -> int:
        """How many cells it would feed next. For an indivisible span, that may be more than `room`."""
        start = len(self.slot.cells)
        end = min(start + self.unfed, start + room, *self.checkpoint_at)
        if span := self.span:
            return (span.end if span.is_indivisible else min(end, span.end)) - start
        return min([end, *(span.start for span in self.slot.spans if span.start > start)]) - start

    def run(self, size: int) -> Run:
        slot, start, padding = self.slot, len(self.slot.cells), [0] * self.padding
        if self.pending:
            return Run(slot.id, slot.position(start), [self.pending.token, *padding], (0,))
        cells = self._cells[start : start + size] + self.draft.tokens + padding
        needs_logits = size == self.unfed and not self.decoder.done
        outputs = [size - 1 + drafted for drafted in self.draft.choices] if needs_logits else []
        media = None
        if span := self.span:
            media = Media(span, self._encoding and self._encoding[1].result(), start - span.start)
        return Run(slot.id, slot.position(start), cells, outputs, media)

    def fed(self, run: Run) -> None:
        self.clock_pass()
        self.slot.cells += run.cells

    def clock_pass(self) -> None:
        now, meter = time.perf_counter(), self.decoder.meter
        if self.in_prompt:
            meter.prompt_seconds += now - self._clock
        else:
            meter.decode_seconds += now - self._clock
        self._clock = now

    def commit_pending(self) -> None:
        if pick := self.pending:
            self.pending = None
            self.decoder.commit(pick)

    def defer(self, row: Logits) -> bool:
        """Choose from the only row of a pass, and leave the rest for the next pass if that is likely to be safe.

        False if the row is out of date.
        """
        decoder = self.decoder
        if self.padding or not self._is_at(len(self.slot.cells)) or len(self._cells) > len(self.slot.cells):
            return False
        guesses, self.draft = self.draft.choices[0], Draft()
        if pick := decoder.choose(row):
            self.outcomes += [(guess, guess.token == pick.token) for guess in guesses]
            if self.idle_guesses and not decoder.is_searching and self.transcript.is_routine(pick.token):
                self.pending = pick
            else:
                decoder.commit(pick)
        return True

    def verify(self, rows: Items[Logits] = ()) -> None:
        """Let the decoder choose for as long as it chooses what was drafted. Without `rows`, go on after a search."""
        if rows:
            draft, self.draft = self.draft, Draft()
            base = len(self.slot.cells) - len(draft.tokens) - self.padding
            choices = zip(draft.choices.items(), rows, strict=True)
            self._unchecked = deque(_Place(base + size, guesses, row) for (size, guesses), row in choices)
            self._drafted = range(base, base + len(draft.tokens))
            self.decoder.meter.drafted += len(draft.tokens)
        decoder, unchecked = self.decoder, self._unchecked
        while unchecked and self.count_agreed() >= (place := unchecked[0]).size:
            if len(self._cells) > place.size:
                self.outcomes += [(guess, guess.token == self._cells[place.size]) for guess in place.guesses]
                unchecked.popleft()
            elif not (decoder.needs_logits or decoder.done):
                return
            elif decoder.done or place.row is None:
                break
            else:
                row, place.row = place.row, None
                if pick := decoder.choose(row):
                    is_drafted = place.size in self._drafted and self.slot.cells[place.size] == pick.token
                    decoder.commit(pick, "drafted" if is_drafted else "sampled")
        self._end_draft()

    def _end_draft(self) -> None:
        if drafted := self._drafted:
            self.decoder.meter.accepted += min(max(self.count_agreed() - drafted.start, 0), len(drafted))
        self._unchecked.clear()
        self._drafted = range(0)

    def _is_at(self, size: int) -> bool:
        """Whether the decoder can go on, and its first `size` tokens are those that were fed."""
        return self.decoder.needs_logits and self.count_agreed() >= size

    def count_agreed(self) -> int:
        cells, tokens = self.slot.cells, self._cells
        known = min(self._agreed, self._changes.take())
        self._agreed = known + common_prefix(cells[known:], tokens[known : len(cells)])
        return self._agreed

    def pause(self, slots: Slots) -> None:
        """The decoder has a chore or a search. Its result is often what was drafted, so the rest of a draft is kept.

        Other memory than attention's is cut now, since a recurrent state can roll back only right after its pass. If
        that fails, `align` finds a checkpoint later, when it knows how far to go back.
        """
        if slots.is_cuttable and self._unchecked:
            for place in self._unchecked:  # The next pass overwrites the back end's rows.
                place.row = place.row if place.row is None or place.row.flags.owndata else place.row.copy()
        else:
            self._end_draft()
            slots.cut(self.slot, self.count_agreed())

    def run_inline(self, branch: RunningBranch) -> None:
        self._end_draft()
        self._displaced_to = max(self._displaced_to, self.count_agreed())
        self._agreed = min(self._agreed, branch.start)
        self.inline, self._cells = branch, self.transcript.tokens[: branch.start] + branch.tokens

    def advance_inline(self, rows: Items[Logits]) -> None:
        assert self.inline
        self.draft = Draft()
        self.inline.verify(rows)
        self._cells[self.inline.start :] = self.inline.tokens
        if self.inline.outcome:
            self.leave_inline()

    def leave_inline(self) -> None:
        if self.inline:
            self._agreed = min(self._agreed, self.inline.start)
            self.inline, self._cells = None, self.transcript.tokens

    def start_over(self) -> None:
        """Call this before its slot is emptied."""
        if self.away and not self.is_encoding(self.away):
            wait([self.away])
        self.commit_pending()
        self._end_draft()
        self._agreed = self._displaced_to = 0

    def skip_rereading(self) -> None:
        self._displaced_to = 0

    def align(self, slots: Slots) -> None:
        """Make the slot hold a start of `_cells`, with at least one left to feed if logits are needed."""
        slot, needs_logits = self.slot, self.decoder.needs_logits or self.inline is not None
        if not (needs_logits or self.decoder.done):
            self.pause(slots)
            return
        if needs_logits and not self.inline:  # The turn goes on, and so reads again what a branch has displaced.
            self._displaced_to = 0
        hold = None if slots.is_cuttable or self.decoder.done else self._hold()
        if not self.pending:
            size = min(self.count_agreed(), len(self._cells) - needs_logits)
            # A draft may have run past the step at which a rule began to hold.
            if hold is None or not (hold < size and self._lacks_checkpoint(hold) and slots.cut(slot, hold)):
                slots.keep(slot, size)
                if len(slot.cells) < size and needs_logits and not self.inline:
                    # The slot has fallen back on a checkpoint. The next retry should not have to go so far.
                    self._checkpoint_later(size)
            self._agreed = len(slot.cells)
        if not (slots.is_cuttable or self.decoder.done):
            self._keep_checkpoints(slots, hold)

    def _hold(self) -> int | None:
        """The earliest cell to which the slot may have to go back."""
        if self.inline:
            return self.inline.start
        hold = self.decoder.hold
        return None if hold is None else len(self.task.prompt) + hold

    def _lacks_checkpoint(self, size: int) -> bool:
        return not any(0 <= size - checkpoint.size < _CHECKPOINT_EVERY for checkpoint in self.slot.checkpoints)

    def _checkpoint_later(self, size: int) -> None:
        self._temporary_at = outside_spans(self.slot.spans, size)
        self.checkpoint_at = [self._temporary_at] if self._temporary_at > len(self.slot.cells) else []

    def _keep_checkpoints(self, slots: Slots, hold: int | None) -> None:
        size = len(self.slot.cells)
        if size in self.checkpoint_at:
            self.checkpoint_at.remove(size)
            lasting: Purpose = "question" if size == self.slot.question_end else "prompt"
            slots.checkpoint(self.slot, "temporary" if size == self._temporary_at else lasting, hold)
        if hold is None or self.span or (self.in_prompt and not self.inline):
            return
        if self.inline and size < hold:
            if self._lacks_checkpoint(hold) and hold < len(self._cells):
                self._checkpoint_later(hold)
        elif self._lacks_checkpoint(size) and (size == hold or not self.inline):
            slots.checkpoint(self.slot, "temporary", hold)

    def judge_pace(self, bound: float) -> None:
        """After a step: it is slow if its own work takes over `bound` seconds."""
        seconds, self.step_seconds = self.step_seconds, 0.0
        if seconds and not self.is_slow and not self.away:
            self._add_host_seconds(seconds)
        self.is_slow = self._host_seconds > bound

    def _add_host_seconds(self, seconds: float) -> None:
        self._host_seconds = _COST_MEMORY * self._host_seconds + (1 - _COST_MEMORY) * seconds

    def work_alone(self, rows: Items[Logits]) -> list[Event]:
        """On a worker's thread: all up to the next pass."""
        decoder, began = self.decoder, time.thread_time()
        with priority.background():
            if rows:
                self.verify(rows)
            while decoder.has_chores:
                decoder.do_chores()
                self.verify()
            if decoder.needs_logits:
                decoder.prepare()
            events = [] if decoder.done else self.take_events()
        if rows:
            self._add_host_seconds(time.thread_time() - began)
        return events

    def take_events(self) -> list[Event]:
        decoder = self.decoder
        if decoder.done:
            return decoder.take_events() if self.is_finished else []
        return decoder.take_events() if self.task.request.stream and not decoder.has_chores else []
