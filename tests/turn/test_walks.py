"""Whatever a turn's grammar allows, its parser reads, however the text is cut."""

import random
from itertools import pairwise

import jsonschema
import pytest
from support.servers import closed
from support.turns import Turn, from_description, summary

from lastword.core.request import JsonSchema, Tool
from lastword.turn.formats import known_formats

RICH = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "code": {"type": "string", "pattern": "^[a-c]{2,4}$"},
        "mode": {"enum": ["3", "on", 3, None, True]},
        "count": {"type": "integer", "minimum": -5, "maximum": 40},
        "maybe": {"type": ["string", "null"], "maxLength": 6},
        "a b": {"type": "boolean"},
        "items": {"type": "array", "maxItems": 2, "items": closed(x="number", y={"type": "string", "maxLength": 9})},
        "free": {},
    },
    "required": ["text", "count"],
}
SCHEMAS = {
    "get": RICH,
    "get_all": {"type": "object", "properties": {}},
    "map": {"type": "object", "additionalProperties": {"type": "integer"}},
}
TOOLS = tuple(Tool(name, parameters=schema) for name, schema in SCHEMAS.items())
ANSWER = closed(name={"type": "string", "maxLength": 30})
REQUESTS = {
    "auto": {"tools": TOOLS},
    "required": {"tools": TOOLS, "tool_choice": "required"},
    "either": {"tools": TOOLS, "constraint": JsonSchema(ANSWER), "parallel_calls": False},
    "none": {"tools": TOOLS, "tool_choice": "none"},
}


def regrouped(units, pick):
    cuts = sorted({0, len(units), *(pick.randrange(len(units) + 1) for _ in range(len(units) // 4))})
    return ["".join(units[start:end]) for start, end in pairwise(cuts)]


@pytest.mark.parametrize("tags_are_tokens", [False, True])
@pytest.mark.parametrize("name", known_formats())
def test_random_turns_parse_and_validate(name, tags_are_tokens):
    prompter, pick, calls_seen = from_description(name, tags_are_tokens), random.Random(name), 0
    for kind, fields in REQUESTS.items():
        turn = Turn.of(prompter, **fields)
        for units in filter(None, (turn.walk(pick, most=1200) for _ in range(6))):
            text = prompter.vocabulary.spelled("".join(units))
            pieces = turn.pieces(units)
            _, content, calls = read = summary(pieces)
            assert summary(turn.pieces(["".join(units)])) == summary(turn.pieces(regrouped(units, pick))) == read, text
            fault = turn.plan.fault(pieces)
            assert fault is None or fault.endswith("a key twice"), text  # That is for a guard, and not for the grammar.
            for tool, arguments in calls:
                jsonschema.validate(arguments, SCHEMAS[tool])
            assert not (kind in ("required", "either") and calls and content), text
            assert len(calls) in {"required": range(1, 999), "either": (0, 1), "none": (0,)}.get(kind, range(999)), text
            calls_seen += len(calls)
    assert calls_seen
