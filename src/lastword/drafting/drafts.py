"""Guess the next tokens, so that one pass can settle several.

A draft never decides anything. The decoder chooses each token as it would without one, and a right guess only means
that the logits after it are already there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple, Protocol

from lastword.decoding.lookahead import Lookahead
from lastword.decoding.transcript import Transcript
from lastword.memory.backend import Output, Run

_MEMORY = 0.95
_PRIOR_WEIGHT = 1.0
_UNSUPPORTED = 0.3
"""What is left of a chance if the text does not bear the guess out, until its own record says more."""
_MOST_TALLIES = 16384


class Support(NamedTuple):
    """Whether the request's text bears out a guess at a value."""

    is_found: bool
    how: Hashable
    """Such as whether the guess starts the value or ends it."""
    field: Hashable


class Guess(NamedTuple):
    token: int
    prior: float
    kind: Hashable
    """Guesses of one kind are right about equally often."""
    place: Hashable = None
    """A finer kind, such as the field of a schema. Never text from a request."""
    support: Support | None = None


class HitRates:
    """How often each kind of guess has lately been right."""

    def __init__(self) -> None:
        self._tallies: dict[Hashable, tuple[float, float]] = {}

    def chance(self, guess: Guess) -> float:
        chance = guess.prior
        for level, key in enumerate(_keys(guess)):
            if level == 1 and guess.support and not guess.support.is_found:
                chance *= _UNSUPPORTED
            hits, tries = self._tallies.get(key, (0.0, 0.0))
            chance = (hits + _PRIOR_WEIGHT * chance) / (tries + _PRIOR_WEIGHT)
        return chance

    def record(self, guess: Guess, right: bool) -> None:
        tallies = self._tallies
        for key in _keys(guess):
            hits, tries = tallies.pop(key, (0.0, 0.0))
            tallies[key] = hits * _MEMORY + right, tries * _MEMORY + 1
        if len(tallies) > _MOST_TALLIES:
            self._tallies = dict(islice(tallies.items(), _MOST_TALLIES // 4, None))


def _keys(guess: Guess) -> list[Hashable]:
    if support := guess.support:
        return [guess.kind, (guess.kind, *support[:2]), (guess.kind, *support), (guess.kind, guess.place, *support)]
    return [guess.kind] if guess.place is None else [guess.kind, (guess.kind, guess.place)]


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    choices: dict[int, list[Guess]] = field(default_factory=lambda: {0: []})
    """After how many of the tokens the model has a choice, and all that was guessed there."""
    chances: dict[int, float] = field(default_factory=dict)
    """For each of those places but the first: that the draft is right up to there."""

    @staticmethod
    def of(tokens: list[int]) -> Draft:
        """With a choice after each token."""
        return Draft(tokens, {size: [] for size in range(len(tokens) + 1)})

    def expected(self, most: float = math.inf) -> float:
        """How many of its first `most` tokens will stand."""
        runs = zip(pairwise(self.choices), self.chances.values(), strict=False)
        return sum(chance * (end - start) for (start, end), chance in runs if end <= most)

    def trim(self, most: int) -> None:
        self.choices = {size: guesses for size, guesses in self.choices.items() if size <= most}
        self.chances = {size: chance for size, chance in self.chances.items() if size <= most}
        del self.tokens[max(self.choices) :]


@dataclass(eq=False)
class Drafting:
    """One sequence's draft while it grows."""

    slot: int
    transcript: Transcript
    hit_rates: HitRates
    most: int
    least_chance: float
    """With which a token pays for its place in the pass."""
    lookahead: Lookahead = field(init=False)
    """The grammar after the draft so far."""
    draft: Draft = field(default_factory=Draft)
    chance: float = 1.0
    """That all of it is right."""
    is_promising: bool = False
    """Whether its first guess was worth feeding, or worth a head's pass."""
    best: Guess | None = None
    """Of those that the drafters have offered so far for the next place."""
    best_chance: float = 0.0
    support_for: Callable[[int], Support | None] | None = None
    """For any drafter's guess at the next place."""

    def __post_init__(self) -> None:
        self.lookahead = Lookahead(self.transcript)

    @property
    def offered(self) -> list[Guess]:
        """For the next place."""
        return self.draft.choices[len(self.draft.tokens)]

    def offer(self, guesses: Iterable[Guess]) -> None:
        for guess in guesses:
            if self.lookahead.allows(guess.token):
                guess = guess._replace(support=self.support_for(guess.token)) if self.support_for else guess
                self.offered.append(guess)
                if (chance := self.hit_rates.chance(guess)) > self.best_chance:
                    self.best, self.best_chance = guess, chance


@dataclass
class DraftCosts:
    """What a drafter needs to judge whether its own work pays."""

    saved_seconds: float
    """By one right guess."""
    is_scouting: bool = False
    """The pass has been launched, so guesses only show whether they would have been right."""
    spent_seconds: float = 0.0
    """On the drafters' own passes in this step."""


class Drafter(Protocol):
    """A source of guesses for all of a scheduler's sequences, which it knows by their slots."""

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> Sequence[Iterable[Guess]]:
        """For each, what may follow its transcript and then its draft so far."""

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        """The model has finished a pass."""

    def cut(self, slot: int, size: int) -> None:
        """The model now holds only the first `size` cells of this slot."""

    def copy(self, source: int, target: int) -> None:
        """The model now holds in one slot what it holds in another."""


def grow(drafts: Sequence[Drafting], drafters: Sequence[Drafter], costs: DraftCosts, room: int) -> None:
    """Lengthen all drafts together, by `room` guesses at most, with those that the grammar allows.

    The drafters are asked in order, so a costly one sees what the cheap ones have to offer.
    """
    growing = list(drafts)
    try:
        while growing and room > 0:
            for drafter in drafters:
                for drafting, guesses in zip(growing, drafter.guess(growing, costs), strict=True):
                    drafting.offer(guesses)
            asked, growing = growing, []
            for drafting in asked:
                if room > 0 and _extend(drafting):
                    room -= 1
                    if len(drafting.draft.tokens) < drafting.most:
                        growing.append(drafting)
    finally:
        for drafting in drafts:
            drafting.lookahead.close()


def _extend(drafting: Drafting) -> bool:
    """Add the best guess, and the tokens that it then forces, if that pays."""
    draft, lookahead, best = drafting.draft, drafting.lookahead, drafting.best
    if not best:
        return False
    drafting.chance *= drafting.best_chance
    if drafting.chance < drafting.least_chance:
        return False
    drafting.is_promising = True
    run = lookahead.take(best.token)
    # The last tokens of a turn need no pass at all.
    if lookahead.is_over or len(draft.tokens) + len(run) > drafting.most:
        return False
    draft.tokens += run
    draft.choices[len(draft.tokens)], draft.chances[len(draft.tokens)] = [], drafting.chance
    drafting.best, drafting.best_chance = None, 0.0
    return True
