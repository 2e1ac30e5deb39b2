"""One sweep over the publishers' own chat templates."""

import json
import os
from functools import cache
from pathlib import Path

import pytest
from support.servers import closed
from support.turns import Turn, from_template

from lastword.cli.inspect import describe, table
from lastword.core.request import Call, JsonSchema, Message, Options, Request, Tool
from lastword.turn.formats import read_format
from lastword.turn.layout import Start
from lastword.turn.prompt.detect import probes
from lastword.turn.prompt.detect.detection import rendered_calls

DATA = Path(os.environ.get("LASTWORD_TEST_DATA", "absent"))
FACTS = json.loads((DATA / "template-facts.json").read_text()) if DATA.exists() else {}
CHAT = [name for name, facts in FACTS.items() if facts["chat"]]
THINKING = {"chat_template_kwargs": probes.THINKING_ON}
TOOLS = tuple(Tool(name, "Ztool", probes.PARAMETERS) for name in probes.NAMES)

pytestmark = pytest.mark.usefixtures("data")


@cache
def prompter_of(name):
    return from_template((DATA / "templates" / name).read_text(encoding="utf-8"))


def thought(turn, text):
    """The markup from the end of the prompt to the end of a thought."""
    reasoning = turn.prompter.format.reasoning
    assert turn.prompt.start in (Start.MAY_REASON, Start.REASONING)
    return reasoning.open[0] * (turn.prompt.start is Start.MAY_REASON) + text + reasoning.close + reasoning.gap


@pytest.mark.parametrize("name", CHAT)
def test_a_schema_binds_the_answer_and_not_the_reasoning(name):
    turn = Turn.of(prompter_of(name), THINKING, constraint=JsonSchema(closed(n="integer")))
    format, facts, idea, lead = turn.prompter.format, FACTS[name], "", ""
    if facts["reasoning_open"]:
        assert format.reasoning.open[0].strip().endswith(facts["reasoning_open"])
        assert format.reasoning.close.strip() == facts["reasoning_close"]
        assert (turn.prompt.start is Start.REASONING) == facts["prompt_opens_reasoning"]
        lead = thought(turn, idea := "Not {JSON} yet.")

    def answering(text):
        return lead + format.answer.open[0] + text + format.answer.close * bool(format.answer.open[0])

    assert turn.accepts(answering('{"n": 1}'))
    assert turn.read(answering('{"n": 1}')) == (idea, '{"n": 1}', [])
    assert not turn.accepts(answering('{"n": "one"}'))
    assert not turn.accepts(answering("Hello"))


@pytest.mark.parametrize("name", [name for name in CHAT if FACTS[name]["tool_encoding"]])
def test_a_templates_own_calls_are_accepted_and_read_back(name):
    prompter = prompter_of(name)
    turn = Turn.of(prompter, THINKING | {"json_whitespace": "flexible"}, tools=TOOLS)
    text = rendered_calls(prompter.probes, prompter.vocabulary, prompter.format, thinking=True)
    if turn.prompt.start is Start.REASONING:  # The prompt has written the opener, and history may leave reasoning out.
        opener, closer = (part.strip() for part in (prompter.format.reasoning.open[0], prompter.format.reasoning.close))
        text = text.lstrip().removeprefix(opener) if closer in text else closer + text
    expected = list(zip(probes.NAMES, probes.ARGUMENTS, strict=True))[: prompter.probes.most_calls]
    assert turn.accepts(text), text
    assert turn.read(text) == (probes.THOUGHT * (probes.THOUGHT in text), "", expected)


AWKWARD = (
    Message("system", "Zrules"),
    Message("system", "Zmore rules"),
    Message("user", "Zopening"),
    Message("user", "Zagain"),
    Message("assistant", "Zreply", reasoning="Zold"),
    Message("system", "Zlate"),
    Message("user", "Zthen"),
    Message(
        "assistant",
        reasoning="Zplan",
        calls=(Call("call_0123456789abcdef", "zbare", ""), Call("call_2", "zrich", '{"items": ["Zargument"]}')),
    ),
    Message("tool", "Zsecond result", call_id="call_2"),
    Message("tool", "Zfirst result", call_id="call_0123456789abcdef"),
)
NESTED = closed(items={"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/a"}, True]}}) | {"$defs": {"a": {}}}


@pytest.mark.parametrize("name", CHAT)
def test_an_awkward_history_is_shown_in_full(name):
    request = Request(messages=AWKWARD, tools=(Tool("zbare"), Tool("zrich", "Zpurpose", NESTED)))
    prompt = prompter_of(name).prompt(request, Options())
    said = ["Zrules", "Zmore", "Zopening", "Zagain", "Zreply", "Zlate", "Zthen", "Zargument", "Zfirst", "Zsecond"]
    assert [text for text in (*said, "zbare", "Zpurpose") if text not in prompt.text] == []
    assert prompt.notes == ()


@pytest.mark.parametrize("name", CHAT)
def test_markers_in_a_clients_text_stay_text(name):
    prompter = prompter_of(name)
    markers = " ".join(prompter.vocabulary.marker_ids)

    def marker_tokens(text):
        call = Call("call_1", "zrich", json.dumps({"items": [text]}))
        messages = (Message("system", text), Message("user", text), Message("assistant", calls=(call,)))
        messages += (Message("tool", text, call_id="call_1"),)
        prompt = prompter.prompt(Request(messages=messages, tools=(Tool("zrich", text, NESTED),)), Options())
        return [token for token in prompt.tokens if token in prompter.vocabulary.markers], prompt.text

    tokens, text = marker_tokens(f"Say {markers} now")
    assert tokens == marker_tokens("Say hello now")[0]
    assert f"Say {markers} now" in text


@pytest.mark.parametrize("name", CHAT)
def test_a_printed_description_reads_back(name):
    format = prompter_of(name).format
    assert read_format(describe(format), name) == format


def test_the_docs_table_is_current(data):
    assert table(data / "templates") in (Path(__file__).parents[2] / "docs" / "templates.md").read_text(
        encoding="utf-8"
    )
