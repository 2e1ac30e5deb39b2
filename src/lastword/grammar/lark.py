"""Write an expression as llguidance Lark, within the syntax of llguidance 1.7."""

from __future__ import annotations

import json
import re
from functools import lru_cache

from lastword.base.priority import give_way
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr
from lastword.grammar.limits import TooCostly, depth_checked
from lastword.grammar.ranges import Ranges, complement

_INLINE_LENGTH = 60
"""Longer parts of a lexeme get a name, so that shared ones are written once."""
_HEAVIEST_REGEX = 200
_DEEPEST_REGEX = 24
_DEEPEST_GROUP = 8
"""llguidance refuses brackets that nest much deeper."""
_MOST_OPTIONAL_PARTS = 5000
_LONGEST_SOURCE = 1 << 20
_SPECIAL = re.compile(r"[^a-zA-Z0-9_\"',:;=@!%<>]")


@depth_checked
def to_lark(root: Expr) -> str:
    return _Writer().write(root)


def _quoted(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"\\x{{{ord(found[0]):x}}}", text)


def _class(ranges: Ranges) -> str:
    others = complement(ranges)
    if not others:
        return "(?s:.)"
    sign, listed = ("^", others) if len(others) < len(ranges) else ("", ranges)
    spans = ("-".join(_quoted(chr(code)) for code in dict.fromkeys(span)) for span in listed)
    return f"[{sign}{''.join(spans)}]"


@lru_cache(maxsize=4096)
def _pattern(expr: Expr) -> str | None:
    """One regex, which llguidance reads faster than Lark; None if it would need `&` or `~`."""
    match expr:
        case g.Text(text):
            return _quoted(text)
        case g.Chars(ranges):
            return _class(ranges)
        case g.Repeat(item, least, most) if inner := _pattern(item):
            return (inner if isinstance(item, g.Chars | g.Alt) else f"(?:{inner})") + _count(least, most)
        case g.Seq(items) | g.Alt(items) if expr is not NEVER:
            parts = [part for part in map(_pattern, items) if part is not None]
            if len(parts) == len(items):
                return "".join(parts) if isinstance(expr, g.Seq) else f"(?:{'|'.join(parts)})"
    return None


def _count(least: int, most: int | None) -> str:
    common: dict[tuple[int, int | None], str] = {(0, 1): "?", (0, None): "*", (1, None): "+"}
    return common.get((least, most)) or f"{{{least},{'' if most is None else most}}}"


def _check_length(expr: Expr) -> None:
    """llguidance takes quadratic time over a run of optional parts."""
    if isinstance(expr, g.Seq) and sum(not item.floor for item in expr.items) > _MOST_OPTIONAL_PARTS:
        raise TooCostly("it is too large to compile")


class _Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[Expr, str] = {}
        self._terminals: dict[Expr, str] = {}
        self._orders: dict[Expr, str] = {}
        self._pending: list[Expr] = []
        self._length = 0

    def write(self, root: Expr) -> str:
        start = f"start: {self._rule(root)}"
        for item in self._pending:
            body = item.body if isinstance(item, g.Rule) else item
            self._define(self._names[item], body.source if isinstance(body, g.Foreign) else self._rule(body))
        return "\n".join(["%llguidance {}", start, *self._lines, ""])

    def _define(self, name: str, source: str) -> None:
        give_way()
        self._length += len(source)
        if self._length > _LONGEST_SOURCE:
            raise TooCostly("it is too large to compile")
        self._lines.append(f"{name}: {source}")

    def _name(self, expr: Expr) -> str:
        if expr not in self._names:
            self._names[expr] = f"{expr.name if isinstance(expr, g.Rule) else 'part'}_{len(self._names)}"
            self._pending.append(expr)
        return self._names[expr]

    def _rule(self, expr: Expr, depth: int = 0) -> str:
        if isinstance(expr, g.Text):
            return self._terminal(expr)
        if isinstance(expr, g.Rule | g.Foreign) or (depth > _DEEPEST_GROUP and isinstance(expr, g.Alt | g.Repeat)):
            return self._name(expr)
        match expr:
            case g.Lexeme(item):
                return self._terminal(item, named=True)
            case g.Seq(items) if items:
                _check_length(expr)
                return " ".join([self._rule(item, depth) for item in items])
            case g.Alt(items) if items:
                return f"({' | '.join([self._rule(item, depth + 1) for item in items])})"
            case g.Repeat(item, least, most):
                return f"({self._rule(item, depth + 1)}){_count(least, most)}"
            case g.Token(token, negated):
                return f"<[{'^' * negated}{','.join(map(str, (token, *expr.also)))}]>"
            case g.AnyOrder():
                return f"{self._any_order(expr)}::{expr.seen:#x}"
        return self._terminal(expr)

    def _any_order(self, order: g.AnyOrder) -> str:
        """A parametric rule: its parameter has a bit for each item already written."""
        key = order.having(0)
        if key in self._orders:
            return self._orders[key]
        name = self._orders[key] = f"order_{len(self._orders)}"
        least, most = order.count
        optional, required = f"[0:{order.optional}]", f"[{order.optional}:{len(order.items)}]"
        complete = f"is_ones({required})" if order.required else "true"
        if least:
            complete = f"and({complete}, bit_count_ge({optional}, {least}))"
        options = []
        for index, item in enumerate(order.items):
            free = f"bit_clear({index})"
            if index < order.optional and most < order.optional:
                free = f"and({free}, bit_count_lt({optional}, {most}))"
            if order.waits[index] is not None:
                free = f"and({free}, bit_set({order.waits[index]}))"
            options.append(f"{self._rule(g.seq(order.separator, item))} {name}::set_bit({index}) %if {free}")
        if order.extra is not NEVER:
            condition = "" if order.waits[-1] is None else f" %if bit_set({order.waits[-1]})"
            options.append(f"{self._rule(g.seq(order.separator, order.extra))} {name}::_{condition}")
        self._define(f"{name}::_", "\n  | ".join([f'"" %if {complete}', *options]))
        return name

    def _terminal(self, expr: Expr, named: bool = False) -> str:
        source = self._terminals.get(expr) or self._regex(expr)
        if (named or len(source) > _INLINE_LENGTH) and not source.startswith("T_"):
            name = f"T_{len(self._lines)}"
            self._define(name, source)
            source = name
        self._terminals[expr] = source
        return source

    def _regex(self, expr: Expr) -> str:
        if isinstance(expr, g.Text):
            return json.dumps(expr.text, ensure_ascii=False).replace("\x7f", "\\u007f")
        _check_length(expr)
        if expr.weight <= _HEAVIEST_REGEX and expr.height <= _DEEPEST_REGEX and (pattern := _pattern(expr)):
            return f"/{pattern}/"
        match expr:
            case g.Chars(ranges):
                return f"/{_class(ranges)}/"
            case g.Group(items) if items:
                joint = " " if isinstance(expr, g.Seq) else " | " if isinstance(expr, g.Alt) else " & "
                return f"({joint.join(map(self._terminal, items))})"
            case g.Not(item):
                return f"(~{self._terminal(item)})"
            case g.Repeat(item, least, most):
                return f"({self._terminal(item)}{_count(least, most)})"
        return '""' if expr is EMPTY else "/[^\\s\\S]/"
