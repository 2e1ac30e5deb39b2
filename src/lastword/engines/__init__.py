"""Engines run decoders. They know tokens and grammars, and nothing of chat formats or HTTP dialects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from lastword.core.images import Vision
from lastword.core.vocabulary import Vocabulary
from lastword.decoding.sampler import ChainMaker
from lastword.engines.embedding import Embedder
from lastword.scheduler.jobs import Job, Load
from lastword.scheduler.settings import Adapter


class ModelFacts(NamedTuple):
    name: str
    vocabulary: Vocabulary
    template: str | None
    sampling: Mapping[str, Any]
    """The publisher's defaults, under the names of `Options`."""
    suppressed: Sequence[int] = ()
    """Tokens that the publisher bans."""
    path: str = ""
    adapters: Sequence[Adapter] = ()
    """With the scales that they start at."""
    chains: ChainMaker | None = None
    """Samplers beyond the decoder's own, if the engine has any."""
    embedder: Embedder | None = None
    vision: Vision | None = None
    why_blind: str = "this engine takes no images; serve a GGUF file with its projector"
    generates: bool = True
    back_end: str = ""
    """What it runs on, for the operator."""


class Engine(Protocol):
    facts: ModelFacts
    context_size: int
    gives_logits: bool
    """Otherwise it chooses the tokens itself."""
    has_cheap_branches: bool
    """Whether a branch copies no memory, and runs in its parent's passes."""
    failure: str | None
    """Why it cannot serve, if it cannot."""

    def submit(self, jobs: Sequence[Job]) -> None:
        """Each job that is not cancelled ends with a `Finished` or a `Failed`."""

    def load(self) -> Load: ...

    def close(self) -> None: ...
