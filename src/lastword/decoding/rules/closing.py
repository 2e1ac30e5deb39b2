"""End a turn at its token limit. `on_length: "close"` finds the latest step from which a valid end still fits."""

from __future__ import annotations

import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from lastword.base.symbols import FIRST_MARKER, spell, symbols
from lastword.core.errors import ConstraintError
from lastword.decoding.endings import FUEL, Endings
from lastword.decoding.rule import Chore, Finish, Rewind, Rule
from lastword.decoding.rules.quoted_endings import QuotedEndings
from lastword.decoding.transcript import Transcript
from lastword.grammar.expr import Expr
from lastword.grammar.walk import TooCostly, plainest
from lastword.turn.parser import Parser

_STRIDE = 8
"""Where an ending has to be validated, only every so many points are tried, apart from the last few."""
_LAST_FEW = 12
_NEARLY_FITS = 32
_VARIANTS, _VARIANTS_AT_THE_START = 4, 60


class Closing(Rule):
    def __init__(self, transcript: Transcript, endings: Endings, others: Sequence[Rule]) -> None:
        """`others` are the other rules that may go back."""
        task = transcript.task
        self.closes = task.options.on_length == "close" and bool(task.plan.binding or task.plan.tools)
        self._transcript = transcript
        self._others = others
        self._limit = len(task.continued) + task.limit
        self._floor = len(transcript)
        self._endings = endings
        self._walker = endings.walker
        self._quoted = QuotedEndings(transcript, self._walker) if task.plan.prospects else None
        self._exact = not transcript.plan.guarded
        """Whether the shortest ending is sure to be valid."""
        self._safe = self._tried = 0

    def rewound(self, size: int) -> None:
        self._safe, self._tried = min(self._safe, self._transcript.released), min(self._tried, size)

    @property
    def hold(self) -> int | None:
        """Closing needs no logits where it goes back to, so only a stream has to wait for it."""
        size = len(self._transcript)
        if not (self.closes and self._transcript.task.request.stream):
            return None
        safe = self._safe_steps(min((hold for rule in self._others if (hold := rule.hold) is not None), default=size))
        return safe if safe < size else None

    def after_token(self) -> Finish | Chore | None:
        return self.end() if self._transcript.tokens_left <= 0 else None

    def end(self) -> Finish | Chore:
        return Chore(self._close) if self.closes else Finish(is_complete=False)

    def _safe_steps(self, size: int) -> int:
        """How many steps closing will not take back, if no other rule takes back any of the first `size`."""
        point = size if self._exact else size - size % _STRIDE
        # Validating an ending reads the whole turn, so it is done at ever longer intervals.
        due = self._tried if self._exact else self._tried + self._tried // _STRIDE
        if point > max(due, self._floor):
            self._tried = point
            if self._has_ending(point):
                self._safe = point
        return self._safe

    def _has_ending(self, point: int) -> bool:
        if self._exact and (shortest := self._shortest(point)) and len(shortest) * 4 <= self._limit - point:
            return True  # No character takes more than four tokens.
        return self._ending(point) is not None

    def _close(self) -> Finish:
        failures, floor = 0, max(self._floor, self._transcript.released)
        for point in range(self._latest_fit(floor), floor - 1, -1):
            is_worth_trying = failures < _LAST_FEW or point % _STRIDE == 0 or point == floor
            if is_worth_trying and self._excess(point) <= 0:
                if (ending := self._ending(point)) is not None:
                    return Finish(is_complete=False, closing=Rewind(point, ending))
                failures += 1
        raise ConstraintError("on_length: no valid end of the answer was found within the token limit")

    def _latest_fit(self, floor: int) -> int:
        """About the last point whose shortest ending fits. It leaps while the ending is far too long."""
        point = too_late = len(self._transcript)
        leap = 1
        while point > floor and (excess := self._excess(point)) > 0:
            leap = leap * 2 if excess > _NEARLY_FITS else 1
            point, too_late = max(point - leap, floor), point
        return point + bisect_left(range(point + 1, too_late), True, key=lambda later: self._excess(later) > 0)

    def _excess(self, point: int) -> int:
        """By how many tokens the shortest ending passes the limit; 1 if there is none here."""
        shortest = self._shortest(point)
        return 1 if shortest is None else len(self._encode(shortest)) - (self._limit - point)

    def _shortest(self, point: int) -> str | None:
        if point and not self._transcript.steps[point - 1].whole:
            return None
        try:
            return self._endings.shortest(point)
        except TooCostly:
            return None

    def _encode(self, marked: str) -> list[int]:
        return self._transcript.plan.vocabulary.encode(marked)

    def _ending(self, point: int) -> list[int] | None:
        if (shortest := self._shortest(point)) is None or self._excess(point) > 0:
            return None
        for ending in self._variants(point, shortest):
            tokens = self._encode(ending)
            if len(tokens) <= self._limit - point and (self._exact or self._is_valid(point, ending, tokens)):
                return tokens
        return None

    def _variants(self, point: int, shortest: str) -> Iterator[str]:
        """The shortest ending, and then others that stray from it, for guards that want items to differ."""
        yield shortest
        state, stray = self._endings.state(point), partial(self._stray, pick=random.Random(point))
        with suppress(TooCostly):
            if self._quoted:
                self._walker.fuel = FUEL
                yield self._quoted.ending(point, state, lambda state: self._walker.shortest(state) or "")
            for _ in range(_VARIANTS_AT_THE_START if point == self._floor else _VARIANTS):
                self._walker.fuel = FUEL // 10
                yield self._quoted.ending(point, state, stray) if self._quoted else stray(state)

    def _stray(self, state: Expr, pick: random.Random) -> str:
        ahead = symbols(self._walker.shortest(state) or "")
        written, eagerness, strays = [], pick.random() / 2, 2 + len(ahead)
        while ahead:
            symbol, *ahead = ahead
            if strays and pick.random() < eagerness and len(options := list(self._walker.branches(state).values())) > 0:
                low, high = pick.choice(pick.choice(options))
                first = plainest(((low, high),)) if low < FIRST_MARKER else low
                other = pick.randint(first, min(high, first + 25))
                if other < 127 and (ending := self._walker.shortest(self._walker.step(state, other))) is not None:
                    symbol, ahead, strays = other, symbols(ending), strays - 1
            self._walker.spend()
            written.append(spell(symbol))
            state = self._walker.step(state, symbol)
        return "".join(written)

    def _is_valid(self, point: int, ending: str, tokens: list[int]) -> bool:
        transcript, plan = self._transcript, self._transcript.plan
        parser = Parser(plan.graph, plan.vocabulary.spelled)
        if plan.fault(parser.feed("".join(step.text for step in transcript.steps[:point]) + ending) + parser.finish()):
            return False
        matcher = transcript.matcher_at(point)
        return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()
