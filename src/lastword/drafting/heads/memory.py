"""Keeps a head's memory in step with the model's.

A head reads one hidden row for each of the model's cells. Where it has just drafted, it starts on them at once, while
the host checks the draft. Other rows wait, so that a head that is not worth asking reads many at a time.
Rows that stay on the device cannot wait, since the model's next pass overwrites them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lastword.memory.backend import Head, HeadOutputs, HeadRun, Output, Run, Vector

_LONGEST_BACKLOG = 32
_USUAL_RETRY = 64
"""Tokens. Rows are kept this far back, and as far as a draft reaches."""


@dataclass
class _Trail:
    size: int = 0
    """How many cells the model holds."""
    cells: list[int] = field(default_factory=list)
    """Those, and after a cut maybe the next one too."""
    read: int = 0
    """How many of `cells` the head holds. It may hold guesses after them."""
    rows: list[Vector] = field(default_factory=list)
    """The model's, for its last cells."""
    places: range = range(0)
    """Instead of `rows`, where those stay on the device: the unread cells' indexes in the model's last pass."""


class HeadMemory:
    def __init__(self, head: Head, num_slots: int, longest_draft: int, lag: int) -> None:
        """With a `lag` of 1, the head reads each token with the row of the token before. With 0 it reads rows alone."""
        self._head, self._lag = head, lag
        self._kept_rows = lag * max(longest_draft + 1, _USUAL_RETRY)
        self._trails = [_Trail() for _ in range(num_slots)]
        self._asked: set[int] = set()
        self._blank = np.zeros(head.row_size, np.float32)

    def size(self, slot: int) -> int:
        return self._trails[slot].size

    def row_before(self, slot: int, index: int) -> Vector:
        """Zeros before the first cell, and where the row is gone. That can spoil a guess, and nothing else."""
        trail = self._trails[slot]
        back = trail.size - index + 1
        return trail.rows[-back] if back <= len(trail.rows) else self._blank

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        if any(trail.size - trail.read > _LONGEST_BACKLOG for trail in self._trails):
            self.catch_up(range(len(self._trails)))
        places = range(0)
        for run in runs:
            trail = self._trails[run.sequence]
            if trail.cells[trail.size :] != [run.cells[0]]:
                trail.read = min(trail.read, trail.size)
            trail.cells[trail.size :] = run.cells
            trail.size += len(run.cells)
            places = range(places.stop, places.stop + len(run.cells))
            if output.hidden is None:
                trail.places = places
            else:
                trail.rows += [output.hidden[place].copy() for place in places]
        asked, self._asked = self._asked, set()
        self.catch_up([run.sequence for run in runs] if output.hidden is None else sorted(asked))

    def cut(self, slot: int, size: int) -> None:
        """A lagging head keeps one cell more. The model mostly feeds that again, and the row before it may be gone."""
        trail = self._trails[slot]
        if not size:
            self._trails[slot] = _Trail()
            self._head.cut(slot, 0)
            return
        del trail.rows[max(len(trail.rows) - (trail.size - size), 0) :]
        del trail.cells[size + self._lag :]
        trail.size, trail.read = size, min(trail.read, len(trail.cells))
        self._head.cut(slot, trail.read)

    def copy(self, source: int, target: int) -> None:
        self.catch_up([source])  # Cells that each read for itself would not be shared.
        trail = self._trails[source]
        self._head.cut(source, trail.read)
        self._head.cut(target, 0)
        self._head.share(source, target)
        self._trails[target] = _Trail(trail.size, list(trail.cells), trail.read, list(trail.rows))

    def drop_guesses(self, slot: int) -> None:
        """Leave the head nothing beyond the model's cells."""
        trail = self._trails[slot]
        trail.read = min(trail.read, trail.size)
        self._head.cut(slot, trail.read)

    def catch_up(self, slots: Iterable[int]) -> None:
        behind = list(slots)
        while behind := [slot for slot in behind if self._trails[slot].read < self._trails[slot].size]:
            runs, room = [], self._head.pass_size
            for slot in behind:
                if room:
                    runs.append(self._take_unread(slot, room))
                    room -= runs[-1].size
            if self._head.has_memory:
                self.forward(runs, "none")

    def _take_unread(self, slot: int, most: int) -> HeadRun:
        self.drop_guesses(slot)
        trail = self._trails[slot]
        start, end = trail.read, min(trail.size, trail.read + most)
        trail.read = end
        if trail.places:
            places, trail.places = trail.places[:most], trail.places[most:]
            return HeadRun(slot, start, [], places=places)
        rows = [self.row_before(slot, index + 1 - self._lag) for index in range(start, end)]
        del trail.rows[: max(len(trail.rows) - (trail.size - end) - self._kept_rows, 0)]
        tokens = [max(cell, 0) for cell in trail.cells[start:end]]  # Of media, it sees only the model's rows.
        return HeadRun(slot, start, tokens if self._lag else [], rows)

    def forward(self, runs: Sequence[HeadRun], outputs: HeadOutputs) -> Output | None:
        """A head that fails, or has no room, forgets these slots, and goes on without their past."""
        output = self._head.forward(runs, outputs)
        if outputs != "none":
            self._asked.update(run.sequence for run in runs)
        for run in runs if output is None else ():
            self._head.cut(run.sequence, 0)
        return output
