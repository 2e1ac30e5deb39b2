"""What each of a back end's sequences holds, and how a new prompt makes use of that."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Protocol

from lastword.core.cells import Span, common_prefix, outside_spans, position
from lastword.memory.backend import Backend, State
from lastword.memory.checkpoints import Allowance, Checkpoint, Purpose, surplus, worth

_WORTH_KEEPING = 64
"""A slot that would lose more cells than this is left as it is, if an older one can take the prompt."""
_PARKING_BYTES = 32 << 20
"""So much is copied in a few milliseconds."""


class Follower(Protocol):
    """Something with a memory of its own for each slot, which has to follow the model's."""

    def cut(self, slot: int, size: int) -> None: ...

    def copy(self, source: int, target: int) -> None: ...


@dataclass(eq=False)
class Slot:
    id: int
    cells: list[int] = field(default_factory=list)
    spans: Sequence[Span] = ()
    checkpoints: list[Checkpoint] = field(default_factory=list)
    parked: State | None = None
    """Its memory, while that is kept outside the pool."""
    owner: bytes | None = b""
    """Only this owner's requests may reuse it. If None, no request may, and it is emptied when its job ends."""
    question_end: int = 0
    """In a conversation: the cells up to its latest question. A prompt that parts earlier is another conversation."""
    busy: bool = False
    last_used: int = 0

    def position(self, index: int) -> int:
        return position(self.spans, index) if self.spans else index


