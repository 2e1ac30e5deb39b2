"""The probability of one value, and of the others that could have stood there.

It is that of sampling under the constraint, at a temperature of 1 and with no other sampler. Each step of the value
has its distribution, and most tokens in it decide the value: they spell another one, or only one label starts so. The
rest are forks, such as `shipping` beside `shipping_damage`, or the same value in other tokens. A fork that matters is
followed in a branch. Any other is taken to end as the path that was written does.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lastword.base.priority import give_way
from lastword.decoding.branch import Branch, Peek
from lastword.decoding.distribution import Distribution
from lastword.decoding.rule import Searching
from lastword.decoding.sampler import Mask
from lastword.decoding.searches.evidence.spelling import OTHER, Candidates
from lastword.decoding.transcript import Pick, Transcript

LEAST_LABEL_FORK = 0.001
"""A token that may still become several labels is followed from this probability on."""
LEAST_OTHER_FORK = 0.05
"""The same for another layout, or other tokens for the same text, which seldom change the result."""
_DEEPEST_OTHER_FORK = 2
"""Tokens. Further on, it would only write the same free text again, a pass for each token."""
MOST_FORKS = 16
"""For one value."""
_FORKS_AT_ONCE = 6

Shares = dict[int, float]


@dataclass(eq=False)
class _Fork:
    """A token that leaves the value undecided."""

    token: int
    share: float
    candidates: Candidates
    outcome: _Node | None = None


@dataclass
class _Node:
    read: int
    """Bytes of the value before it."""
    settled: Shares = field(default_factory=lambda: defaultdict(float))
    forks: list[_Fork] = field(default_factory=list)

    def shares(self, written: Sequence[tuple[int, Shares]], taken: int | None = None) -> Shares:
        """`written` has the outcome of each later step of the path, the nearest last, after the bytes read by then."""
        total = defaultdict(float, self.settled)
        for fork in self.forks:
            if fork.outcome:
                outcome = fork.outcome.shares(written)
            elif fork.token == taken:
                outcome = written[-1][1]
            else:
                read, alike = next(step for step in reversed(written) if step[0] >= fork.candidates.read)
                if read == sys.maxsize and fork.candidates.is_exhaustive:  # The path had no choice after this one.
                    alike = self.settled
                outcome = _among(alike, fork.candidates.possible)
            for value, share in outcome.items():
                total[value] += fork.share * share
        return total


def _among(shares: Mapping[int, float], values: set[int]) -> Shares:
    total = sum(shares.get(value, 0.0) for value in values)
    return {value: shares.get(value, 0.0) / total if total else 1 / len(values) for value in values}


class _Unexplored(NamedTuple):
    probability: float
    """Of its tokens, from where they left the turn."""
    at: int
    before: tuple[int, ...]
    """The tokens between step `at` and the fork."""
    fork: _Fork

    def matters(self) -> bool:
        is_between_labels = self.fork.candidates.is_exhaustive and self.fork.candidates.read > 1
        return self.probability >= (LEAST_LABEL_FORK if is_between_labels else LEAST_OTHER_FORK)


class Estimator:
    def __init__(self, transcript: Transcript, picks: Sequence[Pick]) -> None:
        self._transcript, self._picks = transcript, picks
        self._piece = transcript.plan.vocabulary.exact_piece

    def estimate(self, candidates: Candidates, first: int, own: int, most_forks: int) -> Searching[Shares]:
        """`candidates` starts at the step `first`, and `own` is the value that was written."""
        path: list[tuple[int, _Node]] = []
        following: Candidates | None = candidates
        for index in range(first, len(self._picks)):
            if following is None or following.decided is not None:
                break
            token, distribution = self._picks[index].token, self._picks[index].distribution
            if distribution:
                path.append((index, self._node(following, distribution)))
            following = following.after(self._piece(token))
        others = (
            (index, fork) for index, node in path for fork in node.forks if fork.token != self._picks[index].token
        )
        yield from self._follow([_Unexplored(fork.share, index, (), fork) for index, fork in others], most_forks)
        written: list[tuple[int, Shares]] = [(sys.maxsize, {own: 1.0})]
        for index, node in reversed(path):
            written.append((node.read, node.shares(written, self._picks[index].token)))
        return _among(written[-1][1], candidates.possible)

    def _node(self, candidates: Candidates, distribution: Distribution) -> _Node:
        give_way()
        node = _Node(candidates.read)
        shares = self._with_other_endings(candidates, distribution)
        for token, share in shares.items():
            if (following := candidates.after(self._piece(token))) and following.decided is None:
                node.forks.append(_Fork(token, share, following))
            elif following and following.decided is not None:
                node.settled[following.decided] += share
        if not (candidates.is_exhaustive or candidates.lead):
            node.settled[OTHER] += max(1 - sum(shares.values()), 0)
        return node

    def _with_other_endings(self, candidates: Candidates, distribution: Distribution) -> dict[int, float]:
        """A token that is refused only for what follows the value, as `",` is after the last key, still spells it."""
        endings = {candidates.ending(self._piece(token)) for token in distribution.allowed} - {None}
        others = {
            token: share
            for token, share in distribution.forbidden.items()
            if candidates.ending(self._piece(token)) in endings
        }
        if not others:
            return distribution.allowed
        total = distribution.allowed_share + sum(others.values())
        shares = {token: share * distribution.allowed_share for token, share in distribution.allowed.items()} | others
        return {token: share / total for token, share in shares.items()}

    def _follow(self, waiting: list[_Unexplored], most: int) -> Searching[None]:
        """Explore `most` forks, the likeliest first. The next few are run ahead of their turn, to share a pass."""
        ready: dict[_Fork, tuple[_Node, tuple[int, ...]]] = {}
        while most and (waiting := sorted(filter(_Unexplored.matters, waiting), key=lambda each: -each.probability)):
            if waiting[0].fork not in ready:
                unready = [each for each in waiting[: min(most, _FORKS_AT_ONCE)] if each.fork not in ready]
                found = [(each.fork, *pair) for each in unready if (pair := self._branch(each))]
                outcomes = (yield [branch for _, branch, _ in found]) if found else []
                for (fork, branch, candidates), outcome in zip(found, outcomes, strict=True):
                    ready[fork] = self._node(candidates, outcome.distributions[0]), branch.force
            probability, at, before, fork = waiting.pop(0)
            if fork in ready:
                (fork.outcome, tokens), most = ready[fork], most - 1
                if fork.candidates.is_exhaustive or len(before) + 1 < _DEEPEST_OTHER_FORK:
                    waiting += [_Unexplored(probability * each.share, at, tokens, each) for each in fork.outcome.forks]

    def _branch(self, unexplored: _Unexplored) -> tuple[Branch, Candidates] | None:
        """To the model's next choice after a fork. None if the tokens that the grammar forces decide the value."""
        _, at, before, fork = unexplored
        tokens, matcher = [*before, fork.token], self._transcript.matcher_at(at)
        matcher.consume_tokens(tokens)
        candidates: Candidates | None = fork.candidates
        while candidates and candidates.decided is None and (forced := matcher.compute_ff_tokens()[:1]):
            matcher.consume_tokens(forced)
            tokens, candidates = tokens + forced, candidates.after(self._piece(forced[0]))
        if not candidates or candidates.decided is not None:
            fork.outcome = _Node(0, {} if not candidates or candidates.decided is None else {candidates.decided: 1.0})
        elif at + len(tokens) < self._transcript.task.limit and (mask := Mask(matcher.compute_bitmask())):
            return Branch(at, tuple(tokens), Peek(mask)), candidates
        return None
