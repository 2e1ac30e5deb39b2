"""A branch runs the model beside a turn, from one of its steps, and leaves the turn as it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher

from lastword.decoding.distribution import Distribution, distribution_of, logprob_of
from lastword.decoding.sampler import BANNED, Logits, Mask
from lastword.decoding.task import Task


class Peek(NamedTuple):
    """The goal of learning how likely each next token is, among those of `mask`."""

    mask: Mask


class Write(NamedTuple):
    """The goal of having the model write on, greedily. It also stops at an end token and at the end of the context."""

    is_over: Callable[[Sequence[int]], bool]
    """It is given the branch's tokens so far, the forced ones included."""
    matcher: LLMatcher | None = None
    """The grammar after the forced tokens, which the branch uses up. None writes with no mask."""


class Branch(NamedTuple):
    at: int
    """How many of the turn's steps it keeps."""
    force: tuple[int, ...]
    """The tokens that it starts with."""
    goal: Peek | Write


class Outcome(NamedTuple):
    tokens: tuple[int, ...]
    """Forced, and then written."""
    logprobs: tuple[float, ...] = ()
    """Of the tokens that were written."""
    distribution: Distribution | None = None
    """For `Peek`."""


class RunningBranch:
    """An engine shows the model the parent's first `start` cells and then `tokens`, until there is an `outcome`."""

    def __init__(self, branch: Branch, task: Task) -> None:
        self.start = len(task.prompt) + branch.at
        self.tokens = list(branch.force)
        self.goal = branch.goal
        self.outcome: Outcome | None = None
        self._task = task
        self._logprobs: list[float] = []

    @property
    def room(self) -> int:
        """How many more tokens the context has room for."""
        return self._task.context_size - self.start - len(self.tokens)

    def mask(self) -> Mask | None:
        if isinstance(self.goal, Peek):
            return self.goal.mask
        return Mask(self.goal.matcher.compute_bitmask()) if self.goal.matcher else None

    def advance(self, logits: Logits) -> None:
        """For an engine that gives logits. They may be changed in place."""
        if isinstance(self.goal, Peek):
            self.end(distribution_of(logits, self.goal.mask))
            return
        mask, bias = self.mask(), self._task.bias
        logits[list(bias)] += np.clip(np.fromiter(bias.values(), np.float32), BANNED, -BANNED)
        token = int(logits.argmax()) if mask is None else mask.best(logits)
        self.write(token, logprob_of(logits, token))

    def write(self, token: int, logprob: float) -> None:
        assert isinstance(self.goal, Write)
        is_over, matcher = self.goal
        self.tokens.append(token)
        self._logprobs.append(logprob)
        if (
            token in self._task.ends
            or self.room <= 0
            or is_over(self.tokens)
            or (matcher and (not matcher.consume_token(token) or matcher.is_stopped()))
        ):
            self.end()

    def end(self, distribution: Distribution | None = None) -> None:
        self.outcome = Outcome(tuple(self.tokens), tuple(self._logprobs), distribution)
