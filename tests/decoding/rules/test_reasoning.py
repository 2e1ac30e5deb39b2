"""The model thinks freely, and the constraint starts where the answer does."""

import json

import pytest
from support.ggufs import FAMILIES
from support.servers import closed, schema_format, tool

THOUGHT = "If a < b, {this} is no JSON yet."
COUNT = schema_format(closed(n="integer"))
COMPASS = 'root ::= "north" | "south"'
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
TO_FINAL = ["<|end|>", "<|start|>", "assistant", "<|channel|>", "final"]
THINKING = {
    "qwen3": ["<think>", "\n", THOUGHT, "\n", "</think>", "\n\n"],
    "qwen3.5": [THOUGHT, "\n", "</think>", "\n\n"],
    "text-think": ["<think>", THOUGHT, "\n</th", "ink>\n\n"],
    "lfm2.5": ["<think>", THOUGHT, "</think>"],
    "gemma4": ["<|channel>", "thought", "\n", THOUGHT, "\n", "<channel|>"],
    "harmony": ["<|channel|>", "analysis", "<|message|>", THOUGHT, *TO_FINAL, "<|message|>"],
}
ON = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.mark.parametrize("family", THINKING)
def test_free_reasoning_and_then_a_constrained_answer(puppet, family):
    server = puppet(family, [*THINKING[family], "Hello there!"], likes=["s"])
    free = server.ask(**ON)
    assert (free.reasoning, free.content, free.finish) == (THOUGHT, "Hello there!", "stop")
    for fields, answer in (
        ({"response_format": COUNT}, '{"n": 0}'),
        ({"grammar": COMPASS}, "south"),
        ({"regex": "s{3}"}, "sss"),
    ):
        reply = server.ask(**ON, **fields)
        assert (reply.reasoning, reply.content, reply.finish) == (THOUGHT, answer, "stop")


@pytest.mark.parametrize("header", [[" json"], [" ", "<|constrain|>", "json"], ["<|constrain|>", "json"]])
def test_harmony_header_spellings(puppet, header):
    server = puppet("harmony", [*THINKING["harmony"][:-1], *header, "<|message|>", "Hello there!"])
    assert server.ask().content == "Hello there!"
    assert server.ask(response_format={"type": "json_object", "json_schema": closed(n="integer")}).content == '{"n": 0}'


@pytest.mark.parametrize("off", [OFF, {"reasoning_effort": "none"}])
@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "lfm2.5", "harmony"])
def test_with_thinking_off_the_schema_holds_from_the_first_token(puppet, family, off):
    reply = puppet(family, [*THINKING[family], "A limerick"]).ask(response_format=COUNT, **off)
    assert (reply.reasoning, reply.content) == ("", '{"n": 0}')


def test_a_template_that_turns_thinking_off_is_obeyed(puppet):
    template = "{%- set enable_thinking = false %}\n" + FAMILIES["qwen3.5"].template
    reply = puppet("qwen3.5", THINKING["qwen3.5"], template=template).ask(response_format=COUNT)
    assert (reply.reasoning, reply.content) == ("", '{"n": 0}')


@pytest.mark.parametrize("field", ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"])
def test_a_budget_closes_reasoning(puppet, field):
    server = puppet("qwen3.5", [], habit=" Wait, no.")
    reply = server.ask(response_format=COUNT, reasoning_budget_message=" Time is up.", **{field: 2})
    assert (reply.reasoning, reply.content) == ("Wait, no. Wait, no. Time is up.", '{"n": 0}')
    assert reply.report["reasoning_cut"]


@pytest.mark.parametrize("family", THINKING)
def test_a_budget_of_zero_from_the_server(puppet, family):
    server = puppet(family, THINKING[family], likes=["s"], defaults={"reasoning_budget_tokens": 0})
    reply = server.ask(grammar=COMPASS, reasoning_budget_tokens=-1, **ON)
    assert (reply.reasoning, reply.content) == ("", "south")


def test_a_forced_end_of_reasoning_is_the_real_token(puppet):
    server = puppet("qwen3.5", [], habit=" Wait, no.")
    reply = server.ask(grammar=COMPASS, reasoning_budget_tokens=0, reasoning_format="none")
    assert reply.content.startswith("\n</think>\n\n")
    assert reply.tokens == 3 + len(server.service.vocabulary.encode(reply.content[-5:]))


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "harmony"])
@pytest.mark.parametrize("limit", [24, 40, 150])
def test_an_endless_thinker_still_answers(puppet, family, limit):
    server = puppet(family, THINKING[family][:3] if family != "qwen3.5" else [], habit=" Wait, no.")
    reply = server.ask(response_format=COUNT, max_tokens=limit)
    assert (json.loads(reply.content), reply.finish) == ({"n": 0}, "stop")
    assert reply.tokens <= limit
    assert limit < 150 or 90 <= reply.reasoning.count("Wait") <= 113


def test_a_model_that_ends_its_turn_in_mid_thought_still_answers(puppet):
    reply = puppet("qwen3.5", [THOUGHT, "<|im_end|>"]).ask(response_format=COUNT)
    assert (reply.reasoning, reply.content) == (THOUGHT, '{"n": 0}')


def test_a_loop_closes_reasoning(puppet):
    reply = puppet("qwen3.5", [], habit=" Wait, no.").ask(response_format=COUNT, max_tokens=3000)
    assert (reply.content, reply.report["reasoning_cut"]) == ('{"n": 0}', True)
    assert reply.tokens < 320
    assert "repeated" in reply.report["notes"][0]


def test_the_raw_turn_keeps_every_marker_but_the_last(puppet):
    script = [*THINKING["harmony"], "Hello there!"]
    reply = puppet("harmony", script, defaults={"reasoning_format": "none"}).ask()
    assert (reply.content, reply.reasoning) == ("".join(script), "")


def test_a_spelled_out_marker_does_not_end_reasoning(puppet):
    reply = puppet("qwen3.5", ["The tag </thi", "nk> is text.", "</think>", "Done."]).ask()
    assert (reply.reasoning, reply.content) == ("The tag </think> is text.", "Done.")


def test_stop_strings_spare_reasoning_and_constrained_answers(puppet):
    server = puppet("qwen3.5", ["First, STOP here.", "</think>", "Now ST", "OP and more"])
    reply = server.ask(stop=["STOP", "n"])
    assert (reply.reasoning, reply.content, reply.finish) == ("First, STOP here.", "Now ", "stop")
    assert server.ask(stop=["n", "}"], response_format=COUNT).content == '{"n": 0}'


@pytest.mark.parametrize("tools", [[], [tool("tide", port="string")]], ids=["chat", "tools on auto"])
def test_an_end_token_in_mid_thought_costs_no_free_answer(puppet, tools):
    reply = puppet("qwen3.5", ["Turns end with ", "<|im_end|>", "</think>", "\n\n", "It is high."]).ask(tools=tools)
    assert (reply.reasoning, reply.content, reply.finish) == ("Turns end with", "It is high.", "stop")
