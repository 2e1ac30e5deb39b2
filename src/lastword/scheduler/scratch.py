"""Branches on spare sequences of the back end, where sharing a parent's cells costs nothing.

They run in the same pass as their parent and their siblings. Drafters and the prompt cache never see them.
"""

from __future__ import annotations

from dataclasses import dataclass

from lastword.decoding.branch import RunningBranch
from lastword.decoding.sampler import Logits
from lastword.memory.backend import Backend, Run
from lastword.scheduler.sequence import Sequence

_MOST_UNFED = 64
"""A branch that would have to read more of its parent's tokens than this runs inline, where they are not lost."""


@dataclass(eq=False)
class Scratch:
    id: int
    parent: Sequence
    branch: RunningBranch
    position: int
    unfed: list[int]

    def run(self, most_cells: int, most_outputs: int) -> Run:
        size = len(self.unfed)
        cells = [*self.unfed, *self.branch.draft[: most_outputs - 1]][:most_cells]
        return Run(self.id, self.position, cells, range(size - 1, len(cells)))


class ScratchPool:
    def __init__(self, backend: Backend, first_id: int) -> None:
        self.used: list[Scratch] = []
        self._backend = backend
        self._free = list(range(first_id, first_id + backend.abilities.scratch_sequences))

    def place(self, parent: Sequence) -> None:
        """Start the parent's branches on scratch sequences. If none can be had, one starts inline."""
        own = {scratch.branch for scratch in self.used if scratch.parent is parent}
        waiting = sorted((each for each in parent.decoder.branches if each not in own), key=lambda each: each.start)
        for branch in waiting:
            if not (self._free and parent.may_use_scratch and self._start(parent, branch)):
                if not own:
                    parent.run_inline(branch)
                return
            own.add(branch)

    def _start(self, parent: Sequence, branch: RunningBranch) -> bool:
        shared = min(parent.count_agreed(), branch.start, branch.start + len(branch.tokens) - 1)
        if branch.start - shared > _MOST_UNFED or any(span.end > shared for span in parent.slot.spans):
            return False
        position = parent.slot.position(shared)
        if not self._backend.share(parent.slot.id, self._free[-1], position):
            return False
        unfed = parent.transcript.tokens[shared : branch.start] + branch.tokens
        self.used.append(Scratch(self._free.pop(), parent, branch, position, unfed))
        return True

    def plan(self, ready: list[Sequence]) -> list[tuple[Scratch, Run]]:
        """The next runs of the branches of `ready`. They leave half of the pass, and an output each, to the others."""
        abilities = self._backend.abilities
        cells, outputs = max(abilities.pass_size // 2, 1), max(abilities.most_outputs - len(ready), 1)
        planned = []
        for scratch in self.used:
            if scratch.parent in ready and cells and outputs:
                planned.append((scratch, run := scratch.run(cells, outputs)))
                cells, outputs = cells - len(run.cells), outputs - len(run.outputs)
        return planned

    def fed(self, scratch: Scratch, run: Run, rows: list[Logits]) -> None:
        branch, size = scratch.branch, len(scratch.branch.tokens)
        if not rows:
            scratch.position, scratch.unfed = run.position + len(run.cells), scratch.unfed[len(run.cells) :]
            return
        branch.verify(rows)
        scratch.position += len(scratch.unfed) + len(branch.tokens) - size - 1
        scratch.unfed = branch.tokens[-1:]
        if not branch.outcome and scratch.position < run.position + len(run.cells):
            self._backend.cut(scratch.id, scratch.position)

    def release(self, parent: Sequence | None = None) -> None:
        """Free the sequences of the branches that have ended, and all of those of `parent`."""
        for scratch in [each for each in self.used if each.branch.outcome or each.parent is parent]:
            self._backend.clear(scratch.id)
            self.used.remove(scratch)
            self._free.append(scratch.id)

    def give_up(self) -> bool:
        """The memory is full, so the branches of one parent go on inline. False if there were none."""
        if not self.used:
            return False
        parent = self.used[-1].parent
        parent.may_use_scratch = False
        self.release(parent)
        return True
