"""What a server does as a router's child."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lastword.cli.flags.reading import Given
from lastword.core.errors import SetupError
from lastword.scheduler.settings import Settings

if TYPE_CHECKING:
    from lastword.service import Service


def attach() -> str:
    """Returns the router's secret. From now on this process ends with its input, which only the router holds open."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as given:
        secret = given.readline().decode().strip()
    if not secret:
        raise SetupError("the router has sent no secret")
    threading.Thread(target=_end_with_input, name="lastword-router", daemon=True).start()
    return secret


def _end_with_input() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    with suppress(OSError, AttributeError):  # Its own helpers, such as an import's quantizer, are in its group.
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def measure(given: Given) -> int:
    """Tell the least memory that the model needs, and load nothing."""
    from lastword.cli.loading import local_settings, source_of
    from lastword.cli.remote import remote_settings

    source = replace(source_of(given), offline=True)
    if remote_settings(given, source):
        print("memory: {}")
        return 0
    path, settings = source.location, local_settings(given, source)
    if not path.is_dir():
        from lastword.engines.llama.head_files import with_head

        settings = with_head(path, settings)
    _tell_memory(path, settings)
    return 0


def report(service: Service) -> None:
    """Tell the memory that the model takes as --fit has placed it."""
    from lastword.engines.local import LocalEngine

    if isinstance(service.engine, LocalEngine):
        _tell_memory(Path(service.engine.facts.path), service.engine.settings)


def _tell_memory(path: Path, settings: Settings) -> None:
    if path.is_dir():
        from lastword.engines.mlx import fitting
        from lastword.engines.mlx.network import Network

        network = Network(path, path.name, settings.full_windows)
        needs = fitting.needs_of(network.num_bytes, network.trial_memory)
        footprint = fitting.footprint(needs, network.trained_length, settings)
    else:
        from lastword.engines.llama import placing

        footprint = placing.footprint(path, settings)
    print(f"memory: {json.dumps(footprint)}", flush=True)
