"""Settle where a model goes before it is loaded, and tell the operator what they would not expect."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from lastword.core.errors import SetupError
from lastword.engines.fitting import Choice, fit
from lastword.engines.llama import devices
from lastword.engines.llama.needs import Needs
from lastword.engines.llama.usage import HOST
from lastword.engines.processor import default_threads, has_avx2
from lastword.scheduler.settings import AUTOMATIC, Fit, Placement, Settings

if TYPE_CHECKING:
    from lastword.engines.llama.projector import LlamaProjector

_LOG = logging.getLogger(__name__)
_NOTABLE_FEATURES = ("AVX2", "AVX512", "AMX_INT8", "NEON", "DOTPROD", "MATMUL_INT8", "SVE")


def settled(path: Path, settings: Settings) -> Settings:
    devices.start(settings.rpc_servers, settings.numa)
    placement = settings.placement
    if not devices.gpus() and placement.devices is None and placement.gpu_layers not in (0, AUTOMATIC):
        _LOG.warning("-ngl has no effect: libllama finds no GPU. `scripts/install.sh cuda` and its kin add one")
    if has_avx2() and "AVX2" not in devices.cpu_features():
        _LOG.warning(
            "this processor has AVX2 and libllama does not use it, so layers on the CPU run at about half their speed; "
            "`scripts/install.sh --compile` builds it for this machine"
        )
    gpus = devices.chosen(placement) if placement.gpu_layers else []
    projector = None
    if settings.projection.path:
        with suppress(SetupError):  # The engine reports it, when it opens the projector.
            projector = projector_class()
    if projector:
        settings = projector.with_token_limits(settings)
    if not settings.fit.is_on or (not gpus and settings.context_size is not None):
        return settings
    return _fitted(path, settings, gpus, projector.needs(settings) if projector else Counter())


def footprint(path: Path, settings: Settings) -> dict[str, tuple[int, int, int]]:
    """For each GPU, the bytes that the model needs with its smallest context, those that are free, and all."""
    devices.start(settings.rpc_servers, settings.numa)
    if not devices.gpus():
        return {}
    with closing(Needs(path)) as needs:
        size = settings.least_pool_size(needs.shape(settings).context_size)
        used = needs.measure(replace(settings, context_size=size))
    if settings.projection.path:
        used += projector_class().needs(projector_class().with_token_limits(settings))
    return {device.name: (used[device.name], *device.memory()) for device in devices.gpus()}


def projector_class() -> type[LlamaProjector]:
    try:
        from lastword.engines.llama.projector import LlamaProjector
    except (OSError, RuntimeError, AttributeError):
        raise SetupError("images need libmtmd, which this libllama lacks; run `sh scripts/install.sh`") from None
    return LlamaProjector


def _fitted(path: Path, settings: Settings, gpus: list[devices.Device], for_images: Counter[str]) -> Settings:
    free = {device.name: device.memory()[0] for device in devices.gpus()} | {HOST: psutil.virtual_memory().available}
    names = [device.name for device in gpus] or [HOST]
    budgets = [free[name] - for_images[name] - _margin(settings.fit, index) for index, name in enumerate(names)]
    is_pooled = bool(gpus) and settings.placement.split_mode in ("row", "tensor")  # Each layer is on all devices.
    draft = replace(settings.draft, placement=_with_shares(settings.draft.placement, free))

    def applied(size: int | None, placement: Placement) -> Settings:
        return replace(settings, context_size=size, placement=_with_shares(placement, free), draft=draft)

    def measure(choice: Choice) -> list[int]:
        used = needs.measure(applied(*choice))
        _LOG.debug("--fit measured %s: %s bytes", _flags(choice, None, settings.placement), dict(used))
        if is_pooled:
            return [used.total() - sum(used[name] for name in free if name not in names)]
        return [used[name] for name in names]

    with closing(Needs(path)) as needs:
        shape = needs.shape(applied(settings.context_size, settings.placement))
        choice, fits = fit(shape, measure, [sum(budgets)] if is_pooled else budgets, settings, on_gpus=bool(gpus))
    if flags := _flags(choice, shape.context_size, settings.placement):
        _LOG.warning("to fit the free memory, --fit chose %s", flags)
    if not fits:
        _LOG.warning("the model may not fit the free memory, and --fit has nothing more that it may change")
    return applied(*choice)


def _with_shares(placement: Placement, free: dict[str, int]) -> Placement:
    """libllama would split by the memory that is free as it loads, which is not what was free for the measurement."""
    if placement.shares or placement.split_mode != "layer":
        return placement
    return replace(placement, shares=tuple(free[device.name] for device in devices.chosen(placement)))


def _margin(fit: Fit, index: int) -> int:
    """A list of margins that is too short leaves the default to the other devices."""
    margins = fit.margins_mib * (index + 1) if len(fit.margins_mib) == 1 else fit.margins_mib + Fit.margins_mib * index
    return margins[index] << 20


def _flags(choice: Choice, usual_size: int | None, given: Placement) -> str:
    """Those that would make the same choice."""
    chosen, flags = choice.placement, []
    if choice.context_size != usual_size:
        flags.append(f"-c {choice.context_size}")
    if chosen.gpu_layers != given.gpu_layers:
        flags.append(f"-ngl {chosen.gpu_layers}")
    if chosen.shares != given.shares:
        flags.append(f"-ts {','.join(f'{share:g}' for share in chosen.shares)}")
    if chosen.cpu_expert_layers != given.cpu_expert_layers:
        flags.append(f"-ncmoe {chosen.cpu_expert_layers}")
    return " ".join(flags)


def back_end(gpus: list[devices.Device], settings: Settings) -> str:
    features = [name for name in devices.cpu_features() if name in _NOTABLE_FEATURES]
    processor = f"CPU ({', '.join([*features, f'{settings.threads or default_threads()} threads'])})"
    return ", ".join([*(f"{device.name} ({device.description})" for device in gpus), processor])
