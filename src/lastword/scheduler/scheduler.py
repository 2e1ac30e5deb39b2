"""The loop: admit waiting jobs, run one pass over all that are ready, and hand out the logits.

A pass is launched, the host works while it runs, and only then are its results collected. A sequence whose own work is
slow does it on a worker's thread and sits out passes meanwhile.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from collections.abc import Sequence as Items
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lastword.base import priority
from lastword.core.errors import LastwordError, UnavailableError
from lastword.core.events import Event, Failed
from lastword.decoding.sampler import Logits
from lastword.drafting.contained import Contained
from lastword.drafting.drafts import Drafter
from lastword.drafting.pacing import Pacer
from lastword.memory.backend import Backend, Output, PassError, Run
from lastword.memory.slots import Slots
from lastword.scheduler.admission import Admission
from lastword.scheduler.batching import Batcher
from lastword.scheduler.jobs import Job, Load
from lastword.scheduler.scratch import Scratch, ScratchPool
from lastword.scheduler.sequence import Sequence
from lastword.scheduler.settings import Settings
from lastword.scheduler.time_share import TimeShare

_LOG = logging.getLogger(__name__)

Work = list[tuple[Sequence, Run]]
ScratchWork = list[tuple[Scratch, Run]]


class Scheduler:
    def __init__(self, backend: Backend, drafters: Items[Drafter], settings: Settings) -> None:
        self.context_size = backend.abilities.longest_sequence
        self.failure: str | None = None
        self.preemptions = self._passes = 0
        self._backend, self._drafters = backend, drafters
        self._contained = drafters = [Contained(drafter) for drafter in drafters]
        self._slots = Slots(backend, settings.slots, settings.checkpoint_bytes, drafters, bool(settings.head))
        self._scratch = ScratchPool(backend, first_id=settings.slots)
        self._pacer = Pacer()
        self._share = TimeShare()
        self._admission = Admission(self._slots, backend.abilities)
        self._batcher = Batcher(backend.abilities, drafters, self._pacer, settings)
        self._waiting: deque[Job] = deque()
        self._running: list[Sequence] = []
        self._claim = priority.Claim()
        self._workers = ThreadPoolExecutor(settings.slots, "lastword-slow")
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._loop, name="lastword-engine", daemon=True)
        self._thread.start()

    def submit(self, jobs: Iterable[Job]) -> None:
        with self._changed:
            if self.failure:
                raise UnavailableError(self.failure)
            self._waiting += jobs
            self._admission.is_stuck = False
            self._changed.notify()

    def load(self) -> Load:
        with self._changed:
            jobs = {sequence.slot.id: sequence.job for sequence in self._running.copy()}
            waiting = sum(not job.cancelled for job in self._waiting)
            return Load(len(jobs), waiting, len(self._slots.all), jobs, self._passes)

    def close(self) -> None:
        with self._changed:
            self.failure = self.failure or "the engine has been shut down"
            self._changed.notify()
        self._thread.join()

    def _loop(self) -> None:
        try:
            while self._wait():
                self._step()
        except Exception as error:
            _LOG.exception("the engine has stopped")
            with self._changed:
                self.failure = f"the engine has stopped: {error}"
        self._claim.end()
        for job in (*(sequence.job for sequence in self._running), *self._waiting):
            job.deliver([Failed(UnavailableError(self.failure))])
        self._running.clear()
        self._waiting.clear()
        self._workers.shutdown()

    def _wait(self) -> bool:
        def has_work() -> bool:
            can_admit = bool(self._waiting) and not (self._running and self._admission.is_stuck)
            return can_admit or any(not each.away or each.away.done() for each in self._running)

        with self._changed:
            if not has_work():
                self._claim.end()
                self._changed.wait_for(lambda: self.failure or has_work())
            self._claim.begin()
            return not self.failure

    def _wait_for_a_turn(self) -> None:
        """Every sequence is on a worker, or has used up its share of the time."""
        self._claim.urgent = False
        with self._changed:
            if self._running and not any(each.away and each.away.done() for each in self._running):
                self._changed.wait(self._share.resumes_at - time.perf_counter())

    def _step(self) -> None:
        self._claim.urgent = True
        self._review()
        self._admit()
        self._place_branches()
        self._await_media()
        began = time.perf_counter()
        work, scratch_work = self._plan(self._share.choose(self._running, began))
        if not (runs := [run for _, run in (*work, *scratch_work)]):
            self._wait_for_a_turn()
            return
        reads_prompt = any(sequence.in_prompt for sequence, _ in work)
        self._claim.urgent = False
        overlaps = self._pacer.overlaps
        try:
            if not self._backend.launch(runs):
                self._make_room()
                return
            self._use_the_wait(work, overlaps)
            waiting = time.perf_counter()
            output = self._backend.collect()
        except PassError as error:
            self._fail_pass({*(each for each, _ in work), *(each.parent for each, _ in scratch_work)}, error)
            return
        waited, self._claim.urgent = time.perf_counter() - waiting, True
        self._absorb(work, scratch_work, output, overlaps)
        cells, seconds = sum(len(run.cells) for run in runs), time.perf_counter() - began
        self._pacer.observe(cells, seconds - self._batcher.spent_seconds, reads_prompt, waited)
        self._share.charge(began, seconds)

    def _fail_pass(self, own: set[Sequence], error: PassError) -> None:
        """Others whose memory is lost read their tokens again. The engine stops if a pass of one token fails too."""
        _LOG.error("%s", error)
        for sequence in [each for each in self._running if each.slot.id in error.lost and each not in own]:
            self._attempt(sequence, sequence.start_over)
        emptied = [self._slots.all[each] for each in error.lost if each < len(self._slots.all)]
        cleared = list({*emptied, *(sequence.slot for sequence in own)})
        for slot in cleared:
            self._slots.clear(slot)
        trial = cleared[-1].id
        if self._backend.launch([Run(trial, 0, [0], [0])]):
            self._backend.collect()
        self._backend.clear(trial)
        for sequence in own:
            sequence.leave_inline()
            self._fail(sequence, error)

    def _place_branches(self) -> None:
        self._scratch.release()
        for sequence in self._running:
            if not (sequence.away or sequence.inline) and sequence.decoder.branches:
                self._scratch.place(sequence)
                if sequence.inline:
                    sequence.align(self._slots)

    def _plan(self, ready: list[Sequence]) -> tuple[Work, ScratchWork]:
        scratch_work = self._scratch.plan(ready) if self._scratch.used else []
        feeding = [sequence for sequence in ready if sequence.has_cells_to_feed]
        beside_streams = self._share.wants_short_passes(self._running)
        work = self._batcher.plan(feeding, beside_streams, [run for _, run in scratch_work])
        return work, [] if work and work[0][1].media else scratch_work

    def _use_the_wait(self, work: Work, overlaps: bool) -> None:
        """While the device runs: all that can be done without its logits."""
        deferred = [sequence for sequence, _ in work if sequence.pending]
        for sequence in deferred:
            self._attempt(sequence, sequence.commit_pending)
        # Where a guard has taken the token back, this pass's row is of no use, and there is nothing to guess.
        self._batcher.scout([each for each in deferred if each.unfed > 0 and self._is_ready(each)], len(work))
        ready = [sequence for sequence, run in work if overlaps and run.outputs and self._is_ready(sequence)]
        for sequence in ready:
            self._attempt(sequence, sequence.decoder.prepare)
        for sequence in ready:  # Last, because the threads that send the events need the interpreter too.
            self._attempt(sequence, self._report, sequence)

    def _absorb(self, work: Work, scratch_work: ScratchWork, output: Output, overlaps: bool) -> None:
        self._passes += 1
        for drafter in self._contained if work else ():
            drafter.observe([run for _, run in work], output)
        logits = iter(output.logits)
        rows = {sequence: [next(logits) for _ in run.outputs] for sequence, run in work}
        for scratch, run in scratch_work:
            self._attempt(scratch.parent, self._scratch.fed, scratch, run, [next(logits) for _ in run.outputs])
        for sequence, run in work:
            sequence.fed(run)
            if sequence in self._running and rows[sequence] and sequence.is_slow and not sequence.inline:
                self._send_away(sequence, [row.copy() for row in rows[sequence]])
            else:
                self._attempt(sequence, self._advance, sequence, rows[sequence], overlaps)
        for parent in {scratch.parent for scratch, _ in scratch_work if scratch.parent not in rows}:
            parent.clock_pass()
            self._attempt(parent, self._advance, parent, [], overlaps)

    def _advance(self, sequence: Sequence, rows: list[Logits], overlaps: bool) -> None:
        if rows and sequence.inline:
            sequence.advance_inline(rows)
        elif rows and not (overlaps and len(rows) == 1 and sequence.defer(rows[0])):
            sequence.verify(rows)
        self._batcher.count_outcomes(sequence)
        if sequence.decoder.has_chores:
            sequence.pause(self._slots)
            self._send_away(sequence, [])
            return
        sequence.align(self._slots)
        if not (overlaps and sequence.decoder.needs_logits):
            self._report(sequence)

    def _report(self, sequence: Sequence, events: list[Event] | None = None) -> None:
        events = sequence.take_events() if events is None else events
        if sequence.is_finished:
            self._retire(sequence)
        if events:
            sequence.job.deliver(events)

    def _is_ready(self, sequence: Sequence) -> bool:
        """Whether its decoder can be asked for more on this thread."""
        return sequence.decoder.needs_logits and not (sequence.is_slow or sequence.inline) and sequence in self._running

    def _send_away(self, sequence: Sequence, rows: list[Logits]) -> None:
        self._wait_for(sequence, self._workers.submit(sequence.work_alone, rows))

    def _wait_for(self, sequence: Sequence, work: Future[Any]) -> None:
        def notify(_: object) -> None:
            with self._changed:
                self._changed.notify()

        sequence.away = work
        work.add_done_callback(notify)

    def _await_media(self) -> None:
        for sequence in [each for each in self._running if each.slot.spans and not each.away]:
            self._attempt(sequence, self._await_span, sequence)

    def _await_span(self, sequence: Sequence) -> None:
        if (encoding := sequence.encoding()) and encoding.done():
            encoding.result()  # Its failure is the request's.
        elif encoding:
            self._wait_for(sequence, encoding)

    def _review(self) -> None:
        """Take stock of the last step, drop cancelled jobs, and take back the sequences that workers are done with."""
        bound = self._pacer.slow_seconds(len(self._running))
        for sequence in self._running:
            sequence.judge_pace(bound)
        for sequence in [each for each in self._running if each.away or each.job.cancelled]:
            if sequence.job.cancelled and (not sequence.away or sequence.is_encoding(sequence.away)):
                self._retire(sequence)
            elif sequence.away and sequence.away.done():
                self._attempt(sequence, self._take_back, sequence)

    def _take_back(self, sequence: Sequence) -> None:
        away, sequence.away = sequence.away, None
        assert away
        if sequence.is_encoding(away):
            return
        events = away.result()
        self._batcher.count_outcomes(sequence)
        sequence.align(self._slots)
        self._report(sequence, events + sequence.take_events() if sequence.decoder.done else events)

    def _attempt(self, sequence: Sequence, work: Callable[..., object], *arguments: Any) -> None:
        """Do some of one sequence's work. Its failure is its own, and so is the time that it takes."""
        if sequence not in self._running:
            return
        began = time.thread_time()
        try:
            work(*arguments)
        except LastwordError as error:
            self._fail(sequence, error)
        except Exception as error:
            _LOG.exception("a request failed")
            self._fail(sequence, LastwordError(f"decoding failed: {error!r}"))
        sequence.step_seconds += time.thread_time() - began

    def _fail(self, sequence: Sequence, error: LastwordError) -> None:
        if sequence in self._running:
            self._retire(sequence)
            sequence.job.deliver([Failed(error)])

    def _retire(self, sequence: Sequence) -> None:
        self._running.remove(sequence)
        sequence.stop_encoding()
        self._scratch.release(sequence)
        if sequence.inline:  # No later prompt has a use for the branch's cells.
            sequence.leave_inline()
            self._slots.keep(sequence.slot, sequence.count_agreed())
        self._slots.release(sequence.slot)
        self._admission.is_crowded = self._admission.is_stuck = False

    def _admit(self) -> None:
        if not self._waiting:
            return
        with self._changed:
            self._waiting = deque(job for job in self._waiting if not job.cancelled)
            waiting, self._admission.is_stuck = list(self._waiting), True
        for sequence in self._admission.admit(waiting, self._running):
            with self._changed:
                self._waiting.remove(sequence.job)
                self._running.append(sequence)

    def _make_room(self) -> None:
        """The memory is full: free an idle slot or scratch sequences, or else queue the youngest job again."""
        if self._slots.evict() or self._scratch.give_up():
            return
        sequence = next(each for each in reversed(self._running) if not each.away)
        self._attempt(sequence, sequence.commit_pending)
        sequence.skip_rereading()
        if sequence.decoder.done or sequence.decoder.has_chores:
            self._attempt(sequence, self._advance, sequence, [], False)
        elif len(self._running) == 1:
            self._fail(sequence, LastwordError("the context has no room for this request"))
            self._slots.clear(sequence.slot)
        elif sequence in self._running:
            self._retire(sequence)
            self._slots.clear(sequence.slot)
            with self._changed:
                self._waiting.appendleft(sequence.job)
            self._admission.is_crowded = True
            self.preemptions += 1
