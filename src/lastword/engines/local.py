"""An engine in this process: the scheduler on a back end, with the drafters that the settings ask for."""

from __future__ import annotations

from contextlib import ExitStack

from lastword.drafting.draft_model import DraftModel
from lastword.drafting.drafts import Drafter
from lastword.drafting.lookup import LookupDrafter
from lastword.drafting.recall import RecallDrafter
from lastword.engines import ModelFacts
from lastword.memory.backend import Backend
from lastword.scheduler.scheduler import Scheduler
from lastword.scheduler.settings import Settings


def draft_model(backend: Backend, num_shared_tokens: int, settings: Settings) -> DraftModel:
    return DraftModel(backend, num_shared_tokens, settings.slots, settings.checkpoint_bytes)


class LocalEngine(Scheduler):
    gives_logits = True

    def __init__(
        self, facts: ModelFacts, backend: Backend, network: Drafter | None, settings: Settings, resources: ExitStack
    ) -> None:
        """`network` is a draft head or a draft model. The engine takes over `resources` and closes them."""
        drafters: list[Drafter] = [LookupDrafter(facts.vocabulary), RecallDrafter()] if settings.lookup_drafts else []
        super().__init__(backend, [*drafters, network] if network else drafters, settings)
        self.facts, self.has_cheap_branches = facts, backend.abilities.scratch_sequences > 0
        self.settings, self.abilities = settings, backend.abilities
        self._resources = resources.pop_all()

    def lend_backend(self) -> Backend:
        """With all slots emptied. No job may be under way, or be submitted until the caller has cleared its cells."""
        for slot in self._slots.all:
            self._slots.clear(slot)
        return self._backend

    def close(self) -> None:
        super().close()
        self._resources.close()
