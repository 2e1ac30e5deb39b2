"""Choose what no flag has set so that a model fits: first a smaller context, then experts on the CPU, then layers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from lastword.scheduler.settings import AUTOMATIC, Placement, Settings

_CONTEXT_STEP = 256


class Growth(NamedTuple):
    """Memory use in bytes, measured at two context sizes and interpolated between them."""

    sizes: Sequence[int]
    values: Sequence[int]

    def at(self, size: int) -> int:
        (small, large), (least, most) = self.sizes, self.values
        return most if size >= large else least + (most - least) * (size - small) // (large - small)


@dataclass
class Needs:
    """In bytes. The lists have an item for each layer, and a last one for the output."""

    context_size: int
    """The context size if memory were no limit."""
    num_layers: int
    cache: Growth
    work: Growth
    """The compute buffer, which each device in use has."""
    weights: list[int] = field(default_factory=list)
    experts: list[int] = field(default_factory=list)
    placed: dict[str, int] = field(default_factory=dict)
    """The tensors that overrides have sent to a buffer. They are in neither list."""
    file_bytes: int = 0

    def total(self, context_size: int) -> int:
        return self.file_bytes + self.cache.at(context_size) + self.work.at(context_size)


class Room(NamedTuple):
    """The free memory of one device, and how much of it must stay free."""

    names: tuple[str, ...]
    free: int
    margin: int


class Fitted(NamedTuple):
    context_size: int
    placement: Placement
    fits: bool


def fit_to_host(needs: Needs, draft: Needs | None, room: Room, settings: Settings) -> Fitted:
    def fits(size: int) -> bool:
        return needs.total(size) + (draft.total(size) if draft else 0) <= room.free - room.margin

    sizes = _context_sizes(needs, settings)
    size = next(filter(fits, sizes), sizes[-1])
    return Fitted(size, settings.placement, fits(size))


def fit_to_gpus(needs: Needs, draft: Needs | None, rooms: Sequence[Room], settings: Settings) -> Fitted:
    given, sizes = settings.placement, _context_sizes(needs, settings)
    if given.split_mode in ("row", "tensor"):  # Every layer is spread over all devices.
        names = tuple(name for room in rooms for name in room.names)
        rooms = [Room(names, sum(room.free for room in rooms), sum(room.margin for room in rooms))]
    may_choose_layers = given.gpu_layers == AUTOMATIC and not given.shares
    for size in sizes:
        packing = _Packing(needs, draft, rooms, settings, size)
        if packing.holds(given):
            return Fitted(size, given, True)
        if may_choose_layers and (packed := packing.packed(0)).gpu_layers == len(needs.weights):
            return Fitted(size, packed, True)
    if not may_choose_layers:
        return Fitted(size, given, False)
    # Few experts work on each token, so they cost the least speed on the CPU.
    for cpu_expert_layers in range(needs.num_layers + 1 if any(needs.experts) else 1):
        packed = packing.packed(cpu_expert_layers)
        if packed.gpu_layers == len(needs.weights):
            break
    return Fitted(size, packed, True)


def _context_sizes(needs: Needs, settings: Settings) -> list[int]:
    """The context sizes to try, largest first."""
    largest = needs.context_size
    least = min(settings.fit.least_context, largest)
    if settings.context_size is not None or settings.slot_context:
        return [largest]
    return [largest, *range((largest - 1) // _CONTEXT_STEP * _CONTEXT_STEP, least, -_CONTEXT_STEP), least]


class _Packing:
    """Assigns layers to devices, for one context size."""

    def __init__(self, needs: Needs, draft: Needs | None, rooms: Sequence[Room], settings: Settings, size: int) -> None:
        self._needs, self._given = needs, settings.placement
        self._free = [room.free for room in rooms]
        self._cache = needs.cache.at(size) // needs.num_layers if settings.offloads_cache else 0
        shared = (draft.total(size) if draft else 0) + (settings.expert_cache_mib << 20)
        self._budgets = []
        for room in rooms:
            placed = sum(needs.placed.get(name, 0) for name in set(room.names))
            share = shared * room.free // max(sum(self._free), 1)
            self._budgets.append(room.free - room.margin - needs.work.at(size) - placed - share)

    def _layer_sizes(self, cpu_expert_layers: int) -> list[int]:
        needs, sizes = self._needs, list(self._needs.weights)
        for layer in range(needs.num_layers):
            sizes[layer] += self._cache + (needs.experts[layer] if layer >= cpu_expert_layers else 0)
        return sizes

    def holds(self, placement: Placement) -> bool:
        """libllama gives the last layers to the GPUs, in order, by their shares or else by their free memory."""
        sizes = self._layer_sizes(0)
        if placement.gpu_layers >= 0:
            sizes = sizes[max(len(sizes) - placement.gpu_layers, 0) :]
        shares = [*placement.shares, *[0.0] * len(self._free)][: len(self._free)]
        bounds = list(accumulate(shares if any(shares) else [max(free, 1) for free in self._free]))
        used = [0] * len(bounds)
        for index, size in enumerate(sizes):
            used[bisect_right(bounds, bounds[-1] * index / len(sizes))] += size
        return all(size <= budget for size, budget in zip(used, self._budgets, strict=True) if size)

    def packed(self, cpu_expert_layers: int) -> Placement:
        """As many layers as fit, from the last layer and the last device backwards."""
        sizes, counts = self._layer_sizes(cpu_expert_layers), [0] * len(self._budgets)
        for device, budget in reversed(list(enumerate(self._budgets))):
            while sizes and sizes[-1] <= budget:
                budget -= sizes.pop()
                counts[device] += 1
        return replace(
            self._given,
            gpu_layers=sum(counts),
            shares=tuple(counts) if len(counts) > 1 else (),
            cpu_expert_layers=max(cpu_expert_layers, self._given.cpu_expert_layers),
        )
