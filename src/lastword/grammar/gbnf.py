"""Read llama.cpp's GBNF into a grammar expression with the same language."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from lastword.base.symbols import LAST_CHAR, SURROGATE
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr, GrammarError
from lastword.grammar.gbnf_faults import ESCAPE_HINTS, Quotes, posix_class, unexpected
from lastword.grammar.limits import SECONDS, TooCostly, depth_checked
from lastword.grammar.scanning import Fault, Reading, RuleReader
from lastword.grammar.walk import Walker

MAX_LENGTH = 1 << 20
MAX_NESTING = 256
MAX_REPEAT = 100_000
"""A larger upper bound counts as none, as it does in llama.cpp."""
MAX_NESTED_REPEAT = 1_000_000
MAX_LISTED_TOKENS = 1024
_FUEL = 400_000
_LONGEST_CYCLE_SHOWN = 12
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {char: char for char in '\\"[]-'}
_NAME = r"[\w-]+"
_HEAD = rf"({_NAME})\s*::="


class Terminals(NamedTuple):
    """What a vocabulary makes of a quoted text, and of `<name>` or `<[id]>` with or without a `!` before it."""

    quoted: Callable[[str], Expr]
    token: Callable[[str | int, bool], Expr]


@depth_checked
def read_gbnf(source: str, terminals: Terminals) -> Reading:
    """The `root` rule. Rules that are regular are written out in place; none is cut into lexemes yet."""
    if len(source) > MAX_LENGTH:
        raise GrammarError(f"the grammar is longer than {MAX_LENGTH:,} characters")
    if SURROGATE.search(source):
        raise GrammarError("the grammar holds a lone surrogate, which is not a character")
    walker = Walker(_FUEL, SECONDS / 2)
    reader = _Reader(source, terminals, walker)
    reader.read()
    return Reading(resolved(reader, "root", walker), reader.notes_on(reader.doubts))


def resolved(reader: RuleReader, start: str, walker: Walker) -> Expr:
    """The rule `start`, with the regular rules that it uses written out in place."""
    _refuse_left_recursion(reader)
    root = _Inliner(walker).inline(reader.rules[start])
    if root is NEVER:
        name = _dead_end(reader.rules, start, walker)
        if fault := reader.impossible.get(name):
            raise reader.error(f"no text can match the rule '{name[:80]}': {fault.cause}", fault.position, fault.hint)
        hint = "each of its alternatives goes on for ever or is impossible"
        raise reader.error(f"no text can match the rule '{name[:80]}'", reader.defined_at.get(name, 0), hint)
    return root


class _Reader(RuleReader):
    def __init__(self, source: str, terminals: Terminals, walker: Walker) -> None:
        super().__init__(source, "gbnf")
        self._walker = walker
        self._terminals = terminals
        self._quotes = Quotes(self.source)
        self.doubts: list[Fault] = []
        """What llama.cpp accepts too, but was probably meant otherwise."""
        self._empty_class: Fault | None = None
        """The first in this rule that makes an alternative impossible."""

    def error(self, cause: str, position: int | None = None, hint: str = "") -> GrammarError:
        self._quotes.suspect(self.position if position is None else position)
        return super().error(*(self._quotes.left_open or (cause, position, hint)))

    def _skip_space(self) -> None:
        self._take(r"(?:\s+|#[^\r\n]*)*+")

    def read(self) -> None:
        self._skip_space()
        while self.position < len(self.source):
            head = self._take(_HEAD)
            if not head:
                self._refuse_angled_name()
                raise self.error(*unexpected(self.source, self.position))
            self._quotes.start_rule()
            self._define(head[1], head.start())
        if "root" not in self.defined_at and self.impossible:  # Renaming a rule would not be enough.
            raise self.error(*next(iter(self.impossible.values())))
        self._refuse_undefined("root")

    def _define(self, name: str, position: int) -> None:
        if name in self.defined_at:
            hint = "only the last definition counts, so join alternatives with |"
            self.doubts.append(Fault(f"the rule '{name[:80]}' is defined again", position, hint))
        self.defined_at[name], self._empty_class = position, None
        self.impossible.pop(name, None)
        rule = self._rule(name, position)
        rule.body = self._choice(0)
        if self._empty_class:
            self.impossible[name] = self._empty_class

    def _refuse_angled_name(self) -> None:
        if found := self._take(rf"<{_NAME}>\s*::="):
            raise self.error("a rule's name has no angle brackets", found.start(), "they name a token")

    def _choice(self, depth: int) -> Expr:
        if depth > MAX_NESTING:
            raise self.error(f"groups nest more than {MAX_NESTING} deep")
        options: list[list[Expr]] = [[]]
        while True:
            self._walker.spend()
            self._skip_space()
            earlier = self._empty_class
            if self._take(r"\|"):
                options.append([])
            elif (item := self._atom(depth)) is not None:
                options[-1].append(item := self._repeated(item))
                if earlier or item is not NEVER:
                    self._empty_class = earlier
            else:
                return g.alt(*(g.seq(*items) for items in options))

    def _atom(self, depth: int) -> Expr | None:
        start = self.position
        if self._take('"'):
            self._quotes.see(start)
            characters = []
            while not self._take('"'):
                plain = self._take(r'[^"\\]+')
                characters.append(plain[0] if plain else self._char('"'))
            return self._terminals.quoted("".join(characters))
        if found := self._take(r"\[(\^?)"):
            self._quotes.see(start)
            return self._class(start, negated=bool(found[1]))
        if self._take(r"\("):
            inner = self._choice(depth + 1)
            if self._take(r"\)"):
                return inner
            if self._take(rf"\Z|{_HEAD}"):
                raise self.error("expected ')' for the '(' that opens", start)
            raise self.error(*unexpected(self.source, self.position))
        if found := self._take(r"(!?)<\[([0-9,-]+)\]>"):
            return self._tokens(found[2], bool(found[1]), start)
        self._refuse_angled_name()
        if found := self._take(r"(!?)(<[^>\n]+>)"):
            return self._token(found[2], bool(found[1]), start)
        if self._take(r"\."):
            return g.ANY_CHAR
        found = self._take(rf"{_NAME}+(?!\s*::=)")
        return self._rule(found[0], start) if found else None

    def _class(self, start: int, negated: bool) -> Expr:
        ranges: list[tuple[int, int]] = []
        backwards: list[Fault] = []
        while not self._take(r"\]"):
            first = self.position
            low = high = ord(self._char("]"))
            if dash := self._take(r"-(?!\])"):
                high = ord(self._char("]"))
            if dash and high < low:
                ends = self.source[first : dash.start()], self.source[dash.end() : self.position]
                hint = "write {1}-{0}, or \\- for a hyphen".format(*ends)
                backwards.append(Fault(f"the range {'-'.join(ends)} is out of order and has no character", first, hint))
            else:
                ranges.append((low, high))
        self.doubts += filter(None, [*backwards, posix_class(self.source, start, self.position)])
        if not ranges and not backwards:  # llama.cpp passes over `[]` and `[^]`.
            self.doubts.append(Fault("an empty class is passed over", start, r"write \] for a bracket"))
            return EMPTY
        members = g.chars(ranges, negated)
        if members is NEVER:
            self._empty_class = Fault("the class excludes every character", start) if negated else backwards[0]
        return members

    def _token(self, name: str | int, negated: bool, start: int) -> Expr:
        try:
            return self._terminals.token(name, negated)
        except TooCostly:
            raise
        except GrammarError as error:
            hint = "text stands in double quotes, and a rule's name has no angle brackets"
            raise self.error(str(error), start, hint if isinstance(name, str) else "") from None

    def _tokens(self, listed: str, negated: bool, start: int) -> Expr:
        ids: list[int] = []
        for part in listed.split(","):
            found = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
            span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
            if not 0 < len(span) <= MAX_LISTED_TOKENS - len(ids):
                raise self.error(f"expected up to {MAX_LISTED_TOKENS} token ids, as in <[1,5-9]>,", start)
            ids += span
        self._walker.spend(len(ids))
        each = [self._token(token, negated, start) for token in ids]
        return g.Token(ids[0], True, tuple(ids[1:])) if negated and len(ids) > 1 else g.alt(*each)

    def _char(self, closer: str) -> str:
        self._walker.spend()
        if found := self._take(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))"):
            code = int(found[1] or found[2] or found[3], 16)
            if code > LAST_CHAR or (closer == '"' and 0xD800 <= code <= 0xDFFF):
                raise self.error(f"{found[0]} is not a character", found.start())
            return chr(code)
        found = self._take(r"(?s:\\(.)|.)")
        if not found:
            raise self.error(f"expected a closing {closer}")
        if found[1] and found[1] not in _ESCAPES:
            hint = ESCAPE_HINTS.get(found[1], r"the escapes are \t \r \n \\ \" \[ \] \- \xXX \uXXXX and \UXXXXXXXX")
            raise self.error(f"unknown escape {found[0]!r}", found.start(), hint)
        return _ESCAPES[found[1]] if found[1] else found[0]

    def _repeated(self, item: Expr) -> Expr:
        for _ in range(MAX_NESTING):
            self._skip_space()
            found = self._take(r"([*+?])|\{\s*([0-9]{1,20})\s*(,\s*([0-9]{0,20})\s*)?\}")
            if not found:
                return item
            least = int(found[2] or found[1] == "+")
            most = 1 if found[1] == "?" else int(found[4]) if found[4] else None if found[1] or found[3] else least
            if least > MAX_REPEAT or (most is not None and most < least):
                cause = f"a repetition's bounds must be in order, and the lower at most {MAX_REPEAT:,}"
                raise self.error(cause, found.start())
            item = g.repeat(item, least, most if most is None or most <= MAX_REPEAT else None)
        raise self.error("too many repetition signs")


def _dead_end(rules: dict[str, g.Rule], start: str, walker: Walker) -> str:
    """The innermost of the rules that keep `start` from matching any text."""
    names = {rule: name for name, rule in rules.items()}
    passed = {rules[start]}
    pending, blamed = [rules[start].body], start
    while pending:
        expr = pending.pop()
        if expr.regular or expr in passed or walker.shortest(expr) is not None:
            continue
        if isinstance(expr, g.Rule):
            passed.add(expr)
            pending, blamed = [], names.get(expr, blamed)
        pending += g.children(expr)
    return blamed


def _refuse_left_recursion(reader: RuleReader) -> None:
    names = {rule: name for name, rule in reader.rules.items()}
    can_be_empty: dict[g.Rule, bool | None] = {}

    def enter(expr: Expr) -> bool:
        """Visit all that can come first in `expr`, and say whether it can be empty."""
        match expr:
            case g.Rule(body):
                if expr not in can_be_empty:
                    can_be_empty[expr] = None
                    can_be_empty[expr] = enter(body)
                if can_be_empty[expr] is None:
                    entered = [rule for rule, empty in can_be_empty.items() if empty is None]
                    raise _left_recursion(reader, [names[rule] for rule in entered[entered.index(expr) :]])
                return bool(can_be_empty[expr])
            case g.Seq(items):
                return all(map(enter, items))
            case g.Alt(items):
                return sum(map(enter, items)) > 0
            case g.Repeat(item, least, _):
                return enter(item) or least == 0
        return False

    for rule in reader.rules.values():
        enter(rule)


def _left_recursion(reader: RuleReader, cycle: list[str]) -> GrammarError:
    shown = [name[:80] for name in cycle[:_LONGEST_CYCLE_SHOWN]]
    if len(cycle) > len(shown):
        shown.append("...")
    cause = f"the rule '{shown[0]}' is left-recursive ({' -> '.join([*shown, shown[0]])})"
    return reader.error(cause, reader.defined_at[cycle[0]], 'write a repetition, as in item ("," item)*')


class _Inliner:
    """Also drops the rules that can never finish, which would be dead ends."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._done: dict[Expr, Expr] = {}
        self._counts: dict[Expr, int] = {}

    def inline(self, expr: Expr) -> Expr:
        if not isinstance(expr, g.Rule):
            inlined = expr if expr.regular else g.rebuilt(expr, self.inline)
            self._walker.spend(1 + len(g.children(inlined)) // 4)
            if self._nested_count(inlined) > MAX_NESTED_REPEAT:
                raise GrammarError(f"nested repetitions multiply to more than {MAX_NESTED_REPEAT:,}")
            return inlined
        if expr not in self._done:
            self._done[expr] = NEVER if self._walker.shortest(expr) is None else expr
            if self._done[expr] is expr:
                loop, way_out = _split_tail_recursion(_without_nested_loop(self.inline(expr.body), expr), expr)
                expr.body = g.seq(g.repeat(loop), way_out)
                if expr.body.regular:
                    self._done[expr] = expr.body
        return self._done[expr]

    def _nested_count(self, expr: Expr) -> int:
        if isinstance(expr, g.Rule):
            return 1
        if expr not in self._counts:
            times = expr.most or expr.least or 1 if isinstance(expr, g.Repeat) else 1
            self._counts[expr] = times * max(map(self._nested_count, g.children(expr)), default=1)
        return self._counts[expr]


def _without_nested_loop(body: Expr, rule: g.Rule) -> Expr:
    """`rule ::= head (op rule)*` is `head (op head)*`. As it was written, each token would cost more than the last."""
    match body:
        case g.Seq([*head, g.Repeat(item, 0, None)]):
            op, other = _split_tail_recursion(item, rule)
            if op is not NEVER:
                return g.seq(*head, g.repeat(g.alt(g.seq(op, *head), other)))
    return body


def _split_tail_recursion(expr: Expr, rule: g.Rule) -> tuple[Expr, Expr]:
    """Two expressions such that `expr` is `first rule | second`. As a loop, a list costs the parser far less."""
    match expr:
        case g.Seq([*head, last]) if not expr.regular:
            loop, way_out = _split_tail_recursion(last, rule)
            return (NEVER, expr) if loop is NEVER else (g.seq(*head, loop), g.seq(*head, way_out))
        case g.Alt(items) if not expr.regular:
            halves = [_split_tail_recursion(item, rule) for item in items]
            return g.alt(*(half[0] for half in halves)), g.alt(*(half[1] for half in halves))
        case g.Repeat(item, 0, 1):
            loop, way_out = _split_tail_recursion(item, rule)
            return loop, g.optional(way_out)
    return (EMPTY, NEVER) if expr is rule else (NEVER, expr)
