"""The scheduler on MLX."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import mlx.core as mx

from lastword.core.errors import SetupError
from lastword.drafting.draft_model import shared_tokens
from lastword.drafting.drafts import Drafter
from lastword.engines.embedding import Embedder
from lastword.engines.local import LocalEngine, draft_model
from lastword.engines.mlx import fitting
from lastword.engines.mlx.backend import MlxBackend
from lastword.engines.mlx.encoder import MlxEncoder
from lastword.engines.mlx.heads.files import open_head
from lastword.engines.mlx.network import Network
from lastword.engines.mlx.projector import MlxProjector
from lastword.engines.repository import read_folder, read_frame
from lastword.engines.vision import CachedVision
from lastword.models.mlx_folder import read_identity
from lastword.scheduler.settings import Settings

_LOG = logging.getLogger(__name__)


def _open_projector(folder: Path, network: Network, settings: Settings) -> tuple[MlxProjector | None, str]:
    """Or else why there is none."""
    identity = read_identity(folder)
    if not identity.vision_config:
        return None, "the model takes no images"
    if not settings.projection.is_sought:
        return None, "the server was started with --no-mmproj"
    try:
        return MlxProjector(folder, identity.model_type, network, settings.projection), ""
    except SetupError as error:
        _LOG.warning("only text is served: %s", error)
        return None, str(error)


class MlxEngine(LocalEngine):
    def __init__(self, folder: Path, settings: Settings, name: str | None = None) -> None:
        name = name or folder.resolve().name
        if settings.projection.path:
            raise SetupError(f"{settings.projection.path}: a model for MLX has its projector in its own folder")
        network = Network(folder, name, settings.full_windows)
        facts = read_folder(folder, name, network.num_logits)
        head, small, num_shared = open_head(folder, network, settings), None, 0
        if head:
            settings = replace(settings, head=head.file if settings.draft_limit else None, draft_model=None)
            head = head if settings.head else None
        elif settings.draft_model:
            small = Network(settings.draft_model, str(settings.draft_model), settings.full_windows)
            its_vocabulary = read_folder(settings.draft_model, small.name, small.num_logits).vocabulary
            num_shared = shared_tokens(its_vocabulary, facts.vocabulary, small.name)
        parts = [part for part in (network, head, small) if part]
        needs = [fitting.needs_of(part.num_bytes, part.trial_memory) for part in parts]
        projector, why_blind = _open_projector(folder, network, settings)
        needs += [fitting.needs_of(projector.num_bytes, [])] if projector else []
        settings = fitting.fitted(name, needs, network.trained_length, settings)
        for part in [*parts, projector] if projector else parts:
            part.load()

        with ExitStack() as stack:
            stack.callback(mx.clear_cache)
            backend = stack.enter_context(closing(MlxBackend(network, settings)))
            drafter: Drafter | None = None
            if head:
                backend.keep_hidden_rows(head.file.layers)
                drafter = stack.enter_context(closing(head)).drafter(settings)
            elif small:
                own = MlxBackend(small, settings.for_draft(backend.abilities.pool_size))
                drafter = draft_model(stack.enter_context(closing(own)), num_shared, settings)
            embedder = None
            if settings.embedding.is_on:
                frame = read_frame(folder, facts.vocabulary)
                encoder = MlxEncoder(network, frame, backend.abilities.longest_sequence, settings)
                embedder = stack.enter_context(closing(Embedder(encoder, settings.embedding.norm)))
            device = mx.device_info().get("device_name") if mx.default_device() == mx.gpu else "the CPU"
            vision = None
            if projector:
                vision = stack.enter_context(closing(CachedVision(projector, backend.abilities, settings)))
            facts = facts._replace(
                path=str(folder), embedder=embedder, back_end=f"MLX on {device}", vision=vision, why_blind=why_blind
            )
            super().__init__(facts, backend, drafter, settings, stack)
