"""Values in the dialects of JSON that calls are written in: their grammar, and their translation to JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache

from lastword.base.symbols import MARK
from lastword.grammar import expr as g
from lastword.grammar.expr import NEVER, Expr
from lastword.grammar.regex import regex
from lastword.schema.syntax import Syntax, escaped

_WORDS = {"True": "true", "False": "false", "None": "null"}
_LONGEST_KEY = 200
_AFTER_COLON = re.compile(r"[^\x00-\x1f,<\[\]{}]+")
"""What can follow a colon inside a bare key, and not be taken for a value and the next key."""
_ANY_BYTES = g.And((g.Not(NEVER),))
"""llguidance sees at once that nothing is left without this. With any *text* it would try every length first."""


def alternatives(expr: Expr) -> list[Expr]:
    """Each without the lexeme around it."""
    if isinstance(expr, g.Alt):
        return [part for item in expr.items for part in alternatives(item)]
    return [expr.item if isinstance(expr, g.Lexeme) else expr]


def raw_text(language: Expr, closer: str) -> Expr:
    """Unescaped text and its closer. Where that is plain text, the text before it cannot hold it."""
    text, *rest = MARK.split(closer, maxsplit=1)
    if rest:
        return g.seq(g.lexeme(g.seq(language, g.text(text))), g.literal("".join(rest)))
    # The closer stays outside the intersection, or llguidance would search through a long `maxLength` for it.
    overlaps = (g.text(closer[:size]) for size in range(1, len(closer)) if closer.startswith(closer[size:]))
    too_early = g.seq(g.ANYTHING, g.alt(g.seq(g.text(closer), _ANY_BYTES), *overlaps))
    return g.lexeme(g.seq(g.without(language, too_early), g.text(closer)))


@dataclass(frozen=True)
class PythonSyntax(Syntax):
    """JSON, and what Python's `repr` makes of it, since templates show both to the model."""

    quotes: tuple[str, ...] = ('"',)
    bare: str = ""
    """Control characters that need no escape."""
    never: Expr = field(default_factory=lambda: NEVER)
    """Text that would end the value early."""

    def word(self, value: bool | None) -> Expr:
        return g.alt(g.text(json.dumps(value)), g.text(repr(value)))

    def string(self, language: Expr) -> Expr:
        return g.lexeme(g.without(self._quoted(language), g.containing(self.never)))

    def constant(self, value: str) -> Expr:
        return self._quoted(g.text(value))

    def _quoted(self, language: Expr) -> Expr:
        return g.alt(*(g.seq(g.text(q), escaped(language, q, self.bare), g.text(q)) for q in self.quotes))


@dataclass(frozen=True)
class DelimitedSyntax(PythonSyntax):
    """Bare keys, and raw strings between two delimiters."""

    with_colons: frozenset[str] = frozenset()
    """The names that may stand bare although they hold a colon."""

    def string(self, language: Expr) -> Expr:
        return g.seq(g.literal(self.quotes[0]), raw_text(language, self.quotes[0]))

    def constant(self, value: str) -> Expr:
        return g.literal(self.quotes[0] + value + self.quotes[0])

    def separator(self, sign: Expr) -> Expr:
        """Whitespace before a colon would be read as a part of the bare key."""
        return g.lexeme(g.seq(sign, self.gap)) if sign == self.colon else super().separator(sign)

    def key(self, language: Expr) -> Expr:
        return g.alt(g.lexeme(g.both(language, bare_keys(":"))), self.string(language))

    def constant_key(self, name: str) -> Expr:
        return g.text(name) if name in self.with_colons or is_bare(name, ":") else self.constant(name)


def _bare_key(ends: str) -> str:
    """Templates write any key as it is. A quote, a closing bracket or a space at its edge is the model's syntax."""
    never = r"\x00-\x1f" + "".join(f"\\u{ord(char):04x}" for char in ends)
    return rf"""[^{never} "'<,)\]}}]([^{never}]{{0,{_LONGEST_KEY - 2}}}[^{never} ])?"""


