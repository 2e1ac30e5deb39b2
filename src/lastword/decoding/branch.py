"""A branch runs the model beside a turn, from one of its steps, and leaves the turn as it is."""

from __future__ import annotations

import math
import sys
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
    draft: tuple[int, ...] = ()
    """A guess at what it will write. As far as that is right, it takes one pass."""
    least_logprob: float = -math.inf
    """It also stops when all that it has written is less likely than this."""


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
    distributions: tuple[Distribution, ...] = ()
    """One for `Peek`, and one for each token that was written under a mask."""


class RunningBranch:
    """An engine shows the model the parent's first `start` cells and then `tokens`, until there is an `outcome`."""

    def __init__(self, branch: Branch, task: Task) -> None:
        self.start = len(task.prompt) + branch.at
        self.tokens = list(branch.force)
        self.goal = branch.goal
        self.outcome: Outcome | None = None
        self._task = task
        self._logprobs: list[float] = []
        self._distributions: list[Distribution] = []
        self._draft = branch.goal.draft if isinstance(branch.goal, Write) else ()

    @property
    def room(self) -> int:
        """How many more tokens the context has room for."""
        return self._task.context_size - self.start - len(self.tokens)

    @property
    def draft(self) -> list[int]:
        """The tokens that are likely to follow `tokens`."""
        return list(self._draft[: max(self.room - 1, 0)])

    def mask(self) -> Mask | None:
        if isinstance(self.goal, Peek):
            return self.goal.mask
        return Mask(self.goal.matcher.compute_bitmask()) if self.goal.matcher else None

    def verify(self, rows: Sequence[Logits]) -> None:
        """For an engine that gives logits: those after `tokens`, and after each token of the draft that was fed."""
        for row in rows:
            guess = self._draft[:1]
            self.advance(row)
            if self.outcome or (self.tokens[-1],) != guess:
                return

    def advance(self, logits: Logits) -> None:
        """The logits may be changed in place."""
        if isinstance(self.goal, Peek):
            self.end(distribution_of(logits, self.goal.mask))
            return
        mask, bias = self.mask(), self._task.bias
        if bias:
            logits[list(bias)] += np.clip(np.fromiter(bias.values(), np.float32), BANNED, -BANNED)
        if mask is None:
            self.write(token := int(logits.argmax()), logprob_of(logits, token))
        else:
            distribution = distribution_of(logits, mask)
            token, share = next(iter(distribution.allowed.items()))
            self.write(token, math.log(max(share * distribution.allowed_share, sys.float_info.min)), distribution)

    def write(self, token: int, logprob: float, distribution: Distribution | None = None) -> None:
        assert isinstance(self.goal, Write)
        is_over, matcher = self.goal.is_over, self.goal.matcher
        self.tokens.append(token)
        self._logprobs.append(logprob)
        self._distributions += filter(None, [distribution])
        self._draft = self._draft[1:] if self._draft[:1] == (token,) else ()
        if (
            token in self._task.ends
            or self.room <= 0
            or sum(self._logprobs) < self.goal.least_logprob
            or is_over(self.tokens)
            or (matcher and (not matcher.consume_token(token) or matcher.is_stopped()))
        ):
            self.end()

    def end(self, *last: Distribution) -> None:
        self.outcome = Outcome(tuple(self.tokens), tuple(self._logprobs), (*self._distributions, *last))
