"""Keep a model and its context within the memory that the GPU may hold on to."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import mlx.core as mx
import psutil

from lastword.core.errors import SetupError
from lastword.engines.mlx.memory import REACH, Attention, Layer, bytes_of
from lastword.scheduler.settings import Settings

_LOG = logging.getLogger(__name__)
_SPARE_ROOM = 1.25
"""A cache grows by a quarter at a time."""
_STATE_COPIES = 3
"""The state, the one before it, and the one that a pass is writing."""


class Needs(NamedTuple):
    """In bytes."""

    weights: int
    for_a_token: int
    for_a_slot: int


def needs_of(weights: int, memory: Sequence[Layer]) -> Needs:
    """`memory` holds one token."""
    token = slot = 0
    for layer in memory:
        size = bytes_of([layer.copy(1)])
        if not isinstance(layer, Attention):
            slot += _STATE_COPIES * size
        elif layer.keeps_all:
            token += size
        else:
            slot += size * ((layer.window or 0) + REACH)
    return Needs(weights, round(token * _SPARE_ROOM), round(slot * _SPARE_ROOM))


def wired_limit() -> int | None:
    """On a Mac, most of its memory. Weights beyond that would be paged out and in again in every pass."""
    limit = mx.device_info().get("max_recommended_working_set_size")
    return None if limit is None else int(limit)


def footprint(needs: Needs, trained_length: int, settings: Settings) -> dict[str, tuple[int, int, int]]:
    """As for libllama, and under its name for the GPU, since models of both kinds share that memory."""
    if (limit := wired_limit()) is None:
        return {}
    size = settings.least_pool_size(settings.pool_size(trained_length))
    return {"MTL0": (needs.weights + settings.slots * needs.for_a_slot + size * needs.for_a_token, limit, limit)}


def fitted(name: str, parts: Sequence[Needs], trained_length: int, settings: Settings) -> Settings:
    """With the slots and the context that fit. `parts` are the model and its draft."""
    wanted, limit = settings.pool_size(trained_length), wired_limit()
    if limit is not None:
        mx.set_wired_limit(limit)
    if not settings.fit.is_on:
        return replace(settings, context_size=wanted)
    weights, for_a_token, for_a_slot = map(sum, zip(*parts, strict=True))
    memory = psutil.virtual_memory().total if limit is None else limit
    fixed = weights + (settings.fit.margins_mib[0] << 20)

    def context_beside(slots: int) -> int:
        room = (memory - fixed - slots * for_a_slot) // max(for_a_token, 1)
        return min(room, replace(settings, slots=slots).pool_size(trained_length))

    fewest = 1 if settings.fit.may_lower_slots else settings.slots
    least = replace(settings, slots=fewest).pool_size(trained_length)
    least = least if settings.context_size is not None else min(least, settings.fit.least_context)
    if context_beside(fewest) < least:
        needed = fixed + fewest * for_a_slot + least * for_a_token
        remedies = ["take a smaller quantization"]
        remedies += ["lower -c" + " or -np" * (fewest > 1)] * (weights < memory)
        remedies += ["raise the limit with `sudo sysctl iogpu.wired_limit_mb=N`"] * (limit is not None)
        raise SetupError(
            f"{name} does not fit: with {least} tokens of context it needs {_gib(needed)}, of which {_gib(weights)} "
            f"are weights, and MLX may use {_gib(memory)}; {', or '.join(remedies)}"
        )
    # A request can wait for a slot, but not for a longer context. So more slots may cost at most half of the context.
    enough = max(least, context_beside(fewest) // 2)
    slots = max(count for count in range(fewest, settings.slots + 1) if context_beside(count) >= enough)
    size = context_beside(slots)
    if slots < settings.slots:
        _LOG.warning("--fit: -np is %d and not %d, to stay within %s", slots, settings.slots, _gib(memory))
    if size < wanted:
        _LOG.warning("--fit: the context is %d tokens and not %d, to stay within %s", size, wanted, _gib(memory))
    return replace(settings, context_size=size, slots=slots)


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"
