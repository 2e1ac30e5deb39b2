"""Arguments that are one string under a client's grammar, in each encoding."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial, reduce

from lastword.base.symbols import MARK
from lastword.grammar import expr as g
from lastword.grammar.expr import Expr, GrammarError
from lastword.grammar.lexing import cut_into_lexemes
from lastword.grammar.limits import SECONDS
from lastword.grammar.walk import Walker
from lastword.schema.syntax import Syntax, escaped
from lastword.turn.arguments.literals import PythonSyntax, raw_text
from lastword.turn.formats import CallFormat

Progress = frozenset[int]
"""How many characters of a word may have just been written. A whole word stays written."""


def one_text(key: str, language: Expr, format: CallFormat, marked: Callable[[str], str], syntax: Syntax) -> Expr:
    """`language` may recur, and is not yet cut into lexemes."""
    if format.encoding == "tagged":
        head, _, closer = marked(format.argument).partition("$value")
        return g.seq(g.literal(head.replace("$key", key)), _raw(language, closer))
    if format.encoding == "elements":
        head, _, closer = marked(format.argument).replace("$key", key).partition("$value")
        lead = os.path.commonprefix([head, closer])
        return g.seq(g.literal(head), _raw(language, lead), g.literal(closer.removeprefix(lead)))
    if format.encoding == "pythonic":
        return syntax.enclosed("()", g.seq(g.text(f"{key}="), _quoted(language, syntax)), False)
    if format.encoding == "gemma":
        delimiter = marked(format.quotes[0])
        value = g.seq(g.literal(delimiter), _raw(language, delimiter))
    else:
        value = _quoted(language, syntax)
    return syntax.enclosed("{}", g.seq(syntax.constant_key(key), syntax.separator(syntax.colon), value), False)


def _quoted(language: Expr, syntax: Syntax) -> Expr:
    if language.regular:
        return syntax.string(language)
    quotes, bare = (syntax.quotes, syntax.bare) if isinstance(syntax, PythonSyntax) else (('"',), "")
    inside = {quote: _respelled(language, partial(escaped, quote=quote, bare=bare)) for quote in quotes}
    return cut_into_lexemes(g.alt(*(g.seq(g.text(quote), inside[quote], g.text(quote)) for quote in quotes)))


def _respelled(root: Expr, spell: Callable[[Expr], Expr]) -> Expr:
    """A copy of a grammar, with each of its regular parts spelled anew."""
    copies: dict[Expr, Expr] = {}

    def copy(expr: Expr) -> Expr:
        if expr not in copies and isinstance(expr, g.Rule):
            rule = copies[expr] = g.Rule(expr.name)
            rule.body = copy(expr.body)
        elif expr not in copies:
            copies[expr] = spell(expr) if expr.regular else g.rebuilt(expr, copy)
        return copies[expr]

    return copy(root)


def _raw(language: Expr, closer: str) -> Expr:
    walker = Walker(seconds=SECONDS)
    if language.regular:
        if walker.shortest(raw := raw_text(language, closer)) is None:
            raise GrammarError(f"all its texts hold {closer!r}, which ends an argument for this model")
        return raw
    # What is left of a recursive grammar without one word is far too large, so the word must be impossible.
    if not MARK.search(closer) and _ends_early(language, closer, walker):
        raise GrammarError(f"it is recursive and allows {closer!r}, which ends an argument for this model")
    return cut_into_lexemes(g.seq(language, g.literal(closer)))


def _ends_early(language: Expr, closer: str, walker: Walker) -> bool:
    """Whether a text and then `closer` may hold an earlier `closer`. Counted repetitions are taken as endless."""
    known: dict[tuple[g.Rule, int], Progress] = {}

    def after(progress: Progress, expr: Expr) -> Progress:
        walker.spend()
        match expr:
            case g.Text(text):
                return reduce(after, map(g.one_of, text), progress)
            case g.Chars():
                matched = {n + 1 for n in progress if n < len(closer) and walker.matches(expr, closer[n])}
                return progress & {0, len(closer)} | matched
            case g.Seq(items):
                return reduce(after, items, progress)
            case g.Alt(items):
                return Progress().union(*(after(progress, item) for item in items))
            case g.Repeat(item, least, _):
                progress = after(progress, item) if least else progress
                while not (more := after(progress, item)) <= progress:
                    progress |= more
                return progress
            case g.Rule():
                return Progress().union(*(known.setdefault((expr, n), Progress()) for n in progress))
        return Progress(range(len(closer) + 1))

    before, ending = None, Progress()
    while before != known:
        before = dict(known)
        ending = after(Progress([0]), g.seq(language, g.text(closer[:-1])))
        for rule, start in before:
            known[rule, start] |= after(Progress([start]), rule.body)
    return len(closer) in ending
