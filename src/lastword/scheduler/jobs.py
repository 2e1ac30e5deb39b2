"""What an engine is given to run, and how busy it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lastword.core.events import Event
from lastword.decoding.protocol import Decoding
from lastword.decoding.task import Task


@dataclass(eq=False)
class Job:
    decoder: Decoding
    deliver: Callable[[list[Event]], None]
    """Called on the engine's thread, so it must not block. Unless the request streams, it is called once."""
    cancelled: bool = False

    @property
    def task(self) -> Task:
        return self.decoder.transcript.task


class Load(NamedTuple):
    running: int
    waiting: int
    slots: int | None = None
    """How many can run at once, if the engine knows."""
    jobs: Mapping[int, Job] = {}
    """Those that run, by their slots."""
    passes: int = 0
    """Of the model, since the start."""