@lru_cache(maxsize=32)
def bare_keys(ends: str) -> Expr:
    """The keys that can stand without quotes, where any character of `ends` ends a key."""
    return regex(_bare_key(ends))


def is_bare(key: str, ends: str) -> bool:
    return re.fullmatch(_bare_key(ends), key) is not None


def bare_with_colons(names: Collection[str]) -> frozenset[str]:
    """Of a schema's names, those like `og:title` that cannot be taken for another name and the start of its value."""

    def is_plain(name: str) -> bool:
        head, *rest = parts = name.split(":")
        starts = (":".join(parts[:count]) for count in range(1, len(parts)))
        return is_bare(head, ":") and all(map(_AFTER_COLON.fullmatch, rest)) and not any(s in names for s in starts)

    return frozenset(name for name in names if ":" in name and len(name) <= _LONGEST_KEY and is_plain(name))


def in_quotes(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


class Translator:
    """Turns one value into JSON as it arrives. JSON stays as it is, and `(key=value)` is an object."""

    _WORD = re.compile(r"""[^\x00-\x20"'<,:=()\[\]{}\ud800-\udfff]+""")

    def __init__(self, delimiter: str = "", with_colons: Collection[str] = ()) -> None:
        self.done = False
        self._delimiter = delimiter
        self._quote = ""
        self._with_colons = with_colons
        self._brackets: list[str] = []
        self._key_end = ""
        """Where a bare key may come next, the sign that would end it."""

    def translate(self, text: str, final: bool = False) -> tuple[str, int]:
        """The JSON for as much of `text` as is certain, and how much that was."""
        output, used = [], 0
        while used < len(text) and not self.done:
            translated, size = (self._inside if self._quote else self._outside)(text, used, final)
            if not size:
                break
            output.append(translated)
            used += size
        return "".join(output), used

    def _outside(self, text: str, at: int, final: bool) -> tuple[str, int]:
        char = text[at]
        if self._delimiter and char == self._delimiter[0]:
            if not text.startswith(self._delimiter, at):
                return "", 0
            self._quote, self._key_end = self._delimiter, ""
            return '"', len(self._delimiter)
        if self._key_end and char not in " \t\r\n\"')}":
            return self._bare_key(text, at)
        if word := self._WORD.match(text, at):
            if word.end() == len(text) and not final:
                return "", 0
            return _WORDS.get(word[0], word[0]), len(word[0])
        if char in "\"'":
            self._quote = char
        elif char in "([{":
            self._brackets.append(char)
        elif char in ")]}":
            del self._brackets[-1:]
            self.done = not self._brackets
        if not char.isspace():
            self._key_end = self._sign_after_keys() if char in "({," else ""
        return {"'": '"', "(": "{", ")": "}", "=": ": "}.get(char, char), 1

    def _sign_after_keys(self) -> str:
        """Empty where no keys stand bare."""
        if self._brackets[-1:] == ["("]:
            return "="
        return ":" if self._delimiter and self._brackets[-1:] == ["{"] else ""

    def _bare_key(self, text: str, at: int) -> tuple[str, int]:
        end = text.find(self._key_end, at)
        for name in self._with_colons:
            seen = text[at : at + len(name) + 1]
            if seen == f"{name}:":
                end = at + len(name)
                break
            if f"{name}:".startswith(seen):
                return "", 0
        if end < 0:
            return "", 0
        self._key_end = ""
        return f'"{in_quotes(text[at:end])}"', end - at

    def _inside(self, text: str, at: int, final: bool) -> tuple[str, int]:
        quote = self._quote
        if text.startswith(quote, at):
            self._quote = ""
            return '"', len(quote)
        if quote == self._delimiter:
            undecided = len(text) - at < len(quote) and quote.startswith(text[at:])
            return ("", 0) if undecided else (in_quotes(text[at]), 1)
        if text[at] != "\\":
            return in_quotes(text[at]), 1
        escape = text[at : at + 2]
        return ("", 0) if len(escape) < 2 else ("'" if escape == "\\'" else escape, 2)
