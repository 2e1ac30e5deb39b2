"""Seeded fuzzing of the two readers that see untrusted text. LASTWORD_FUZZ=N runs N times as many cases."""

import faulthandler
import os
import random
import re
from contextlib import suppress
from functools import cache

import pytest
from support.servers import closed
from support.turns import Turn, from_description

from lastword.base.symbols import MARK
from lastword.constraints.planner import Planner
from lastword.core.errors import RequestError
from lastword.core.events import Content, Reasoning, joined_calls
from lastword.core.request import Gbnf, JsonSchema, Message, Options, Request, Tool, Trigger
from lastword.turn.formats import known_formats

SCALE = int(os.environ.get("LASTWORD_FUZZ", "1"))
GRAMMARS = [
    'root ::= [a-z]+ "end" | "(" root ")"',
    'root ::= "[" (item ("," item)*)? "]"  # Lists.\nitem ::= root | "\\"" [^"\\\\]* "\\"" | [0-9]{1,3}',
    'root ::= <think> !</think>* </think> "\\n\\n" ("yes" | "no")',
    'root ::= a b | b\na ::= "\\x41\\u00e9" [\\]\\-^]? a?\nb ::= . <[97,99-100]> !<[98]> |',
]
GRAMMAR_PARTS = [
    *'"[]()|*+?{},-^\\.!<>#\n\r\0é😀',
    *(
        "::=",
        " root ",
        " a ",
        " item ",
        "\nroot ::= ",
        '"a"',
        '""',
        "[^]",
        "[z-a]",
        "()",
        "\\x",
        "\\ud800",
        "\\U0010FFFF",
    ),
    *("{0}", "{2,}", "{0,999}", "{99999}", "{9,1}", "<[0]>", "<[256]>", "<[999999999]>", '"</think>"', "<|im_end|>"),
]
TURN_PARTS = [*"\"'{}[](),:=<>\\/\n \0é😀", "\\u", "\\ud83d", "true", "None", "-1e", "save", "text", "count", "tags"]
SAVE = Tool("save", parameters=closed(text="string", count={"type": ["integer", "string"]}, tags={"type": "array"}))


@pytest.fixture(autouse=True)
def hangs_end_the_run():
    """A loop in native code would never see a signal or an exception."""
    faulthandler.dump_traceback_later(120 * SCALE, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def units(text):
    """Characters and markers, the least that a token can hold."""
    return [found[0] for found in re.finditer(f"(?s){MARK.pattern}|.", text)]


def mutated(text, parts, rng):
    text = units(text)
    for _ in range(rng.choice([1, 1, 2, 6])):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 4, 30])
        other = rng.randint(0, len(text))
        middle = rng.choice(
            [[], [rng.choice(parts)], [rng.choice(parts)], text[other : other + 12], text[start:end] * 20]
        )
        text = text[:start] + middle + text[end:]
    return "".join(text)


@cache
def planning():
    prompter = from_description("think", tags_are_tokens=True)
    return Planner(prompter), prompter.prompt(Request(messages=(Message("user", "Go."),)), Options())


def check_grammar(source, triggers=()):
    """Whether it compiled. One that does must give masks."""
    planner, prompt = planning()
    with suppress(RequestError):
        matcher = planner.plan(Request(constraint=Gbnf(source, triggers)), Options(), prompt).matcher.deep_copy()
        assert any(matcher.compute_bitmask()), source
        assert not matcher.is_error(), source
        return True
    return False


def test_any_grammar_is_compiled_or_refused():
    rng, cases = random.Random(1), 400 * SCALE
    lazy = [(), (), (), (Trigger("word", "["),), (Trigger("pattern", "[a-c(]+"),)]
    compiled = sum(
        check_grammar(mutated(rng.choice(GRAMMARS), GRAMMAR_PARTS, rng), rng.choice(lazy)) for _ in range(cases)
    )
    assert 0.1 < compiled / cases < 0.9


def meaning(pieces):
    texts = ["".join(piece.text for piece in pieces if isinstance(piece, kind)) for kind in (Reasoning, Content)]
    return texts, [(call.name, call.arguments) for call in joined_calls(pieces)]


def check_turn(turn, text):
    """A client's grammar for the whole turn can bring the parser any text at all."""
    pieces = turn.pieces([text])
    assert meaning(turn.pieces(units(text))) == meaning(pieces), ascii(text)
    assert not any(MARK.search(piece.text) for piece in pieces if isinstance(piece, Reasoning | Content)), text


@pytest.mark.parametrize("name", known_formats())
def test_the_parser_reads_any_text_the_same_however_it_is_cut(name):
    rng, prompter = random.Random(name), from_description(name, tags_are_tokens=True)
    parts = TURN_PARTS + [prompter.vocabulary.marked(markup) for markup in prompter.format.markup()]
    for wishes in ({"tool_choice": "required"}, {}, {"constraint": JsonSchema(closed(n="integer"))}):
        turn = Turn.of(prompter, tools=(SAVE,), **wishes)
        texts = ["".join(walk) for _ in range(2 * SCALE) if (walk := turn.walk(rng, most=400))]
        for _ in range(20 * SCALE):
            check_turn(turn, mutated(rng.choice(["", *texts]), parts, rng))
