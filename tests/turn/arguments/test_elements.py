"""Arguments as nested elements, whether the markup that starts each tag is a token or text."""

import pytest
from support.servers import closed
from support.turns import Turn

from lastword.core.request import Regex, Tool
from lastword.core.vocabulary import Vocabulary
from lastword.turn.arguments.encodings import write_calls
from lastword.turn.formats import known_formats
from lastword.turn.prompt.prompts import Prompter
from lastword.turn.prompt.template import CHATML

FORMAT = known_formats()["minimax-elements"]
STOP = closed(
    port="string",
    hours={"type": "integer", "multipleOf": 3},
    later={"type": "array", "items": {"$ref": "#/$defs/stop"}},
)
SCHEMA = closed(
    code="string",
    note="string",
    first={"$ref": "#/$defs/stop"},
    loads={"type": "object", "additionalProperties": {"type": ["number", "null"]}},
    flags={"type": "array", "items": {"type": "array", "items": {"type": "boolean"}}, "maxItems": 2},
) | {"$defs": {"stop": STOP}}
ARGUMENTS = {
    "code": "007",
    "note": "",
    "first": {"port": "<b>Brest</b>\n", "hours": 3, "later": [{"port": "12", "hours": 6, "later": []}]},
    "loads": {"item": 1.5, "salt": None},
    "flags": [[True, False], []],
}


@pytest.fixture(params=[[], ["]<]minimax[>["]], ids=["text", "token"])
def prompter(request):
    return Prompter(CHATML, Vocabulary.of_bytes(["<|im_start|>", *request.param], "<|im_end|>"), FORMAT)


def test_the_schema_gives_each_value_its_type(prompter):
    turn = Turn.of(prompter, tools=(Tool("sail", parameters=SCHEMA), Tool("wait")))
    calls = [("sail", ARGUMENTS), ("wait", {})]
    assert turn.accepts(text := write_calls(FORMAT.calls, calls))
    assert turn.read(text) == ("", "", calls)
    for wrong in ({"flags": [[], [], []]}, {"first": "Brest"}, {"loads": {"salt": "much"}}, {"code": ["7"]}):
        assert not turn.accepts(write_calls(FORMAT.calls, [("sail", ARGUMENTS | wrong)]))
    assert not turn.accepts(text.replace("</code>", "</note>"))


def test_a_tool_with_a_grammar_gets_its_text(prompter):
    turn = Turn.of(prompter, tools=(Tool("dial", parameters=closed(input="string"), grammar=Regex("[0-9]+")),))
    assert turn.accepts(text := write_calls(FORMAT.calls, [("dial", {"input": "112"})]))
    assert turn.read(text)[2] == [("dial", {"input": "112"})]
    assert not turn.accepts(text.replace("112", "one"))
