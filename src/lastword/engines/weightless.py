"""An engine that knows a model and cannot run it. It lets a service prepare requests without loading weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lastword.core.errors import UnavailableError
from lastword.engines import ModelFacts
from lastword.scheduler.jobs import Job, Load


@dataclass(frozen=True)
class Weightless:
    context_size: int | None = None
    """As in `Settings`."""


@dataclass
class WeightlessEngine:
    facts: ModelFacts
    context_size: int
    free: Callable[[], None] | None = None
    gives_logits: bool = True
    has_cheap_branches: bool = False
    failure: str | None = "the model was opened without its weights"

    def submit(self, jobs: Sequence[Job]) -> None:
        raise UnavailableError(self.failure)

    def load(self) -> Load:
        return Load(running=0, waiting=0)

    def close(self) -> None:
        if self.free:
            self.free()
