"""Read a client's Lark grammar into a grammar expression. Its terminals are matched in any way that parses."""

from __future__ import annotations

import re

from lastword.base.symbols import LAST_CHAR, SURROGATE
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr, GrammarError
from lastword.grammar.gbnf import MAX_LENGTH, MAX_NESTING, MAX_REPEAT, resolved
from lastword.grammar.limits import SECONDS, TooCostly, depth_checked
from lastword.grammar.regex import read_regex, regex
from lastword.grammar.scanning import RuleReader
from lastword.grammar.walk import Walker

_FUEL = 400_000
_NAME = r"[A-Za-z_](?:\w|-(?!>))*+"
_COMMENT = r"(?://|#)[^\n]*"
_STRING = r'"((?:[^"\\\n]|\\.)*+)"'
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "b": "\b", '"': '"', "\\": "\\", "/": "/"}
_CHARACTER = re.compile(r"\\[pPux]\{\w*\}|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
_DEPENDS_ON_A_LEXER = re.compile(r"\(\?[=!]|[*+?}]\?")
"""Lookahead and lazy repetition choose where a terminal ends."""

_DECIMAL = r"(\d+\.\d*|\.\d+)"
_FLOAT = rf"(\d+[eE][+-]?\d+|{_DECIMAL}([eE][+-]?\d+)?)"
_COMMON = {
    "DIGIT": r"\d", "HEXDIGIT": r"[a-fA-F\d]", "INT": r"\d+", "SIGNED_INT": r"[+-]?\d+", "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT, "SIGNED_FLOAT": rf"[+-]?{_FLOAT}", "NUMBER": rf"{_FLOAT}|\d+",
    "SIGNED_NUMBER": rf"[+-]?({_FLOAT}|\d+)", "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]", "UCASE_LETTER": "[A-Z]", "LETTER": "[a-zA-Z]", "WORD": "[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*", "WS_INLINE": r"[ \t]+", "WS": r"[ \t\f\r\n]+", "CR": r"\r", "LF": r"\n",
    "NEWLINE": r"(\r?\n)+", "SH_COMMENT": r"#[^\n]*", "CPP_COMMENT": r"//[^\n]*", "SQL_COMMENT": r"--[^\n]*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
}  # fmt: skip


@depth_checked
def read_lark(source: str) -> Expr:
    """The `start` rule. Rules that are regular are written out in place; none is cut into lexemes yet."""
    if len(source) > MAX_LENGTH:
        raise GrammarError(f"the grammar is longer than {MAX_LENGTH:,} characters")
    if SURROGATE.search(source):
        raise GrammarError("the grammar holds a lone surrogate, which is not a character")
    # Reading gets more time, since a process's first patterns also build its tables of Unicode.
    reader = _Reader(source, Walker(_FUEL, 2 * SECONDS))
    reader.read()
    walker = Walker(_FUEL, SECONDS)
    done: set[Expr] = set()
    for rule in reader.rules.values():
        onward, beginning = _split_left_recursion(rule.body, rule, done, walker)
        rule.body = g.seq(beginning, g.repeat(onward))
        done.add(rule)
    return resolved(reader, "start", walker)


def _split_left_recursion(expr: Expr, rule: g.Rule, done: set[Expr], walker: Walker) -> tuple[Expr, Expr]:
    """Two expressions such that `expr` is `rule first | second`. It looks through the rules that are `done`."""
    walker.spend()
    if expr is rule:
        return EMPTY, NEVER
    onward = beginning = NEVER
    match expr:
        case g.Rule(body) if expr in done:
            onward, beginning = _split_left_recursion(body, rule, done, walker)
        case g.Seq([head, *tail]) if not expr.regular:
            onward, beginning = (g.seq(half, *tail) for half in _split_left_recursion(head, rule, done, walker))
        case g.Alt(items) if not expr.regular:
            halves = [_split_left_recursion(item, rule, done, walker) for item in items]
            onward, beginning = (g.alt(*side) for side in zip(*halves, strict=True))
        case g.Repeat(item, least, most) if not expr.regular:
            rest = g.repeat(item, max(least - 1, 0), most and most - 1)
            onward, beginning = (g.seq(half, rest) for half in _split_left_recursion(item, rule, done, walker))
            beginning = g.alt(beginning, NEVER if least else EMPTY)
    return onward, expr if onward is NEVER else beginning


class _Reader(RuleReader):
    def __init__(self, source: str, walker: Walker) -> None:
        super().__init__(source, "lark")
        self._walker = walker
        self._ignored: list[Expr] = []
        self._gap = g.Rule("gap")
        """What `%ignore` allows before each terminal of a rule, and at the end."""
        self._in_terminal = False

    def _skip_space(self, lines: bool) -> None:
        self._take(rf"(?:\s+|{_COMMENT})*+" if lines else rf"(?:[^\S\n]+|\\\r?\n|{_COMMENT})*+")

    def _define(self, name: str, body: Expr, position: int) -> None:
        if name in self.defined_at:
            raise self.error(f"'{name[:80]}' is defined twice", position)
        self.defined_at[name] = position
        self._rule(name, position).body = body

    def read(self) -> None:
        self._skip_space(lines=True)
        while self.position < len(self.source):
            self._walker.spend()
            self._statement()
            self._skip_space(lines=False)
            if not self._take(r"\n|\Z"):
                raise self.error(f"unexpected {self.source[self.position]!r}")
            self._skip_space(lines=True)
        self._refuse_undefined("start")
        self._gap.body = g.repeat(g.alt(*self._ignored))
        if self._ignored:
            inner = self.rules["start, inside %ignore"] = self.rules["start"]
            self.defined_at["start, inside %ignore"] = self.defined_at["start"]
            self.rules["start"] = g.Rule("lark", g.seq(inner, self._gap))

    def _statement(self) -> None:
        if head := self._take(rf"[?!]{{0,2}}({_NAME})(?:\.-?\d+)?[ \t]*:"):
            self._in_terminal = head[1].isupper()
            self._define(head[1], self._choice(0), head.start())
        elif self._take(r"%ignore\b"):
            self._in_terminal = True
            self._ignored.append(self._choice(0))
        elif found := self._take(rf"%import[ \t]+common\.(\w+)(?:[ \t]*->[ \t]*({_NAME}))?"):
            self._import(found[1], found[2] or found[1])
        elif found := self._take(r"%import[ \t]+common[ \t]*\(([\w\s,]*)\)"):
            for name in found[1].replace(",", " ").split():
                self._import(name, name)
        elif found := self._take(r"(?!%llguidance\s*\{\s*\})%\w{1,20}"):
            raise self.error("only common can be imported" if found[0] == "%import" else f"{found[0]} is not supported")
        elif not self._take(r"%llguidance\s*\{\s*\}"):
            raise self.error("expected a rule, 'name: ...', with no parameters or attributes,")

    def _import(self, name: str, alias: str) -> None:
        if name not in _COMMON:
            raise self.error(f"common has no terminal '{name[:80]}'")
        self._define(alias, regex(_COMMON[name]), self.position)

    def _choice(self, depth: int) -> Expr:
        if depth > MAX_NESTING:
            raise self.error(f"groups nest more than {MAX_NESTING} deep")
        options: list[list[Expr]] = [[]]
        while True:
            self._walker.spend()
            self._skip_space(lines=depth > 0)
            if self._take(rf"(?:\s+|{_COMMENT})*+\|"):
                options.append([])
            elif (item := self._atom(depth)) is not None:
                options[-1].append(self._repeated(item))
            elif not self._take(rf"->[ \t]*{_NAME}"):  # An alias only names a node of Lark's tree.
                return g.alt(*(g.seq(*items) for items in options))

    def _atom(self, depth: int) -> Expr | None:
        if opener := self._take(r"[(\[]"):
            inner, closer = self._choice(depth + 1), ")" if opener[0] == "(" else "]"
            if not self._take(re.escape(closer)):
                raise self.error(f"expected '{closer}' for the '{opener[0]}' that opens", opener.start())
            return inner if closer == ")" else g.optional(inner)
        if (name := self._take(_NAME)) and not name[0].isupper():
            if self._in_terminal:
                raise self.error(f"a terminal cannot use the rule '{name[0][:80]}'")
            return self._rule(name[0], name.start())
        terminal = self._rule(name[0], name.start()) if name else self._literal()
        return terminal if terminal is None or self._in_terminal else g.seq(self._gap, terminal)

    def _literal(self) -> Expr | None:
        if found := self._take(rf"{_STRING}[ \t]*\.\.[ \t]*{_STRING}"):
            low, high = self._unescaped(found[1]), self._unescaped(found[2])
            if len(low) != 1 or len(high) != 1 or high < low:
                raise self.error("a range needs two characters, in order,")
            return g.chars([(ord(low), ord(high))])
        if found := self._take(rf"{_STRING}(i\b)?"):
            text = self._unescaped(found[1])
            return self._pattern(re.escape(text), "i") if found[2] else g.text(text)
        if found := self._take(r"/((?:[^/\\\n]|\\.)++)/([a-z]*)"):
            return self._pattern(found[1], found[2].replace("u", ""))
        if found := self._take(r"%\w{1,20}"):
            raise self.error(f"{found[0]} is not supported")
        return None

    def _pattern(self, source: str, flags: str) -> Expr:
        if set(flags) - set("ims"):
            raise self.error("a pattern's flags must be among i, m, s and u")
        self._walker.spend(len(source))
        try:
            language, exact = read_regex(f"(?{flags}){source}" if flags else source, anchored=True)
        except TooCostly as error:
            raise self.error(f"{error}: see the pattern that ends") from None
        except GrammarError as error:
            raise self.error(f"{error} that ends") from None
        if not exact or _DEPENDS_ON_A_LEXER.search(_CHARACTER.sub("x", source)):
            raise self.error("lookaround, lazy repetition, back-references and word boundaries cannot be enforced")
        return language

    def _unescaped(self, quoted: str) -> str:
        def character(escape: re.Match[str]) -> str:
            if escape[4]:
                return _ESCAPES.get(escape[4], escape[0])
            code = int(escape[1] or escape[2] or escape[3], 16)
            if code > LAST_CHAR or 0xD800 <= code <= 0xDFFF:
                raise self.error(f"{escape[0]} is not a character")
            return chr(code)

        return _ESCAPE.sub(character, quoted)

    def _repeated(self, item: Expr) -> Expr:
        self._skip_space(lines=False)
        if sign := self._take("[?*+]"):
            return g.repeat(item, int(sign[0] == "+"), 1 if sign[0] == "?" else None)
        count = self._take(r"~ *([0-9]{1,9})( *\.\. *([0-9]{1,9}))?") or self._take(
            r"\{ *([0-9]{1,9}) *(, *([0-9]{0,9}) *)?\}"
        )
        if not count:
            return item
        least = int(count[1])
        most = int(count[3]) if count[3] else None if count[2] else least
        if not least <= (least if most is None else most) <= MAX_REPEAT:
            raise self.error(f"a repetition's bounds must be in order, and at most {MAX_REPEAT:,}")
        return g.repeat(item, least, most)
