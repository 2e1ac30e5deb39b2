"""A `Backend` with no library behind it, which checks how it is used, and a service on top of it."""

import random
import zlib
from contextlib import ExitStack
from queue import SimpleQueue

import numpy as np

from lastword.core.events import Failed, Finished, join
from lastword.core.request import Options, Request
from lastword.core.vocabulary import Vocabulary
from lastword.drafting.drafts import Guess
from lastword.drafting.pacing import Pacer
from lastword.engines import ModelFacts
from lastword.engines.local import LocalEngine
from lastword.memory.backend import Abilities, Output
from lastword.scheduler.settings import Settings
from lastword.service import Service
from support.servers import whole_draft

KINDS = ("attention", "window", "recurrent")
_WINDOW, _ROLLBACK = 4, 3
_VOCABULARY = Vocabulary.of_bytes(["<|im_start|>"], "<|im_end|>")


class ToyBackend:
    """A sequence is a list of `(position, cell)`. Its logits are seeded by all of that list."""

    def __init__(self, kind, pool_size, pass_size, scratch=0):
        rollback = _ROLLBACK if kind == "recurrent" else None
        self.abilities = Abilities(pool_size, pool_size, pass_size, 32, kind == "attention", rollback, 0, True, scratch)
        self.passes, self.cuts, self.on_launch = [], 0, lambda runs: None
        self._kind, self._held, self._next, self._oldest, self._undo = kind, {}, {}, {}, {}
        self._rows = None

    @property
    def cells_fed(self):
        return sum(len(run.cells) for runs in self.passes for run in runs)

    def launch(self, runs):
        self.on_launch(runs)
        size = sum(len(run.cells) for run in runs)
        assert self._rows is None
        assert 0 < size <= self.abilities.pass_size
        assert sum(len(run.outputs) for run in runs) <= self.abilities.most_outputs
        if sum(map(len, self._held.values())) + size > self.abilities.pool_size:
            return False
        self.passes.append(runs)
        self._rows, self._undo = [], {}
        for run in runs:
            held = self._held.setdefault(run.sequence, [])
            assert run.position == self._next.get(run.sequence, 0)
            for index, cell in enumerate(run.cells):
                held.append((run.position + (-run.media.offset if run.media else index), cell))
                if index in run.outputs:
                    self._rows.append(_logits(held))
            self._next[run.sequence] = run.position + len(run.cells)
            if run.media and run.media.offset + len(run.cells) == run.media.span.size:
                self._next[run.sequence] = run.position - run.media.offset + run.media.span.positions
            self._oldest[run.sequence] = max(run.position - _WINDOW, self._oldest.get(run.sequence, 0))
            self._undo[run.sequence] = len(run.cells) - 1 if len(run.cells) <= _ROLLBACK + 1 else 0
        return True

    def collect(self):
        rows, self._rows = self._rows, None
        return Output(np.array(rows, np.float32).reshape(-1, len(_VOCABULARY)))

    def can_cut(self, sequence, position):
        return self._kind == "attention" or (self._kind == "window" and position >= self._oldest.get(sequence, 0))

    def cut(self, sequence, position):
        is_fresh = self._kind == "recurrent" and self._next[sequence] - position <= self._undo.pop(sequence, 0)
        if can := is_fresh or self.can_cut(sequence, position):
            self.cuts += 1
            self._set(sequence, self._held[sequence], position)
        return can

    def _set(self, sequence, cells, position):
        assert self._rows is None
        self._held[sequence], self._next[sequence] = [pair for pair in cells if pair[0] < position], position
        self._undo.pop(sequence, None)

    def clear(self, sequence):
        self._set(sequence, [], 0)
        self._oldest[sequence] = 0

    def share(self, source, target, position):
        self._oldest[target] = self._oldest.get(source, 0)
        return self._load(target, self._held[source], position)

    def state_size(self, sequence):
        return len(self._held[sequence])

    def save(self, sequence):
        return list(self._held[sequence])

    def restore(self, sequence, state, position):
        self._oldest[sequence] = position
        return self._load(sequence, state, position)

    def _load(self, sequence, cells, position):
        others = sum(len(held) for other, held in self._held.items() if other != sequence)
        if has_room := others + len(cells) <= self.abilities.pool_size:
            self._set(sequence, cells, position)
        return has_room


def _logits(held):
    logits = np.random.default_rng(zlib.crc32(repr(held).encode())).normal(size=len(_VOCABULARY))
    logits[97:123] += 6
    logits[97:99] += 2
    logits[128:] -= 20
    return logits


class Oracle:
    """A drafter that is often right, and that keeps its own copy of each slot from what it is told."""

    def __init__(self):
        self.held, self.pick = {}, random.Random(0)

    def guess(self, wanted, market):
        return [[Guess(self.pick.choice(b"ab"), 0.9, "oracle")] for _ in wanted]

    def observe(self, runs, output):
        for run in runs:
            self.held.setdefault(run.sequence, []).extend(run.cells)

    def cut(self, slot, size):
        self.held[slot] = self.held.get(slot, [])[:size]

    def copy(self, source, target):
        self.held[target] = list(self.held[source])


class _Started:
    def __init__(self):
        self.arrived = SimpleQueue()

    def events(self):
        events = []
        while not events or not isinstance(events[-1], Finished | Failed):
            events += self.arrived.get(timeout=60)
        return events

    def result(self):
        return join(self.events())


class Rig:
    """Whether passes overlap, and whether drafts pay, depend on timing; so here they are set."""

    def __init__(self, kind, overlaps=False, drafter=None, pool_size=4096, pass_size=64, slots=4, scratch=0):
        self.backend = ToyBackend(kind, pool_size, pass_size, scratch)
        settings = Settings(slots=slots, lookup_drafts=False)
        self.engine = LocalEngine(
            ModelFacts("toy", _VOCABULARY, None, {}), self.backend, drafter, settings, ExitStack()
        )
        fixed = {"overlaps": overlaps, "least_chance": lambda *_: 0.1, "pays_for_reshaping": lambda *_: True}
        self.engine._pacer.__class__ = type("Fixed", (Pacer,), fixed)
        self.engine._pacer.lone_length = whole_draft
        self.service = Service(self.engine)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.close()

    def prepare(self, prompt, constraint=None, stop=(), stream=False, **options):
        options = Options(**{"seed": 1} | options)
        request = Request(prompt=prompt, constraint=constraint, stop=stop, stream=stream, options=options)
        return self.service.prepare(request)

    def start(self, decoders):
        started = _Started()
        self.service.start(decoders, lambda _, events: started.arrived.put(events))
        return started

    def ask(self, **wish):
        return self.ask_all([wish])[0]

    def ask_all(self, wishes):
        """They all arrive between the same two steps."""
        prepared = [self.prepare(**wish) for wish in wishes]
        with self.engine._changed:
            started = list(map(self.start, prepared))
        return [each.result() for each in started]
