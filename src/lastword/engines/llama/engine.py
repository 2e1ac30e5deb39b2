"""The engines on libllama: the scheduler, and one for models that only make embeddings."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from lastword.core.errors import NotSupportedError, SetupError
from lastword.core.images import Vision
from lastword.drafting.draft_model import shared_tokens
from lastword.drafting.drafts import Drafter
from lastword.engines import Engine
from lastword.engines.embedding import Embedder
from lastword.engines.llama import contents, log, placing
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.encoder import LlamaEncoder
from lastword.engines.llama.head import open_head
from lastword.engines.llama.head_files import with_head
from lastword.engines.llama.model import LoadedModel
from lastword.engines.llama.samplers import Chains
from lastword.engines.local import LocalEngine, draft_model
from lastword.engines.vision import CachedVision
from lastword.memory.backend import Abilities
from lastword.scheduler.jobs import Job, Load
from lastword.scheduler.settings import Fit, Settings

_LOG = logging.getLogger(__name__)


@log.loading()
def open_engine(path: Path, settings: Settings) -> Engine:
    """A model that was made for embeddings is spared the KV cache that generating would need."""
    is_causal, pooling = contents.values(path, ["{}.attention.causal", "{}.pooling_type"])
    if is_causal is False or (settings.embedding.is_on and pooling is not None):
        return EmbeddingEngine(path, settings)
    return LlamaEngine(path, settings)


def _embedder(stack: ExitStack, model: LoadedModel, settings: Settings) -> Embedder:
    encoder = stack.enter_context(closing(LlamaEncoder(model, settings)))
    return stack.enter_context(closing(Embedder(encoder, settings.embedding.norm)))


def _vision(stack: ExitStack, model: LoadedModel, abilities: Abilities, settings: Settings) -> Vision | None:
    if not settings.projection.path:
        return None
    try:
        projector = stack.enter_context(closing(placing.projector_class()(model, settings)))
    except SetupError as error:
        if not settings.projection.was_found:
            raise
        _LOG.warning("only text is served: %s", error)
        return None
    return stack.enter_context(closing(CachedVision(projector, abilities, settings)))


class LlamaEngine(LocalEngine):
    def __init__(self, path: Path, settings: Settings) -> None:
        settings = placing.settled(path, with_head(path, settings))
        with ExitStack() as stack:
            model = stack.enter_context(closing(LoadedModel(path, settings)))
            backend = stack.enter_context(closing(LlamaBackend(model, settings)))
            drafter: Drafter | None = None
            if settings.head:
                drafter = open_head(stack, model, backend, settings)
            elif settings.draft_model:
                its_settings = settings.for_draft(backend.abilities.pool_size)
                small = stack.enter_context(closing(LoadedModel(settings.draft_model, its_settings)))
                size = shared_tokens(small.facts.vocabulary, model.facts.vocabulary, str(settings.draft_model))
                own = stack.enter_context(closing(LlamaBackend(small, its_settings, backend.threads)))
                drafter = draft_model(own, size, settings)
            facts = model.facts._replace(
                vision=_vision(stack, model, backend.abilities, settings),
                why_blind="the model has no projector for images; name one with --mmproj",
                adapters=[
                    each._replace(scale=0.0) if settings.adapters_start_off else each for each in settings.adapters
                ],
                chains=Chains(model, backend.abilities.longest_sequence),
                embedder=_embedder(stack, model, settings) if settings.embedding.is_on else None,
                back_end=placing.back_end(model.devices, settings),
            )
            super().__init__(facts, backend, drafter, settings, stack)


class EmbeddingEngine:
    gives_logits = has_cheap_branches = False
    failure: str | None = None

    def __init__(self, path: Path, settings: Settings) -> None:
        settings = placing.settled(path, replace(settings, fit=Fit(is_on=False)))
        with ExitStack() as stack:
            model = stack.enter_context(closing(LoadedModel(path, settings)))
            self._embedder = embedder = _embedder(stack, model, settings)
            self.context_size = embedder.encoder.longest_input
            back_end = placing.back_end(model.devices, settings)
            self.facts = model.facts._replace(embedder=embedder, generates=False, back_end=back_end)
            self._resources = stack.pop_all()

    def submit(self, jobs: Sequence[Job]) -> None:
        raise NotSupportedError(f"{self.facts.name} generates no text")

    def load(self) -> Load:
        return Load(running=0, waiting=self._embedder.num_waiting)

    def close(self) -> None:
        self._resources.close()
