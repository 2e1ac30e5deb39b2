"""The probability of one value, and of the others that could have stood there.

It is that of sampling under the constraint, at a temperature of 1 and with no other sampler. Each step of the value
has its odds, and most of its tokens settle the matter: they spell another value, or only one label starts so. The rest
are forks, such as `shipping` beside `shipping_damage`, or the same value in other tokens. A fork that matters is
followed, with a pass of the model. Any other is taken to end as the path that was written does.
"""

from __future__ import annotations

import heapq
import itertools
import sys
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lastword.base.priority import give_way
from lastword.decoding.distribution import Odds, odds_of
from lastword.decoding.sampler import Logits, Mask
from lastword.decoding.searches.evidence.spelling import OTHER, Race
from lastword.decoding.task import Task
from lastword.decoding.transcript import Transcript

LEAST_LABEL_FORK = 0.001
"""A token that may still become several labels is followed from this probability on."""
LEAST_OTHER_FORK = 0.05
"""The same for another layout, or other tokens for the same text, which seldom change the odds."""
_DEEPEST_OTHER_FORK = 2
"""Tokens. Further on, it would only write the same free text again, a pass for each token."""
MOST_FORKS = 16
"""For one value."""

Shares = dict[int, float]


class Probe(NamedTuple):
    """Asks for the logits after the turn's first `size` steps and then `tokens`."""

    size: int
    tokens: list[int]


class Choice(NamedTuple):
    token: int
    odds: Odds | None
    """None if it was forced."""


@dataclass
class _Way:
    """A token that settles nothing yet."""

    token: int
    share: float
    race: Race
    outcome: _Node | None = None


@dataclass
class _Node:
    read: int
    """Bytes of the value before it."""
    settled: Shares = field(default_factory=lambda: defaultdict(float))
    ways: list[_Way] = field(default_factory=list)

    def shares(self, written: Sequence[tuple[int, Shares]], taken: int | None = None) -> Shares:
        """`written` has the outcome of each later step of the path, the nearest last, after the bytes read by then."""
        total = defaultdict(float, self.settled)
        for way in self.ways:
            if way.outcome:
                outcome = way.outcome.shares(written)
            elif way.token == taken:
                outcome = written[-1][1]
            else:
                read, alike = next(step for step in reversed(written) if step[0] >= way.race.read)
                if read == sys.maxsize and way.race.is_exhaustive:  # The path had no choice after this one.
                    alike = self.settled
                outcome = _among(alike, way.race.possible)
            for value, share in outcome.items():
                total[value] += way.share * share
        return total


def _among(shares: Mapping[int, float], values: set[int]) -> Shares:
    total = sum(shares.get(value, 0.0) for value in values)
    return {value: shares.get(value, 0.0) / total if total else 1 / len(values) for value in values}


class Weight(NamedTuple):
    shares: Shares
    is_overruled: bool


class Scales:
    def __init__(self, task: Task, transcript: Transcript, choices: Sequence[Choice]) -> None:
        self._task, self._transcript, self._choices = task, transcript, choices
        self._piece = task.plan.vocabulary.exact_piece

    def weigh(self, race: Race, first: int, own: int, most_forks: int) -> Generator[Probe, Logits, Weight]:
        """`race` starts at the step `first`, and `own` is the value that was written."""
        path: list[tuple[int, _Node]] = []
        is_overruled = False
        following: Race | None = race
        for index in range(first, len(self._choices)):
            if following is None or following.winner is not None:
                break
            token, odds = self._choices[index]
            if odds:
                path.append((index, self._node(following, odds)))
                is_overruled |= self._forbidden_share(following, odds, own) > 0.5
            following = following.after(self._piece(token))
        others = ((index, way) for index, node in path for way in node.ways if way.token != self._choices[index].token)
        yield from self._follow([(way.share, Probe(index, []), way) for index, way in others], most_forks)
        written: list[tuple[int, Shares]] = [(sys.maxsize, {own: 1.0})]
        for index, node in reversed(path):
            written.append((node.read, node.shares(written, self._choices[index].token)))
        return Weight(_among(written[-1][1], race.possible), is_overruled)

    def _node(self, race: Race, odds: Odds) -> _Node:
        give_way()
        node = _Node(race.read)
        shares = self._with_other_endings(race, odds)
        for token, share in shares.items():
            if (following := race.after(self._piece(token))) and following.winner is None:
                node.ways.append(_Way(token, share, following))
            elif following and following.winner is not None:
                node.settled[following.winner] += share
        if not (race.is_exhaustive or race.lead):
            node.settled[OTHER] += max(1 - sum(shares.values()), 0)
        return node

    def _with_other_endings(self, race: Race, odds: Odds) -> dict[int, float]:
        """A token that is refused only for what follows the value, as `",` is after the last key, still spells it."""
        endings = {race.ending(self._piece(token)) for token in odds.allowed} - {None}
        others = {token: share for token, share in odds.forbidden.items() if race.ending(self._piece(token)) in endings}
        if not others:
            return odds.allowed
        total = odds.allowed_share + sum(others.values())
        shares = {token: share * odds.allowed_share for token, share in odds.allowed.items()} | others
        return {token: share / total for token, share in shares.items()}

    def _forbidden_share(self, race: Race, odds: Odds, own: int) -> float:
        """Of the tokens that would have made another value here. Layout, and the same value in other tokens, do not."""
        open_race = race._replace(is_exhaustive=False)
        outcomes = ((open_race.after(self._piece(token)), share) for token, share in odds.forbidden.items())
        return sum(share for outcome, share in outcomes if outcome and all(own != each for each, _ in outcome.runners))

    def _follow(self, forks: list[tuple[float, Probe, _Way]], most: int) -> Generator[Probe, Logits, None]:
        """The likeliest first. Each comes with its probability since it left the path, and what leads up to it."""
        order = itertools.count()
        heapq.heapify(waiting := [(-share, next(order), probe, way) for share, probe, way in forks])
        while waiting and most:
            negative_share, _, (size, before), way = heapq.heappop(waiting)
            is_between_labels = way.race.is_exhaustive and way.race.read > 1
            if -negative_share < (LEAST_LABEL_FORK if is_between_labels else LEAST_OTHER_FORK):
                continue
            tokens, matcher = [*before, way.token], self._transcript.matcher.deep_copy()
            matcher.rollback(len(self._transcript) - size)
            matcher.consume_tokens(tokens)
            race: Race | None = way.race
            while race and race.winner is None and (forced := matcher.compute_ff_tokens()[:1]):
                matcher.consume_tokens(forced)
                tokens, race = tokens + forced, race.after(self._piece(forced[0]))
            if not race or race.winner is not None:
                way.outcome = _Node(0, {} if not race or race.winner is None else {race.winner: 1.0})
            elif size + len(tokens) < self._task.limit and (mask := Mask(matcher.compute_bitmask())):
                most -= 1
                way.outcome = self._node(race, odds_of((yield Probe(size, tokens)), mask))
                is_deep = not race.is_exhaustive and len(before) + 1 >= _DEEPEST_OTHER_FORK
                for further in () if is_deep else way.outcome.ways:
                    heapq.heappush(waiting, (negative_share * further.share, next(order), Probe(size, tokens), further))
