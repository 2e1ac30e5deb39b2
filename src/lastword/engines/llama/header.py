"""What a GGUF file says of its model, read without the weights."""

from __future__ import annotations

from pathlib import Path

from lastword.engines.llama import log
from lastword.engines.llama.model import LoadedModel
from lastword.engines.weightless import Weightless, WeightlessEngine
from lastword.scheduler.settings import Settings


@log.loading()
def open_header(path: Path, weightless: Weightless) -> WeightlessEngine:
    """Its context is what one request would get from a server with the same `-c`."""
    settings = Settings(context_size=weightless.context_size)
    header = LoadedModel(path, settings, weights=False)
    longest = header.longest_sequence(settings.pool_size(header.trained_length()))
    return WeightlessEngine(header.facts, longest, header.close)
