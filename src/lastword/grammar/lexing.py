"""Cut a scannerless grammar into lexemes without changing its language.

llguidance's lexer is greedy and never backs up: given `[a-z]+` and then `"end"`, the first would swallow the
second. Long lexemes are what makes masks fast, so we start with the longest and break up only those that could
swallow the start of what follows.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from lastword.base.symbols import FIRST_MARKER, spell
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr
from lastword.grammar.limits import SECONDS, depth_checked
from lastword.grammar.ranges import common, complement
from lastword.grammar.walk import TooCostly, Walker

_LONGEST_SEARCHED = 64
_NON_ASCII = 128
"""The lexer commits byte by byte, so two characters with the same first byte already clash."""


@depth_checked
def cut_into_lexemes(root: Expr) -> Expr:
    walker = Walker(seconds=SECONDS / 2)
    broken: dict[Expr, list[Expr]] = {}
    try:
        while True:
            cut = _Cutter(broken).cut(root)
            greedy = {item: clash for item, clash in _Neighbours(cut, walker).too_greedy() if item not in broken}
            if not greedy:
                return cut
            broken |= {item: _parts(item, clash, walker) for item, clash in greedy.items()}
    except TooCostly:
        return _Cutter(None).cut(root)


def _parts(expr: Expr, clash: str, walker: Walker) -> list[Expr]:
    """A sequence, divided where it takes the last character of `clash`, so that the rest stays in long lexemes."""
    if not isinstance(expr, g.Seq):
        return []
    items = expr.items
    for index in range(len(items) if len(items) <= _LONGEST_SEARCHED else 0):
        if walker.after(g.seq(*items[: index + 1]), clash) is not NEVER:
            before = g.seq(*items[:index])
            if index and walker.matches(before, clash[:-1]):
                return [before, g.seq(*items[index:])]
            return [before, items[index], g.seq(*items[index + 1 :])]
    return list(items)


class _Cutter:
    """Makes a lexeme of each longest regular part, but for the `broken` ones; with None, of single characters."""

    def __init__(self, broken: dict[Expr, list[Expr]] | None) -> None:
        self._broken = broken
        self._done: dict[Expr, Expr] = {}

    def cut(self, expr: Expr) -> Expr:
        if expr in self._done:
            return self._done[expr]
        if isinstance(expr, g.Rule):
            copy = self._done[expr] = g.Rule(expr.name)
            copy.body = self.cut(expr.body)
            return copy
        self._done[expr] = self._cut(expr)
        return self._done[expr]

    def _cut(self, expr: Expr) -> Expr:
        if not expr.regular:
            if not isinstance(expr, g.Seq | g.Alt):
                return g.rebuilt(expr, self.cut)
            join = g.seq if isinstance(expr, g.Seq) else g.alt
            runs = itertools.groupby(expr.items, lambda item: item.regular)
            return join(*(self.cut(part) for regular, run in runs for part in ([join(*run)] if regular else run)))
        if isinstance(expr, g.And) or (self._broken is not None and expr not in self._broken):
            return g.lexeme(expr)
        if isinstance(expr, g.Text):
            return g.seq(*map(g.Text, expr.text))
        if self._broken and self._broken[expr]:
            return g.rule("part", g.seq(*map(self.cut, self._broken[expr])))
        return g.rule("part", g.rebuilt(expr, self.cut))


class _Neighbours:
    """Which lexemes may follow which, and which the lexer may be trying at the same time."""

    def __init__(self, root: Expr, walker: Walker) -> None:
        self._walker = walker
        self._firsts: dict[Expr, frozenset[Expr]] = {}
        self._follows: dict[Expr, set[Expr]] = defaultdict(set)
        self._starts: dict[Expr, frozenset[int]] = {}
        self._root = root
        self._link(root, frozenset())
        rules, size = g.rules_in(root), -1
        while size < (size := sum(map(len, self._follows.values()))):
            for rule in rules:
                self._link(rule.body, frozenset(self._follows[rule]))

    def _first(self, expr: Expr) -> frozenset[Expr]:
        if _is_lexeme(expr):
            return frozenset([expr])
        if expr not in self._firsts:
            found: set[Expr] = set()
            for item in g.children(expr):
                found |= self._first(item)
                if isinstance(expr, g.Seq) and not item.nullable:
                    break
            self._firsts[expr] = frozenset(found)
        return self._firsts[expr]

    def _link(self, expr: Expr, following: frozenset[Expr]) -> None:
        self._walker.spend(1 + len(following) // 64)
        if _is_lexeme(expr) or isinstance(expr, g.Rule):
            self._follows[expr] |= following
        elif isinstance(expr, g.Seq):
            for item in reversed(expr.items):
                self._link(item, following)
                following = self._first(item) | following if item.nullable else self._first(item)
        else:
            if isinstance(expr, g.Repeat) and expr.most != 1:
                following |= self._first(expr.item)
            for item in g.children(expr):
                self._link(item, following)

    def too_greedy(self) -> Iterator[tuple[Expr, str]]:
        """The lexemes that can run on where a rival has ended and its successor begins, each with such a text."""
        pairs = list(self._rivals(self._first(self._root), self._first(self._root)))
        seen = set(pairs)
        for ended, rival in pairs:
            self._walker.spend()
            same_text, run_on = self._race(ended, rival)
            clashes = run_on.keys() & set().union(*map(self._start, self._follows[ended])) if run_on else ()
            if clashes:
                yield rival.item if isinstance(rival, g.Lexeme) else rival, run_on[min(clashes)] + chr(min(clashes))
            if same_text:
                fresh = set(self._rivals(self._follows[ended], self._follows[rival])) - seen
                seen |= fresh
                pairs += fresh

    def _rivals(self, these: Iterable[Expr], those: Collection[Expr]) -> Iterator[tuple[Expr, Expr]]:
        for one in these:
            self._walker.spend(1 + len(those) // 16)
            start = self._start(one)
            yield from ((one, other) for other in those if one is other or start & self._start(other))

    def _start(self, expr: Expr) -> frozenset[int]:
        if expr not in self._starts:
            spans = [span for spans in self._walker.branches(expr).values() for span in spans if span[0] < FIRST_MARKER]
            codes = (range(min(low, _NON_ASCII), min(high, _NON_ASCII) + 1) for low, high in spans)
            self._starts[expr] = frozenset(itertools.chain(*codes))
        return self._starts[expr]

    def _race(self, ended: Expr, rival: Expr) -> tuple[bool, dict[int, str]]:
        """Whether both can match the same text, and how `rival` can go on after which text that `ended` matches."""
        same_text, run_on = isinstance(ended, g.Token), dict[int, str]()
        states, seen = [(_unbounded(ended), _unbounded(rival), "")], set()
        for one, other, text in states:
            for symbol, _ in self._walker.classes(one, other):
                self._walker.spend()
                pair = self._walker.step(one, symbol), self._walker.step(other, symbol)
                if NEVER not in pair and pair not in seen and symbol < FIRST_MARKER:
                    seen.add(pair)
                    states.append((*pair, text + chr(symbol)))
                    if pair[0].nullable:
                        same_text |= pair[1].nullable
                        run_on = dict.fromkeys(self._start(pair[1]), text + chr(symbol)) | run_on
        return same_text, run_on


def _is_lexeme(expr: Expr) -> bool:
    return isinstance(expr, g.Lexeme | g.Text | g.Chars | g.Token)


def _unbounded(expr: Expr, depth: int = 4) -> Expr:
    """A wider language with few states, in place of one that counts to a large bound."""
    if isinstance(expr, g.Lexeme):
        return _unbounded(expr.item, depth)
    if isinstance(expr, g.Repeat) and max(expr.least, expr.most or 0) > 8:
        expr = g.repeat(expr.item, min(expr.least, 1))
    return g.rebuilt(expr, lambda item: _unbounded(item, depth - 1)) if depth else expr


def not_starting_with(expr: Expr, texts: Iterable[str], walker: Walker) -> Expr:
    """`expr` without what starts with one of `texts`, in lexemes that part from theirs at the first difference."""
    rivals = [text for text in texts if walker.step(expr, ord(text[0])) is not NEVER]
    return g.alt(*_departures(expr, "", rivals, walker)) if rivals else expr


def _departures(rest: Expr, prefix: str, rivals: list[str], walker: Walker) -> Iterator[Expr]:
    if rest is NEVER or "" in rivals:
        return
    shared = dict.fromkeys(rival[0] for rival in rivals)
    others = complement((ord(char), ord(char)) for char in shared)
    yield g.seq(g.text(prefix), EMPTY if rest.nullable else NEVER)
    for after, spans in walker.branches(rest).items():
        after = g.rule("rest", after)
        letters = common(tuple(span for span in spans if span[0] < FIRST_MARKER), others)
        yield g.seq(g.lexeme(g.seq(g.text(prefix), g.chars(letters))), after)
        yield from (g.seq(g.literal(prefix + spell(low)), after) for low, _ in spans if low >= FIRST_MARKER)
    for char in shared:
        longer = [rival[1:] for rival in rivals if rival[0] == char]
        yield from _departures(walker.step(rest, ord(char)), prefix + char, longer, walker)
