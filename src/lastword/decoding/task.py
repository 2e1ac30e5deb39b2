"""A request, prepared for decoding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lastword.constraints.plan import Plan
from lastword.core.cells import Span
from lastword.core.request import Options, Request
from lastword.decoding.budget import Budget
from lastword.decoding.sampler import ChainMaker


@dataclass(frozen=True, eq=False)
class Task:
    """What all choices of a request share."""

    request: Request
    options: Options
    plan: Plan
    prompt: list[int]
    """Cells: tokens, and those of `spans`."""
    continued: list[int]
    """The tokens of the answer's start, if the client gave one."""
    limit: int
    """How many tokens may be generated."""
    context_size: int
    ends: frozenset[int]
    stops: tuple[str, ...]
    bias: Mapping[int, float]
    budget: Budget | None
    gives_logits: bool
    """Of the engine. One that samples for itself is not given the tokens that the grammar forces."""
    greedy_json: bool
    notes: tuple[str, ...]
    settles: bool = False
    """Whether the reasoning is probed, and closed once the answer has settled."""
    has_cheap_branches: bool = False
    """Of the engine."""
    spans: tuple[Span, ...] = ()
    chains: ChainMaker | None = None
    """Set if the options need the engine's samplers."""
    adapter_scales: tuple[float, ...] = ()
    may_draft: bool = True

    @property
    def prompt_size(self) -> int:
        return len(self.prompt) + len(self.continued)

    @property
    def cache_owner(self) -> bytes | None:
        """Whose cached work the request may use and add to. None under `cache_prompt: false`."""
        return self.request.owner if self.options.cache_prompt else None
