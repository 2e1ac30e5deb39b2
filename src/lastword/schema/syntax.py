"""How values are spelled: JSON with a choice of whitespace, and the base for its dialects."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from lastword.base.symbols import LAST_CHAR
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr, GrammarError
from lastword.grammar.limits import depth_checked
from lastword.grammar.ranges import Ranges, common, complement
from lastword.grammar.regex import regex
from lastword.grammar.walk import Walker
from lastword.schema.numbers import between
from lastword.schema.source import Json, SchemaError

Whitespace = Literal["spaced", "compact", "flexible"]

_FLEXIBLE_GAP = regex(r"( |(\r?\n){1,2}[ \t]{0,64})?")
_WIDEST_GAP = regex(r"[ \t\r\n]{0,128}")
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_MOST_ESCAPED_RANGES = 16


@dataclass(frozen=True)
class Syntax:
    gap: Expr = EMPTY
    """What may stand inside brackets and around separators."""
    comma: Expr = field(default_factory=lambda: g.text(", "))
    colon: Expr = field(default_factory=lambda: g.text(": "))
    any_order: bool = False

    def word(self, value: bool | None) -> Expr:
        return g.text(json.dumps(value))

    def string(self, language: Expr) -> Expr:
        return g.lexeme(g.seq(g.text('"'), escaped(language, '"'), g.text('"')))

    def constant(self, value: str) -> Expr:
        return g.text(json.dumps(value, ensure_ascii=False))

    def key(self, language: Expr) -> Expr:
        return self.string(language)

    def constant_key(self, name: str) -> Expr:
        return self.constant(name)

    def separator(self, sign: Expr) -> Expr:
        return g.lexeme(g.seq(self.gap, sign, self.gap))

    def enclosed(self, brackets: str, filled: Expr, may_be_empty: bool) -> Expr:
        opener, closer = map(g.text, brackets)
        inside = g.alt(g.seq(filled, g.lexeme(g.seq(self.gap, closer))), closer if may_be_empty else NEVER)
        return g.seq(g.lexeme(g.seq(opener, self.gap)), inside)


SPACED = Syntax()
COMPACT = Syntax(EMPTY, g.text(","), g.text(":"))
FLEXIBLE = replace(COMPACT, gap=_FLEXIBLE_GAP)
FREE = replace(COMPACT, gap=_WIDEST_GAP)
"""What the model may write. Held to a layout that is not its own, it would close a container to avoid it."""


def json_syntax(whitespace: Whitespace, document: Json) -> Syntax:
    """How the reply is spelled: the request's choice, unless the schema's `x-guidance` has its own."""
    options = document.get("x-guidance", {}) if isinstance(document, dict) else {}
    if not isinstance(options, dict):
        raise SchemaError("#/x-guidance", "must be an object")
    syntax = {"spaced": SPACED, "compact": COMPACT, "flexible": FLEXIBLE}[whitespace]
    if options.get("whitespace_pattern") is not None:
        syntax = replace(COMPACT, gap=g.optional(_option(options, "whitespace_pattern", _WIDEST_GAP)))
    elif (flexible := options.get("whitespace_flexible")) is not None:
        if not isinstance(flexible, bool):
            raise SchemaError("#/x-guidance/whitespace_flexible", "must be true or false")
        syntax = FLEXIBLE if flexible else COMPACT
    if options.get("item_separator") is not None:
        syntax = replace(syntax, comma=_option(options, "item_separator", g.seq(_WIDEST_GAP, g.text(","), _WIDEST_GAP)))
    if options.get("key_separator") is not None:
        syntax = replace(syntax, colon=_option(options, "key_separator", g.seq(_WIDEST_GAP, g.text(":"), _WIDEST_GAP)))
    return syntax


def _option(options: dict[str, Json], name: str, allowed: Expr) -> Expr:
    try:
        if not isinstance(options[name], str):
            raise GrammarError("must be a pattern")
        language = g.both(regex(options[name]), allowed)
        if Walker().shortest(language) is None:
            raise GrammarError("matches nothing that JSON allows in that place")
    except GrammarError as error:
        raise SchemaError(f"#/x-guidance/{name}", str(error)) from None
    return language


@depth_checked
def escaped(language: Expr, quote: str, bare: str = "") -> Expr:
    """The spellings of a language's texts between two `quote` signs; control characters in `bare` may stand raw."""
    if isinstance(language, g.Repeat) and language.item == g.ANY_CHAR:
        return g.repeat(_spellings(((0, LAST_CHAR),), quote, bare, every_escape=True), language.least, language.most)
    return _escaped(language, quote, bare)


@lru_cache(maxsize=4096)
def _escaped(language: Expr, quote: str, bare: str, removed: bool = False) -> Expr:
    """A `removed` language must have all its spellings; a kept one may do without the rarest."""
    match language:
        case g.Text(text) if text.isascii() and text.isprintable() and not {quote, "\\", '"'} & set(text):
            return language
        case g.Text(text):
            return g.seq(*(_spellings(((ord(char), ord(char)),), quote, bare) for char in text))
        case g.Chars(ranges):
            return _spellings(ranges, quote, bare, most_ranges=None if removed else _MOST_ESCAPED_RANGES)
        case g.Not(item):
            return g.Not(_escaped(item, quote, bare, True))
    return g.rebuilt(language, lambda item: _escaped(item, quote, bare, removed))


@lru_cache(maxsize=4096)
def _spellings(
    ranges: Ranges, quote: str, bare: str, every_escape: bool = False, most_ranges: int | None = None
) -> Expr:
    """One character. Under a pattern, printable ASCII has no second spelling, which keeps the automaton small."""

    def has(char: str) -> bool:
        return any(low <= ord(char) <= high for low, high in ranges)

    must_escape = {*map(chr, range(32)), quote, "\\"} - set(bare)
    raw = common(ranges, complement((ord(char), ord(char)) for char in must_escape))
    short = {**_SHORT_ESCAPES, quote: quote, **({"/": "/"} if every_escape else {})}
    coded = common(ranges, ((0, LAST_CHAR),) if every_escape else ((0, 31), (127, LAST_CHAR)))
    codes = [_code(low, high) for low, high in coded[:most_ranges]]
    letters = g.one_of("".join(letter for char, letter in short.items() if has(char)))
    return g.alt(g.chars(raw), g.seq(g.text("\\"), g.alt(letters, g.seq(g.text("u"), g.alt(*codes)))))


def _code(low: int, high: int) -> Expr:
    """What follows the first `\\u` of a character in this range."""

    def units(first: int, last: int) -> Expr:
        return between(f"{first:04x}", f"{last:04x}", 16) if first <= last else NEVER

    def pairs(leads: tuple[int, int], trails: tuple[int, int]) -> Expr:
        return g.seq(units(*(0xD800 + n for n in leads)), g.text("\\u"), units(*(0xDC00 + n for n in trails)))

    single = units(low, min(high, 0xFFFF))
    if high <= 0xFFFF:
        return single
    (first, start), (last, end) = divmod(max(low - 0x10000, 0), 1024), divmod(high - 0x10000, 1024)
    if first == last or (start, end) == (0, 1023):
        return g.alt(single, pairs((first, last), (start, end)))
    edges = pairs((first, first), (start, 1023)), pairs((last, last), (0, end))
    return g.alt(single, pairs((first + 1, last - 1), (0, 1023)), *edges)
