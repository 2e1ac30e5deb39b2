"""Settle where a model goes before it is loaded, and tell the operator what they would not expect."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import psutil

from lastword.engines.fitting import Fitted, Needs, Room, fit_to_gpus, fit_to_host
from lastword.engines.llama import devices
from lastword.engines.llama.needs import measure, measure_head
from lastword.engines.processor import default_threads, has_avx2
from lastword.scheduler.settings import AUTOMATIC, Fit, Settings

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
    if not settings.fit.is_on or (not gpus and settings.context_size is not None):
        return settings
    needs, draft = measure(path, settings), None
    if settings.draft_model and (not gpus or _draft_uses(gpus, settings)):
        draft = measure(settings.draft_model, settings.for_draft(needs.context_size))
    elif settings.head and (not gpus or settings.head.path == path or _draft_uses(gpus, settings)):
        draft = measure_head(path, settings, needs.context_size)
    if gpus:
        rooms = [_room(device, index, settings.fit) for index, device in enumerate(gpus)]
        if (projector := settings.projection.path) and settings.projection.offloads and projector.is_file():
            names = [device.name for device in gpus]
            at = names.index(settings.projection.device) if settings.projection.device in names else 0
            rooms[at] = rooms[at]._replace(margin=rooms[at].margin + projector.stat().st_size)
        fitted = fit_to_gpus(needs, draft, rooms, settings)
    else:
        room = Room((), psutil.virtual_memory().available, settings.fit.margins_mib[0] << 20)
        fitted = fit_to_host(needs, draft, room, settings)
    _report(fitted, needs, settings)
    return replace(settings, context_size=fitted.context_size, placement=fitted.placement)


def _draft_uses(gpus: list[devices.Device], settings: Settings) -> bool:
    placement = settings.draft.placement
    return bool(placement.gpu_layers) and not set(gpus).isdisjoint(devices.chosen(placement))


def _room(device: devices.Device, index: int, fit: Fit) -> Room:
    """A list of margins that is too short leaves the default to the other devices."""
    margins = fit.margins_mib * (index + 1) if len(fit.margins_mib) == 1 else fit.margins_mib + Fit.margins_mib * index
    return Room((device.name, device.buffer_name), device.memory()[0], margins[index] << 20)


def _report(fitted: Fitted, needs: Needs, settings: Settings) -> None:
    """As the flags that would make the same choice."""
    given, chosen, flags = settings.placement, fitted.placement, []
    if fitted.context_size != needs.context_size:
        flags.append(f"-c {fitted.context_size}")
    if chosen.gpu_layers != given.gpu_layers:
        flags.append(f"-ngl {chosen.gpu_layers}")
    if chosen.shares != given.shares:
        flags.append(f"-ts {','.join(f'{share:g}' for share in chosen.shares)}")
    if chosen.cpu_expert_layers != given.cpu_expert_layers:
        flags.append(f"-ncmoe {chosen.cpu_expert_layers}")
    if flags:
        _LOG.warning("to fit the free memory, --fit chose %s", " ".join(flags))
    if not fitted.fits:
        _LOG.warning("the model may not fit the free memory, and --fit has nothing more that it may change")


def back_end(gpus: list[devices.Device], settings: Settings) -> str:
    features = [name for name in devices.cpu_features() if name in _NOTABLE_FEATURES]
    processor = f"CPU ({', '.join([*features, f'{settings.threads or default_threads()} threads'])})"
    return ", ".join([*(f"{device.name} ({device.description})" for device in gpus), processor])
