"""Reasoning about expressions by their derivatives: what may follow a text, and the shortest way to finish."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from bisect import bisect_right
from collections.abc import Iterator

from lastword.base.clock import work_time
from lastword.base.priority import give_way
from lastword.base.symbols import FIRST_MARKER, LAST_CHAR, mark, spell, symbols
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr
from lastword.grammar.limits import LONGEST_EXAMPLE as LONGEST_EXAMPLE
from lastword.grammar.limits import TooCostly as TooCostly
from lastword.grammar.limits import TooLong, depth_checked
from lastword.grammar.ranges import Ranges

_LONGEST_GUESS = 1000
_ALWAYS_CUT = frozenset((0, 0xD800, 0xE000, FIRST_MARKER))
_PLAINEST_FIRST = ((97, 122), (48, 57), (65, 90), (33, 126), (32, 32), (0xC0, LAST_CHAR), (0, LAST_CHAR))


def plainest(ranges: Ranges) -> int:
    """A member of the ranges, a letter if there is one."""
    for first, last in _PLAINEST_FIRST:
        for low, high in ranges:
            if low <= last and high >= first:
                return max(low, first)
    return ranges[0][0]


def _joined(first: Expr, later: tuple[Expr, ...]) -> Expr:
    """A sequence in which `x* x*` is `x*`. Without that, `list ::= item ("," list)*` grows with each item."""
    last = first.items[-1] if isinstance(first, g.Seq) and first.items else first
    if later and isinstance(last, g.Repeat) and (last.least, last.most) == (0, None) and last == later[0]:
        later = later[1:]
    return g.seq(first, *later)


class Walker:
    """Remembers what it has worked out. For one thread at a time.

    Raises `TooCostly` after `fuel` new steps, or after `seconds` of its thread's processor time.
    """

    def __init__(self, fuel: int = 100_000, seconds: float = math.inf) -> None:
        self.fuel = fuel
        self._not_before = time.monotonic() + seconds
        self._deadline = work_time() + seconds
        self._steps: dict[tuple[Expr, int], Expr] = {}
        self._cuts: dict[Expr, frozenset[int]] = {}
        self._shortest: dict[Expr, str | None] = {}

    def spend(self, amount: int = 1) -> None:
        self.fuel -= amount
        give_way()
        # The wall clock is the cheaper one to read, and never runs slower.
        if self.fuel < 0 or (time.monotonic() > self._not_before and work_time() > self._deadline):
            raise TooCostly

    @depth_checked
    def after(self, expr: Expr, marked: str) -> Expr:
        for symbol in symbols(marked):
            expr = self.step(expr, symbol)
        return expr

    def matches(self, expr: Expr, marked: str) -> bool:
        return self.after(expr, marked).nullable

    def step(self, expr: Expr, symbol: int) -> Expr:
        """What may follow `symbol` in the language of `expr`."""
        if isinstance(expr, g.Text):
            return g.text(expr.text[1:]) if ord(expr.text[0]) == symbol else NEVER
        rest = self._steps.get((expr, symbol))
        if rest is None:
            self.spend(1 + len(expr.items) // 8 if isinstance(expr, g.Group) else 1)
            rest = self._steps[expr, symbol] = self._derive(expr, symbol)
        return rest

    def _derive(self, expr: Expr, symbol: int) -> Expr:
        match expr:
            case g.Seq(items):
                options = []
                for index, item in enumerate(items, 1):
                    if (rest := self.step(item, symbol)) is not NEVER:
                        self.spend(len(items) // 16)
                        options.append(_joined(rest, items[index:]))
                    if not item.nullable:
                        break
                return g.alt(*options)
            case g.Alt(items):
                return g.alt(*[self.step(item, symbol) for item in items])
            case g.Chars(ranges):
                index = bisect_right(ranges, (symbol, FIRST_MARKER))
                return EMPTY if index and symbol <= ranges[index - 1][1] else NEVER
            case g.Repeat(item, least, most):
                least = 0 if item.nullable else max(least - 1, 0)
                return _joined(self.step(item, symbol), (g.repeat(item, least, most and most - 1),))
            case g.Lexeme(item):
                return g.lexeme(self.step(item, symbol))
            case g.And(items):
                kept = g.both(*[self.step(item, symbol) for item in items if not isinstance(item, g.Not)])
                removed = [self.step(item.item, symbol) for item in items if isinstance(item, g.Not)]
                return g.without(kept, g.alt(*removed))
            case g.Rule(body):
                return self.step(body, symbol)
            case g.Foreign():
                return expr.after(spell(symbol)) if spell(symbol) in expr.alphabet else NEVER
            case g.AnyOrder():
                return self.step(expr.unfold(), symbol)
            case g.Token(token, negated):
                return EMPTY if (symbol - FIRST_MARKER in (token, *expr.also)) != negated else NEVER
        raise AssertionError(expr)

    def cuts(self, expr: Expr) -> frozenset[int]:
        """The symbols at which the result of `step` may change."""
        if (known := self._cuts.get(expr)) is not None:
            return known
        points: set[int] = set()
        match expr:
            case g.Text(value):
                points = {ord(value[0]), ord(value[0]) + 1}
            case g.Chars(ranges):
                points = {point for low, high in ranges for point in (low, high + 1)}
            case g.Token(token, _):
                points = {FIRST_MARKER + each + side for each in (token, *expr.also) for side in (0, 1)}
            case g.AnyOrder():
                points.update(self.cuts(expr.unfold()))
            case g.Foreign():
                points = {ord(char) + side for char in expr.alphabet for side in (0, 1)}
            case _:
                for item in g.children(expr):
                    points.update(self.cuts(item))
                    if isinstance(expr, g.Seq) and not item.nullable:
                        break
        self.spend(1 + len(points) // 64)
        self._cuts[expr] = frozenset(points)
        return self._cuts[expr]

    def classes(self, *exprs: Expr) -> Iterator[tuple[int, int]]:
        """Ranges of symbols that every one of `exprs` treats alike; a marker stands alone."""
        points = sorted(_ALWAYS_CUT.union(*map(self.cuts, exprs)))
        for low, beyond in itertools.pairwise(points):
            if low != 0xD800 and (low < FIRST_MARKER or beyond == low + 1):
                yield low, beyond - 1

    def branches(self, expr: Expr) -> dict[Expr, Ranges]:
        """Every way to go on: what follows, and the symbols that lead there."""
        found: dict[Expr, list[tuple[int, int]]] = {}
        for span in self.classes(expr):
            if (rest := self.step(expr, span[0])) is not NEVER:
                found.setdefault(rest, []).append(span)
        return {rest: tuple(spans) for rest, spans in found.items()}

    @depth_checked
    def shortest(self, expr: Expr) -> str | None:
        """A shortest marked text in the language, or None if that is empty."""
        rules = sorted(g.rules_in(expr, self._shortest.__contains__), key=lambda rule: rule.height)
        self._shortest.update(dict.fromkeys(rules))
        improved = bool(rules)
        try:
            while improved:
                improved = False
                for rule in rules:
                    self.spend()
                    best, found = self._shortest[rule], self._short(rule.body)
                    if found is not None and (best is None or len(found) < len(best)):
                        self._shortest[rule], improved = found, True
        except (TooCostly, RecursionError):
            for rule in rules:
                del self._shortest[rule]
            raise
        return self._short(expr)

    def _short(self, expr: Expr) -> str | None:
        if expr in self._shortest:
            return self._shortest[expr]
        found = self._shorten(expr)
        if found is not None and len(found) > 1000:
            if len(found) > LONGEST_EXAMPLE:
                raise TooLong
            self.spend(len(found) // 1000)
        if expr.regular:  # Anything else may rest on a rule that is still being solved.
            self._shortest[expr] = found
        return found

    def _shorten(self, expr: Expr) -> str | None:
        match expr:
            case g.Text(value):
                return value
            case g.Foreign():
                return expr.shortest()
            case g.Seq(items):
                parts, length = [], 0
                for item in items:
                    if (part := self._short(item)) is None:
                        return None
                    if (length := length + len(part)) > LONGEST_EXAMPLE:
                        raise TooLong
                    parts.append(part)
                return "".join(parts)
            case g.Alt(items):
                return min((s for s in map(self._short, items) if s is not None), key=len, default=None)
            case g.Chars(ranges):
                return chr(plainest(ranges))
            case g.Repeat(item, least, _):
                once = self._short(item) if least else ""
                return once and once * min(least, LONGEST_EXAMPLE // len(once) + 1)
            case g.Lexeme(item):
                return self._short(item)
            case g.And():
                return self._search(expr)
            case g.AnyOrder():
                return self._short(g.seq(*(g.seq(expr.separator, item) for item in expr.owed())))
            case g.Token(token, negated):
                return "a" if negated else mark(token)
        raise AssertionError(expr)

    def _search(self, start: Expr) -> str | None:
        """A* over derivatives: an intersection is no shorter than the longest of its parts."""
        guess = self._estimate(start)
        if guess is None or (len(guess) <= _LONGEST_GUESS and self.matches(start, guess)):
            return guess
        order = itertools.count()
        frontier = [(0, 0, next(order), "", start)]
        seen = {start}
        while frontier:
            *_, path, state = heapq.heappop(frontier)
            if state.nullable:
                return path
            options = sorted(self.branches(state).items(), key=lambda option: not chr(plainest(option[1])).isalnum())
            for rest, ranges in options:
                if rest not in seen and (estimate := self._estimate(rest)) is not None:
                    seen.add(rest)
                    longer = path + spell(plainest(ranges))
                    heapq.heappush(frontier, (len(longer) + len(estimate), -len(longer), next(order), longer, rest))
        return None

    def _estimate(self, expr: Expr) -> str | None:
        """The longest of the parts' shortest texts."""
        parts = [item for item in expr.items if not isinstance(item, g.Not)] if isinstance(expr, g.And) else [expr]
        texts = [found for found in map(self._short, parts) if found is not None]
        return max(texts, key=len) if len(texts) == len(parts) else None
