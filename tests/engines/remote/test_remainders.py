"""From any point of any turn, the grammar that an engine is sent allows what the decoder's own matcher does."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from support.servers import closed
from support.turns import QUESTION, from_description

from lastword.core.request import Gbnf, JsonSchema, Options, Regex, Request, Tool
from lastword.decoding.rules.values import Values
from lastword.decoding.transcript import Pick
from lastword.engines import ModelFacts
from lastword.engines.remote.grammars import Remainder, one_token
from lastword.grammar.matching import new_matcher
from lastword.service import Service
from lastword.turn.prompt.template import CHATML

SCHEMA = closed(
    word={"type": "string", "pattern": "^(?!a)[a-cé]{1,4}$"},
    sevens={"type": "integer", "minimum": 10**4, "maximum": 10**7, "multipleOf": 7},
    items={"type": "array", "items": {"type": ["number", "null", "string"], "maxLength": 3}, "maxItems": 3},
)
WISHES = {
    "prose": {},
    "schema": {"constraint": JsonSchema(SCHEMA), "options": Options(json_whitespace="flexible")},
    "tools": {"tools": (Tool("first", parameters=SCHEMA), Tool("first_too")), "tool_choice": "required"},
    "tools or prose": {"tools": (Tool("note", parameters=closed(text="string")),)},
    "gbnf": {"constraint": Gbnf('root ::= ([a-z]+ "end" | "(" root ")")+ " "?')},
    "regex": {"constraint": Regex(r"(ab|a)*\d{2,5}é?")},
}


def allowed(matcher):
    return set(np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist())


def next_bytes(matcher, vocabulary):
    """Unlike a mask, this does not depend on how forced text would be tokenized."""
    return {token for token in range(len(vocabulary)) if matcher.validate_tokens([token])}


@pytest.fixture
def tokens_as_given(monkeypatch):
    """The walk has no model that could be heard out."""
    monkeypatch.setattr(Values, "before_append", lambda *_: None)


def check_walk(name, wish, seed, length=60, tags_are_tokens=False):
    prompter = from_description(name, tags_are_tokens)
    vocabulary, pick = prompter.vocabulary, random.Random(seed)
    engine = SimpleNamespace(
        facts=ModelFacts("", vocabulary, CHATML, {}),
        context_size=10**4,
        gives_logits=False,
        has_cheap_branches=False,
        close=None,
    )
    request = Request(messages=QUESTION, **WISHES[wish])
    decoder = Service(engine, turn_format=prompter.format).prepare(request)[0]
    remainder, guide, ends = Remainder(decoder.transcript), vocabulary.guide([vocabulary.eos]), decoder.task.ends
    phrases = [vocabulary.encode(vocabulary.marked(text)) for text in (*prompter.format.markup(), *'"]},é') if text]
    ahead, exact, changes = [], 0, decoder.transcript.watch()
    while not decoder.done and decoder.transcript.generated < length:
        matcher = decoder.transcript.matcher
        own = allowed(matcher)
        if lark := remainder.lark():
            exact += 1
            theirs, ours = next_bytes(new_matcher(guide, lark), vocabulary), next_bytes(matcher, vocabulary)
            may_add = set(ends if matcher.is_accepting() else ())
            if decoder.task.budget and decoder.transcript.parser.in_reasoning:
                may_add |= decoder.task.budget.hasty
            assert ours - ends <= theirs <= ours | may_add, vocabulary.decode(
                decoder.transcript.tokens[decoder.task.prompt_size :]
            )
        else:
            assert allowed(new_matcher(guide, one_token(decoder.mask(), vocabulary))) == own
        if not (ahead and ahead[0] in own):
            fitting = [phrase for phrase in phrases if phrase[0] in own - ends]
            ahead = list(pick.choice(fitting)) if fitting and pick.random() < 0.6 else [pick.choice(sorted(own))]
        decoder.commit(Pick(ahead.pop(0)))
        remainder.rewound(changes.take() - len(decoder.task.prompt))
    assert exact


@pytest.mark.parametrize("wish", WISHES)
@pytest.mark.parametrize("name", ["harmony", "gemma4", "seed"])
@pytest.mark.usefixtures("tokens_as_given")
def test_the_rest_of_a_turn_is_the_same_language(name, wish):
    check_walk(name, wish, seed=1)