class Slots:
    def __init__(
        self,
        backend: Backend,
        count: int,
        checkpoint_bytes: int | None,
        followers: Sequence[Follower] = (),
        has_head: bool = False,
    ) -> None:
        self.all = [Slot(id) for id in range(count)]
        self.adapter_scales: tuple[float, ...] = ()
        self.is_cuttable = backend.abilities.cuttable
        self._backend = backend
        self._allowance = Allowance(checkpoint_bytes, count)
        self._followers = followers
        self._has_head = has_head
        self._clock = itertools.count(1)

    def scale_adapters(self, scales: tuple[float, ...]) -> None:
        """What the slots hold was computed with other weights, so it is forgotten."""
        for slot in self.all:
            self.clear(slot)
        self._backend.scale_adapters(scales)
        self.adapter_scales = scales

    def reusable(self, cells: Sequence[int], owner: bytes | None) -> tuple[Slot, int]:
        """The slot that can give the most of `cells`, and how many. The last cell is always left to run."""
        most = len(cells) - 1
        sizes = ((slot, self._resumable(slot, min(self.parting(slot, cells, owner), most))) for slot in self.all)
        return max(sizes, key=lambda found: (found[1], not found[0].busy, not found[0].parked, -len(found[0].cells)))

    def parting(self, slot: Slot, cells: Sequence[int], owner: bytes | None) -> int:
        """How many of a slot's cells can serve for `cells`. A head needs the row before the first that differs."""
        size = common_prefix(slot.cells, cells) if owner is not None and slot.owner == owner else 0
        return size - 1 if self._has_head and 0 < size < min(len(slot.cells), len(cells)) else size

    def claim(self, source: Slot, size: int, spans: Sequence[Span], owner: bytes | None) -> Slot:
        """An idle slot that holds the first `size` cells of `source`, or as many of them as can be had."""
        slot = min((slot for slot in self.all if not slot.busy), key=lambda slot: slot.last_used)
        is_another_conversation = size < source.question_end
        loses_little = source.question_end or len(source.cells) - size <= max(_WORTH_KEEPING, size)
        if not source.busy and size and loses_little and not is_another_conversation:
            slot = source
        question_end = 0 if is_another_conversation else source.question_end
        if not size:
            self.clear(slot)
        elif slot is not source or source.parked:
            self.copy(source, slot, size)
        self.keep(slot, size)
        slot.busy, slot.spans, slot.owner, slot.question_end = True, spans, owner, question_end
        # A head's memory is not parked, and has room only for what the pool holds.
        abilities, is_alone = self._backend.abilities, sum(other.busy for other in self.all) == 1
        if abilities.cuttable and abilities.has_one_pool and not self._has_head and is_alone:
            self._park_idle()
        return slot

    def copy(self, source: Slot, target: Slot, size: int) -> None:
        """Give `target` the first `size` cells of `source`, or all of them if it cannot be cut there."""
        backend = self._backend
        if source.parked or not backend.can_cut(source.id, source.position(size)):
            size = len(source.cells)
        backend.clear(target.id)
        if source.parked:
            has_room = backend.restore(target.id, source.parked, source.position(size))
        else:
            has_room = backend.share(source.id, target.id, source.position(size))
        if not has_room:
            self.clear(target)
            return
        target.cells, target.spans, target.parked = source.cells[:size], source.spans, None
        target.checkpoints = [checkpoint for checkpoint in source.checkpoints if checkpoint.size <= size]
        for follower in self._followers if source is not target else ():
            follower.copy(source.id, target.id)
            follower.cut(target.id, size)

    def _park_idle(self) -> None:
        """Attention scans the pool up to its last used cell, so idle slots slow down a request that runs alone."""
        backend, idle = self._backend, [slot for slot in self.all if slot.cells and not slot.busy]
        size = sum(len(slot.parked) if slot.parked else backend.state_size(slot.id) for slot in idle)
        if size <= min(_PARKING_BYTES, self._allowance.total(0)):
            for slot in idle:
                slot.parked = slot.parked or backend.save(slot.id)
                backend.clear(slot.id)

    def release(self, slot: Slot) -> None:
        slot.busy, slot.last_used = False, next(self._clock)
        slot.checkpoints = [checkpoint for checkpoint in slot.checkpoints if checkpoint.purpose != "temporary"]
        if slot.owner is None:
            self.clear(slot)

    def keep(self, slot: Slot, size: int) -> None:
        """Cut a slot back to `size` cells, or to its last checkpoint where its memory cannot be cut there."""
        if size >= len(slot.cells) or self.cut(slot, size := outside_spans(slot.spans, size)):
            return
        last = next((checkpoint for checkpoint in reversed(slot.checkpoints) if checkpoint.size <= size), None)
        if last and self._backend.restore(slot.id, last.state, slot.position(last.size)):
            self._forget(slot, last.size)
        else:
            self.clear(slot)

    def cut(self, slot: Slot, size: int) -> bool:
        """False if the memory cannot be cut back to exactly `size` cells. Then the slot is unchanged."""
        if size >= len(slot.cells):
            return True
        if can_cut := 0 < size == outside_spans(slot.spans, size) and self._backend.cut(slot.id, slot.position(size)):
            self._forget(slot, size)
        return can_cut

    def _forget(self, slot: Slot, size: int) -> None:
        slot.checkpoints = [checkpoint for checkpoint in slot.checkpoints if checkpoint.size <= size]
        del slot.cells[size:]
        for follower in self._followers:
            follower.cut(slot.id, size)

    def clear(self, slot: Slot) -> None:
        self._backend.clear(slot.id)
        slot.cells, slot.checkpoints, slot.parked, slot.last_used, slot.question_end = [], [], None, 0, 0
        for follower in self._followers:
            follower.cut(slot.id, 0)

    def evict(self) -> bool:
        """Empty the idle slot that was used longest ago, if any has cells in the pool."""
        idle = [slot for slot in self.all if slot.cells and not slot.busy and not slot.parked]
        if idle:
            self.clear(min(idle, key=lambda slot: slot.last_used))
        return bool(idle)

    def checkpoint(self, slot: Slot, purpose: Purpose, hold: int | None = None) -> None:
        """The last checkpoint before the cell `hold` is not dropped for this one."""
        size = self._backend.state_size(slot.id)
        if dropped := surplus(slot.checkpoints, purpose, hold):
            slot.checkpoints.remove(dropped)
        new = Checkpoint(len(slot.cells), next(self._clock), b"", purpose)
        slot.checkpoints.append(new)
        if self._make_room(new, size):
            slot.checkpoints[-1] = new._replace(state=self._backend.save(slot.id))

    def _make_room(self, new: Checkpoint, size: int) -> bool:
        """Drop those of least worth, and among equals the oldest. False if that is `new`, which has no state yet."""
        # Slots that were copied from one another share checkpoints, which then count once.
        held = [(worth(each, slot.checkpoints), each) for slot in self.all for each in slot.checkpoints]
        worths = {each.age: value for value, each in sorted(held, key=itemgetter(0))}
        sizes = {each.age: len(each.state) for _, each in held} | {new.age: size}
        total = self._allowance.total(size)
        while sum(sizes.values()) > total:
            del sizes[new.age if sizes.get(new.age, 0) > total else min(sizes, key=lambda age: (worths[age], age))]
        for slot in self.all:
            slot.checkpoints = [checkpoint for checkpoint in slot.checkpoints if checkpoint.age in sizes]
        return new.age in sizes

    def _resumable(self, slot: Slot, size: int) -> int:
        size = outside_spans(slot.spans, size)
        if size == len(slot.cells) or self._backend.can_cut(slot.id, slot.position(size)):
            return size
        return max((checkpoint.size for checkpoint in slot.checkpoints if checkpoint.size <= size), default=0)
