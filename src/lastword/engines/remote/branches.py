"""A branch on a remote engine is a request of its own, which finds its parent's tokens in the engine's cache."""

from __future__ import annotations

import math
from contextlib import aclosing

from lastword.core.request import Options
from lastword.decoding.branch import Peek, RunningBranch
from lastword.decoding.distribution import Distribution
from lastword.decoding.sampler import Mask
from lastword.decoding.task import Task
from lastword.engines.remote import EngineError
from lastword.engines.remote.grammars import one_token
from lastword.engines.remote.protocols import Ask, Protocol, Sample
from lastword.engines.remote.upstream import Upstream

_GREEDY = Options(temperature=0)
_MOST_LOGPROBS = 20
"""vLLM's default limit."""
_LONGEST_ASK = 32
"""Tokens. The engine writes on until it notices that the branch has ended, so it is not asked for many more."""


async def run_branch(
    branch: RunningBranch, before: list[int], task: Task, salt: str | None, upstream: Upstream, protocol: Protocol
) -> None:
    """`before` are the parent's cells that the branch keeps. Under a mask, each token takes a request."""
    vocabulary, peeks = task.plan.vocabulary, isinstance(branch.goal, Peek)
    while not branch.outcome:
        mask, size = branch.mask(), len(branch.tokens)
        grammar, most = (None, min(branch.room, _LONGEST_ASK)) if mask is None else (one_token(mask, vocabulary), 1)
        logprobs = _MOST_LOGPROBS if peeks else 1
        ask = Ask(
            before + branch.tokens, grammar, most, task.ends, _GREEDY, {} if peeks else task.bias, logprobs, salt=salt
        )
        async with aclosing(upstream.generate(protocol, ask)) as outputs:
            async for output in outputs:
                while output.samples and not branch.outcome:
                    sample = output.samples.pop(0)
                    if sample.token >= len(vocabulary):
                        branch.end()
                    elif peeks and mask is not None:
                        branch.end(_distribution(sample, mask, len(vocabulary)))
                    else:
                        branch.write(sample.token, sample.logprob)
                if branch.outcome:
                    return
        if len(branch.tokens) == size:
            raise EngineError("the engine answered with no tokens")


def _distribution(sample: Sample, mask: Mask, num_tokens: int) -> Distribution:
    """An engine reports log-probabilities after its mask, so nothing is known of forbidden tokens."""
    logprobs = {**sample.likeliest, sample.token: sample.logprob}
    shares = {token: math.exp(logprob) for token, logprob in logprobs.items() if token < num_tokens and token in mask}
    total = sum(shares.values()) or 1.0
    return Distribution({token: share / total for token, share in shares.items()}, {}, 1.0)
