"""The grammars that a remote engine is sent: for a whole turn, for what is left of one, and for a single token."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from lastword.base.symbols import mark
from lastword.core.request import Gbnf
from lastword.core.vocabulary import Vocabulary
from lastword.decoding.sampler import Mask
from lastword.decoding.transcript import Transcript
from lastword.grammar import expr as g
from lastword.grammar.expr import NEVER, Expr, GrammarError
from lastword.grammar.lark import to_lark
from lastword.grammar.walk import Walker
from lastword.schema.multiples import Multiples
from lastword.turn.graph import END, Fork, Node, Prose
from lastword.turn.spelling import grammar_of

_FUEL = 200_000
"""For each token that is followed."""
_ESCAPE = re.compile(r"\\x\{([0-9a-f]{1,5})\}")
_TAG = re.compile(r"</?\w+>")
"""The engine takes an added token such as `<table>` for a special one."""


class Remainder:
    """What is left of one turn. For one thread at a time."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._walker = Walker()
        self._states: list[Expr] = []
        """What may follow each step."""

    def rewound(self, steps: int) -> None:
        del self._states[steps:]

    def lark(self) -> str | None:
        """None where no grammar can start: inside a character, or in a part that has no exact derivative."""
        task, steps, states = self._transcript.task, self._transcript.steps, self._states
        # A client's GBNF may have its own ideas about reasoning.
        hasty = task.budget.hasty if task.budget and not isinstance(task.request.constraint, Gbnf) else frozenset()
        try:
            turn, lark = _whole_turn(task.plan.expr, task.plan.graph, task.ends, hasty, task.plan.vocabulary)
            if not steps:
                return lark
            in_number = "%json" in lark and steps[-1].text[-1:] in Multiples.alphabet
            if self._transcript.in_character or in_number or "<[^" in lark:
                return None
            for step in steps[len(states) :]:
                self._walker.fuel = _FUEL
                states.append(self._walker.after(states[-1] if states else turn, step.text))
            return None if states[-1] is NEVER else _written(states[-1], task.plan.vocabulary)
        except GrammarError:
            return None


@lru_cache(maxsize=64)
def _whole_turn(
    expr: Expr, graph: Node, ends: frozenset[int], hasty: frozenset[int], vocabulary: Vocabulary
) -> tuple[Expr, str]:
    """The engine allows the tokenizer's one `eos` wherever a grammar may end, and fails on one that spells it."""
    turn = g.seq(expr, g.optional(g.alt(*map(g.Token, sorted(ends - {vocabulary.eos})))))
    if hasty and (thought := _left_early(graph, hasty - {vocabulary.eos})):
        turn = g.alt(turn, grammar_of(thought))
    return turn, _written(turn, vocabulary)


def _written(expr: Expr, vocabulary: Vocabulary) -> str:
    """The engine tokenizes text that is forced, and would trip over a special token that such text happens to spell."""
    lark = to_lark(expr)
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), lark.replace('" "', ""))
    if vocabulary.marked(text) != text or any(len(vocabulary.encode(tag)) == 1 for tag in set(_TAG.findall(text))):
        return lark.replace("%llguidance {}", '%llguidance {"no_forcing": true}', 1)
    return lark


def _left_early(start: Node, tokens: frozenset[int]) -> Node | None:
    """Reasoning that breaks off at one of `tokens`. With no logits to see, that is how to learn of the model's wish."""
    if isinstance(start, Prose) and start.is_reasoning:
        exits: dict[str, Node] = {mark(token): END for token in sorted(tokens)}
        return Prose(
            is_reasoning=True,
            exits=exits,
            may_end=True,
            trim_start=True,
            banned=tuple(start.exits),
            quoted=start.quoted,
        )
    if not isinstance(start, Fork):
        return None
    openings: dict[str, Node] = {}
    for text, target in start.edges.items():
        thought = _left_early(target, tokens) if isinstance(target, Prose) else None
        if thought:
            openings[text] = thought
    return Fork(openings) if openings else None


def one_token(mask: Mask, vocabulary: Vocabulary) -> str:
    """The grammar of any one token in `mask`, which is not empty."""
    allowed = np.isfinite(mask.apply(np.zeros(len(vocabulary), np.float32)))
    may_end = vocabulary.eos is not None and allowed[vocabulary.eos]
    if may_end:
        allowed[vocabulary.eos] = False
    runs = np.flatnonzero(np.diff(allowed, prepend=False, append=False)).reshape(-1, 2).tolist()
    ranges = ",".join(f"{first}-{beyond - 1}" for first, beyond in runs)
    if not ranges:
        start = '""'
    elif may_end:
        start = f"<[{ranges}]>?"
    else:
        start = f"<[{ranges}]>"
    return f"%llguidance {{}}\nstart: {start}\n"
