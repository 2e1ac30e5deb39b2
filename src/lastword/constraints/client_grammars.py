"""Where in the turn a client's GBNF applies: to the answer, to the whole turn, or from a trigger on."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from lastword.base.symbols import FIRST_MARKER, MARK, mark
from lastword.core.request import Gbnf, Trigger
from lastword.core.vocabulary import TAG, Vocabulary
from lastword.grammar import expr as g
from lastword.grammar.expr import ANYTHING, EMPTY, NEVER, Expr, GrammarError
from lastword.grammar.gbnf import Terminals, read_gbnf
from lastword.grammar.lexing import cut_into_lexemes
from lastword.grammar.limits import SECONDS
from lastword.grammar.regex import read_regex
from lastword.grammar.walk import Walker
from lastword.turn.formats import TurnFormat
from lastword.turn.layout import Start
from lastword.turn.prompt.prompts import Prompter

_TRIGGER_STEPS = 2_000
_FIRST_GROUP = re.compile(r"(?:\\.|\[(?:\\.|[^\]\\])*\]|\(\?[^()]*\)|[^(\\\[|])*(?=\((?!\?))", re.DOTALL)


class ClientGrammar(NamedTuple):
    expr: Expr
    whole_turn: bool
    """If set, `expr` is not yet cut into lexemes."""
    notes: tuple[str, ...]


def read_client_grammar(gbnf: Gbnf, prompter: Prompter, format: TurnFormat) -> ClientGrammar:
    vocabulary = prompter.vocabulary
    frame = vocabulary.marked("\n".join(format.frame_markup()))
    turn_markers = {*MARK.findall(frame), *TAG.findall(frame)}
    spelled: list[str] = []

    def quoted(text: str) -> Expr:
        spelled.append(marked := vocabulary.marked(text))
        for end in prompter.end_tokens:  # The turn ends where the grammar does.
            marked = marked.replace(mark(end), "")
        return g.literal(marked)

    def token(name: str | int, negated: bool) -> Expr:
        if isinstance(name, int) and name >= len(vocabulary):
            raise GrammarError(f"the vocabulary has no token {name}")
        text = vocabulary.text(name) if isinstance(name, int) else name
        if text in vocabulary.marker_ids:
            # "Any token but this marker" is any text; llguidance's masks are far faster for characters.
            return g.ANY_CHAR if negated else quoted(text)
        if isinstance(name, str) and len(vocabulary.encode(text)) != 1:
            raise GrammarError(f"the vocabulary has no token {name}")
        return g.Token(name if isinstance(name, int) else vocabulary.encode(text)[0], True) if negated else quoted(text)

    expr, notes = read_gbnf(gbnf.source, Terminals(quoted, token))
    if gbnf.triggers:
        return ClientGrammar(_lazy(expr, gbnf.triggers, vocabulary, format), False, notes)
    if any(marker in text for text in spelled for marker in turn_markers):
        return ClientGrammar(expr, True, notes)
    return ClientGrammar(cut_into_lexemes(expr), False, notes)


def fit_to_turn(expr: Expr, any_turn: Expr, start: Start, prompter: Prompter) -> Expr:
    """A grammar for the whole turn, less the markup that the prompt has already written."""
    walker, marked = Walker(seconds=SECONDS), prompter.vocabulary.marked
    written = [""]
    if (reasoning := prompter.format.reasoning) and start is not Start.MAY_REASON:
        opener, closer = reasoning.open[0].strip(), reasoning.close.strip()
        written = [opener + space for space in ("\n", "")]
        if start is not Start.REASONING:
            gaps = (reasoning.gap, "") if start is Start.NO_REASONING else ("",)
            inside = ("\n\n", "\n", "")
            written = [lead + closer + gap for lead in (*(opener + s for s in inside), "") for gap in gaps]
        written.append("")
    for text in written:
        rest = walker.after(expr, marked(text))
        if rest is not NEVER and _overlap(rest, any_turn, walker):
            return cut_into_lexemes(rest)
    raise GrammarError(
        f"it spells the turn's markers, but no turn can match it. This turn is: {_shape(prompter.format, start)}"
    )


def _overlap(one: Expr, other: Expr, walker: Walker) -> bool:
    """Whether two languages share a text. A search that finds no end to its states gives them the benefit of doubt."""
    pending, seen = deque([(one, other)]), set[tuple[Expr, Expr]]()
    while pending and len(seen) < 2_000:
        one, other = pending.popleft()
        if one.nullable and other.nullable:
            return True
        for symbol, _ in walker.classes(one, other):
            pair = walker.step(one, symbol), walker.step(other, symbol)
            if NEVER not in pair and pair not in seen:
                seen.add(pair)
                pending.append(pair)
    return bool(pending)


def _shape(format: TurnFormat, start: Start) -> str:
    shape = f"{format.answer.open[0]}ANSWER{format.answer.close}"
    if (reasoning := format.reasoning) and start in (Start.MAY_REASON, Start.REASONING):
        opener = reasoning.open[0] if start is Start.MAY_REASON else ""
        shape = f"{opener}REASONING{reasoning.close}{reasoning.gap}{shape}"
    return repr(shape)


def _lazy(expr: Expr, triggers: tuple[Trigger, ...], vocabulary: Vocabulary, format: TurnFormat) -> Expr:
    """Free text, and from the first trigger on the grammar, which is fed the trigger too."""
    reasoning, walker = format.reasoning, Walker(seconds=SECONDS)
    if any(isinstance(trigger.value, int) and not 0 <= trigger.value < len(vocabulary) for trigger in triggers):
        raise GrammarError("a trigger names a token that the vocabulary does not have")
    texts = [vocabulary.text(t.value) if isinstance(t.value, int) else t.value for t in triggers]
    if reasoning and any(reasoning.close.strip() in text.replace("\\", "") for text in texts):
        rest = walker.after(expr, vocabulary.marked(reasoning.close.strip()))
        if rest is not NEVER and (spaced := walker.after(rest, vocabulary.marked(reasoning.gap))) is not NEVER:
            rest = spaced
        return cut_into_lexemes(expr if rest is NEVER else rest)
    in_text: list[tuple[Expr, Expr]] = []
    by_marker: list[str] = []
    for trigger, text in zip(triggers, texts, strict=True):
        if trigger.kind in ("pattern", "full_pattern"):
            named = [name for name in vocabulary.marker_ids if name in text.replace("\\", "")]
            by_marker += map(vocabulary.marked, named)
            in_text += [] if named else [_split_pattern(text, anchored=trigger.kind == "full_pattern")]
        elif MARK.match(marked := vocabulary.marked(text)):
            by_marker.append(marked)
        else:
            in_text.append((ANYTHING, g.text(text)))
    fired = g.alt(*(g.seq(lead, fed) for lead, fed in in_text))
    free = g.without(ANYTHING, g.seq(fired, ANYTHING))
    options = []
    for marked in by_marker:
        options.append(g.seq(g.lexeme(free), g.literal(marked), cut_into_lexemes(walker.after(expr, marked))))
    for lead, fed in in_text:
        spellings: dict[Expr, list[Expr]] = {}
        for spelling, rest in _feedings(fed, expr, walker):
            spellings.setdefault(rest, []).append(spelling)
        for rest, found in spellings.items():
            first = g.without(g.seq(lead, g.alt(*found)), g.seq(fired, g.ANY_CHAR, ANYTHING))
            options.append(g.seq(g.lexeme(first), cut_into_lexemes(rest)))
    if g.alt(*options) is NEVER:
        raise GrammarError("no trigger can start it: a lazy grammar is fed its trigger, so root must begin with that")
    return g.alt(g.lexeme(free), *options)


def _split_pattern(source: str, anchored: bool) -> tuple[Expr, Expr]:
    """What comes before the first capture group, and the rest, which the grammar is fed."""
    before = found[0] if (found := _FIRST_GROUP.match(source)) else ""
    anchored |= source.startswith("^")
    lead, fed = (read_regex(part, anchored=True) for part in (before, source[len(before) :]))
    if not lead.exact or not fed.exact or fed.language.nullable:
        raise GrammarError(f"the trigger {source!r} matches empty text, or looks behind or refers back")
    return g.seq(EMPTY if anchored else ANYTHING, lead.language), fed.language


def _feedings(fed: Expr, grammar: Expr, walker: Walker) -> Iterator[tuple[Expr, Expr]]:
    """The shortest spellings of a trigger that the grammar accepts, each with what is then left of the grammar."""
    pending = deque([(EMPTY, fed, grammar)])
    for _ in range(_TRIGGER_STEPS):
        if not pending:
            return
        spelling, fed, grammar = pending.popleft()
        if fed.nullable:
            yield spelling, grammar
            continue
        onward: dict[tuple[Expr, Expr], list[tuple[int, int]]] = {}
        for span in walker.classes(fed, grammar):
            pair = walker.step(fed, span[0]), walker.step(grammar, span[0])
            if NEVER not in pair and span[0] < FIRST_MARKER:
                onward.setdefault(pair, []).append(span)
        pending += ((g.seq(spelling, g.chars(spans)), *pair) for pair, spans in onward.items())
