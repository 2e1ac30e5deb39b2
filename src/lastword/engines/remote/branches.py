"""A branch on a remote engine is a request of its own, which finds its parent's tokens in the engine's cache."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import aclosing

from lastword.core.request import Options
from lastword.decoding.branch import Peek, RunningBranch
from lastword.decoding.distribution import Distribution
from lastword.decoding.sampler import Mask
from lastword.decoding.task import Task
from lastword.engines.remote import EngineError
from lastword.engines.remote.grammars import one_token
from lastword.engines.remote.protocols import Ask, Chunk, Protocol, Sample
from lastword.engines.remote.upstream import Upstream

_GREEDY = Options(temperature=0)
_MOST_LOGPROBS = 20
"""vLLM's default limit."""
_LONGEST_ASK = 32
"""Tokens. The engine writes on until it notices that the branch has ended, so it is not asked for many more."""


async def run_branch(
    branch: RunningBranch, before: list[int], task: Task, salt: str | None, upstream: Upstream, protocol: Protocol
) -> None:
    """`before` are the parent's cells that the branch keeps. A mask is sent only for a token that needs it."""
    vocabulary, goal = task.plan.vocabulary, branch.goal
    sent_mask = goal.mask if isinstance(goal, Peek) else None
    bias, logprobs = {} if isinstance(goal, Peek) else task.bias, 1 if branch.mask() is None else _MOST_LOGPROBS
    while not branch.outcome:
        grammar = None if sent_mask is None else one_token(sent_mask, vocabulary)
        most, size = 1 if grammar else min(branch.room, _LONGEST_ASK), len(branch.tokens)
        ask = Ask(before + branch.tokens, grammar, most, task.ends, _GREEDY, bias, logprobs, salt=salt)
        async with aclosing(upstream.generate(protocol, ask)) as outputs:
            sent_mask = await _follow(branch, outputs, len(vocabulary))
        if len(branch.tokens) == size and not branch.outcome and (grammar or sent_mask is None):
            raise EngineError("the engine answered with no token that the grammar allows")


async def _follow(branch: RunningBranch, outputs: AsyncIterator[Chunk], num_tokens: int) -> Mask | None:
    """Until the branch or the request ends. If a token strays from the branch's mask, returns that mask."""
    async for output in outputs:
        while output.samples:
            sample, mask = output.samples.pop(0), branch.mask()
            if sample.token >= num_tokens:
                branch.end()
            elif mask is None:
                branch.write(sample.token, sample.logprob)
            elif isinstance(branch.goal, Peek):
                branch.end(_distribution(sample, mask, num_tokens))
            elif sample.token in mask:
                branch.write(sample.token, sample.logprob, _distribution(sample, mask, num_tokens))
            else:
                return mask
            if branch.outcome:
                return None
    return None


def _distribution(sample: Sample, mask: Mask, num_tokens: int) -> Distribution:
    """An engine reports log-probabilities after its mask, so nothing is known of forbidden tokens."""
    logprobs = {**sample.likeliest, sample.token: sample.logprob}
    shares = {token: math.exp(logprob) for token, logprob in logprobs.items() if token < num_tokens and token in mask}
    total = sum(shares.values()) or 1.0
    return Distribution({token: share / total for token, share in shares.items()}, {}, 1.0)
