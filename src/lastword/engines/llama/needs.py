"""How much memory a model and its draft would take, found by setting them up in libllama with nothing allocated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import llama_cpp

from lastword.core.errors import SetupError
from lastword.engines.fitting import Shape
from lastword.engines.llama import devices, log, parameters, usage
from lastword.engines.llama.model import ModelHandle
from lastword.scheduler.settings import Placement, Settings


class Needs:
    """Each method takes the same settings, but for the context size and the placement."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._model, self._draft = _Weightless(), _Weightless()

    def shape(self, settings: Settings) -> Shape:
        model = self._model.loaded(self._path, settings)
        num_blocks = llama_cpp.llama_model_n_layer(model.handle)
        num_layers = num_blocks + llama_cpp.llama_model_n_layer_nextn(model.handle) + 1
        has_experts = model.metadata("{}.expert_count") not in ("", "0")
        return Shape(settings.pool_size(model.trained_length()), num_layers, num_blocks if has_experts else 0)

    def measure(self, settings: Settings) -> Counter[str]:
        """In bytes, by `usage.place`."""
        model = self._model.loaded(self._path, settings)
        size = settings.pool_size(model.trained_length())
        with log.overheard(), _context(model, parameters.for_generating(model.handle, settings, size)) as target:
            used = usage.of_context(target, len(devices.chosen(settings.placement)))
            its_settings = settings.for_draft(size)
            if head := settings.head:
                draft = model if head.path == self._path else self._draft.loaded(head.path, its_settings)
                params = parameters.for_head(settings, size, target)
            elif settings.draft_model:
                draft = self._draft.loaded(settings.draft_model, its_settings)
                params = parameters.for_generating(draft.handle, its_settings, size)
            else:
                return used
            with _context(draft, params) as context:
                placement = (settings if draft is model else its_settings).placement
                return used + usage.of_context(context, len(devices.chosen(placement)), with_weights=draft is not model)

    def close(self) -> None:
        self._model.close()
        self._draft.close()


class _Weightless:
    """Keeps one file's model while its placement stays the same, since reading the vocabulary is the slow part."""

    def __init__(self) -> None:
        self._model: ModelHandle | None = None
        self._placement: Placement | None = None

    def loaded(self, path: Path, settings: Settings) -> ModelHandle:
        placement = replace(settings.placement, load_mode="none", checks_tensors=False)
        if not self._model or placement != self._placement:
            self.close()
            with log.overheard():
                self._model = ModelHandle(path, replace(settings, placement=placement), no_alloc=True)
            self._placement = placement
        return self._model

    def close(self) -> None:
        if self._model:
            self._model.close()
            self._model = None


@contextmanager
def _context(model: ModelHandle, params: Any) -> Iterator[Any]:
    if not (context := llama_cpp.llama_init_from_model(model.handle, params)):
        raise SetupError(f"a context of {params.n_ctx} tokens cannot be made (see -c): {log.take_error()}")
    try:
        yield context
    finally:
        llama_cpp.llama_free(context)
