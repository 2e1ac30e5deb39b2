"""A job while it holds a slot: what it feeds to a pass, and what it makes of the logits.

The methods that take `Slots` run on the scheduler's thread. The others touch only this record and its decoder, so a
slow sequence can run them on a worker's.
"""

from __future__ import annotations

import time
from collections.abc import Sequence as Items
from concurrent.futures import Future
from typing import Any

from lastword.base import priority
from lastword.core.cells import Span, common_prefix, outside_spans
from lastword.core.events import Event
from lastword.decoding.decoder import Pick
from lastword.decoding.rows import Row
from lastword.drafting.drafts import Draft, Guess, Odds
from lastword.memory.backend import Media, Run
from lastword.memory.slots import Slot, Slots
from lastword.scheduler.jobs import Job

_CHECKPOINT_EVERY = 256
"""Tokens, while the decoder may go back and the memory cannot."""
_COST_MEMORY = 0.75
_GUESS_PATIENCE, _GUESS_EVERY = 8, 4
"""After so many steps of free text with no guess worth feeding, one is sought only every so many steps."""


class Sequence:
    def __init__(self, job: Job, slot: Slot, shared: int, checkpoint_at: list[int]) -> None:
        self.job, self.decoder, self.slot = job, job.decoder, slot
        self.shared = shared
        """How many of its cells took no new memory."""
        self.checkpoint_at = checkpoint_at
        self.draft = Draft()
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
        self._encoding: tuple[Span, Future[Any]] | None = None
        self._changes = job.decoder.watch()
        self._agreed = len(slot.cells)
        """How many cells the slot and the decoder are known to have in common."""
        self._retry_at = 0
        self._clock = time.perf_counter()

    @property
    def unfed(self) -> int:
        return len(self.decoder.tokens) + (self.pending is not None) - len(self.slot.cells)

    @property
    def in_prompt(self) -> bool:
        return len(self.slot.cells) < self.decoder.prompt_size

    @property
    def is_streaming(self) -> bool:
        """Whether a client is waiting for its next token."""
        return self.decoder.streams and not self.in_prompt

    @property
    def wants_guesses(self) -> bool:
        if self.checkpoint_at or self.decoder.tokens_left <= 1:
            return False
        idle = self.idle_guesses
        return idle < _GUESS_PATIENCE or idle % _GUESS_EVERY == 0 or self.decoder.in_data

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
        cells = self.decoder.tokens[start : start + size] + self.draft.tokens + padding
        outputs = [size - 1 + drafted for drafted in self.draft.choices] if size == self.unfed else []
        media = None
        if span := self.span:
            media = Media(span, self._encoding and self._encoding[1].result(), start - span.start)
        return Run(slot.id, slot.position(start), cells, outputs, media)

    def fed(self, run: Run) -> None:
        now, meter = time.perf_counter(), self.decoder.meter
        if self.in_prompt:
            meter.prompt_seconds += now - self._clock
        else:
            meter.decode_seconds += now - self._clock
        self._clock = now
        self.slot.cells += run.cells

    def commit_pending(self) -> None:
        if choice := self.pending:
            self.pending = None
            self.decoder.commit(choice)

    def defer(self, row: Row, odds: Odds) -> bool:
        """Choose from the only row of a pass, and leave the rest for the next pass if that is likely to be safe.

        False if the row is out of date.
        """
        decoder = self.decoder
        if self.padding or not self._is_at(len(self.slot.cells)) or len(decoder.tokens) > len(self.slot.cells):
            return False
        guesses, self.draft = self.draft.choices[0], Draft()
        if choice := decoder.choose(row):
            for guess in guesses:
                odds.record(guess, guess.token == choice.token)
            if self.idle_guesses and decoder.is_routine(choice):
                self.pending = choice
            else:
                decoder.commit(choice)
        return True

    def verify(self, rows: Items[Row]) -> list[tuple[Guess, bool]]:
        """Let the decoder choose for as long as it chooses what was drafted. Returns how each guess fared."""
        decoder, draft, outcomes = self.decoder, self.draft, []
        base, self.draft = len(self.slot.cells) - len(draft.tokens) - self.padding, Draft()
        for (drafted, guesses), row in zip(draft.choices.items(), rows, strict=True):
            size = base + drafted
            if not self._is_at(size):
                break
            if len(decoder.tokens) > size:  # The decoder has added this token by itself.
                continue
            decoder.advance(row, draft.tokens[drafted] if drafted < len(draft.tokens) else None)
            if self._changes.unchanged >= size and len(decoder.tokens) > size:
                outcomes += [(guess, guess.token == decoder.tokens[size]) for guess in guesses]
        if draft.tokens:
            decoder.meter.drafted += len(draft.tokens)
            decoder.meter.accepted += min(max(self._count_agreed() - base, 0), len(draft.tokens))
        return outcomes

    def _is_at(self, size: int) -> bool:
        """Whether the decoder can go on, and its first `size` tokens are those that were fed."""
        return not self.decoder.done and not self.decoder.has_chores and self._count_agreed() >= size

    def _count_agreed(self) -> int:
        cells, tokens = self.slot.cells, self.decoder.tokens
        known = min(self._agreed, self._changes.take())
        self._agreed = known + common_prefix(cells[known:], tokens[known : len(cells)])
        return self._agreed

    def drop_rejected(self, slots: Slots) -> None:
        """Before it sits out passes, after which a recurrent state could no longer go back."""
        slots.keep(self.slot, self._count_agreed())
        self._agreed = len(self.slot.cells)

    def align(self, slots: Slots, cuttable: bool) -> None:
        """Make the slot hold a start of the decoder's tokens, with at least one left to feed."""
        slot, decoder = self.slot, self.decoder
        if not self.pending:
            size = self._count_agreed() if decoder.done else min(self._count_agreed(), len(decoder.tokens) - 1)
            slots.keep(slot, size)
            self._agreed = len(slot.cells)
            if self._agreed < size and not decoder.done:
                # It has fallen back on a checkpoint. The next retry should not have to go so far.
                self._retry_at = outside_spans(slot.spans, size)
                self.checkpoint_at = [self._retry_at] if self._retry_at > self._agreed else []
        if cuttable or decoder.done:
            return
        size, last = len(slot.cells), slot.checkpoints[-1].size if slot.checkpoints else 0
        if size in self.checkpoint_at:
            self.checkpoint_at.remove(size)
            slots.checkpoint(slot, temporary=size == self._retry_at)
        elif size - last >= _CHECKPOINT_EVERY and decoder.may_go_back and not self.span:
            slots.checkpoint(slot, temporary=True)

    def judge_pace(self, bound: float) -> None:
        """After a step: it is slow if its own work takes over `bound` seconds."""
        seconds, self.step_seconds = self.step_seconds, 0.0
        if seconds and not self.is_slow and not self.away:
            self._add_host_seconds(seconds)
        self.is_slow = self._host_seconds > bound

    def _add_host_seconds(self, seconds: float) -> None:
        self._host_seconds = _COST_MEMORY * self._host_seconds + (1 - _COST_MEMORY) * seconds

    def work_alone(self, rows: Items[Row]) -> list[Event]:
        """On a worker's thread: all up to the next pass."""
        decoder, began = self.decoder, time.thread_time()
        with priority.background(), decoder.unhurried():
            if rows:
                self.verify(rows)
            decoder.do_chores()
            if not decoder.done:
                decoder.prepare()
            events = self.take_events()
        if rows:
            self._add_host_seconds(time.thread_time() - began)
        return events

    def take_events(self) -> list[Event]:
        decoder = self.decoder
        return decoder.take_events() if decoder.done or (decoder.streams and not decoder.has_chores) else []
