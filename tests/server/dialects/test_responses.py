import json

import openai
import pytest
from server.dialects.common import ANSWER, BREST, PORT, THOUGHT, Tide, events, in_order, watching_prompts
from server.dialects.responding import ask, client, refused, summary

from lastword.core.request import Message
from lastword.server.dialects.responses.memory import MAX_ITEM_CHARACTERS, MAX_RESPONSE_CHARACTERS, Memory, Step

TIDE = {"type": "function", "name": "tide", "parameters": PORT, "strict": False}
MOON = {"type": "function", "name": "moon", "parameters": {"type": "object", "properties": {}}, "strict": False}


def called(response):
    return [item.name for item in response.output if item.type == "function_call"]


def test_reasoning_and_text_are_items_of_their_own(talker):
    response = ask(talker)
    assert summary(response) == [("reasoning", THOUGHT), ("message", ANSWER)]
    assert response.status == "completed"
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    assert response.lastword["notes"] == []
    assert talker.http.post("/responses", json={"input": "Go."}).json()["status"] == "completed"


def test_no_effort_turns_reasoning_off(talker):
    assert [item.type for item in ask(talker, reasoning={"effort": "none"}).output] == ["message"]


def test_a_servers_raw_format_does_not_reach_the_items(puppet):
    server = puppet("qwen3", ["<think>", "Hmm.", "</think>", "Yes."], defaults={"reasoning_format": "none"})
    assert summary(ask(server)) == [("reasoning", "Hmm."), ("message", "Yes.")]


def test_parse_and_the_stream_helper_give_the_model(reporter):
    fields = {"model": "any", "input": "Go.", "temperature": 0, "text_format": Tide}
    assert client(reporter).responses.parse(**fields).output_parsed == BREST
    with client(reporter).responses.stream(**fields) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        assert stream.get_final_response().output_parsed == Tide.model_validate_json(snapshots[-1]) == BREST


def test_json_object_holds_against_prose(talker):
    assert isinstance(json.loads(ask(talker, text={"format": {"type": "json_object"}}).output_text), dict)


def test_the_limit_makes_the_response_and_its_last_item_incomplete(talker):
    response = ask(talker, max_output_tokens=10)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in response.output] == ["completed", "incomplete"]
    assert response.output_text == "High water"


def test_calls_follow_the_text_each_with_its_own_id(caller):
    response = ask(caller, tools=[TIDE])
    calls = [("function_call", '{"port": "Brest"}'), ("function_call", '{"port": "Cork"}')]
    assert summary(response) == [("reasoning", THOUGHT), ("message", "Looking."), *calls]
    assert len({item.call_id for item in response.output[2:]}) == 2


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"tool_choice": "none"}, []),
        ({"tool_choice": "required"}, ["tide", "tide"]),
        ({"parallel_tool_calls": False}, ["tide"]),
        ({"tool_choice": {"type": "function", "name": "moon"}}, ["moon"]),
        (
            {
                "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [MOON]},
                "parallel_tool_calls": False,
            },
            ["moon"],
        ),
    ],
)
def test_tool_choice(caller, fields, names):
    assert called(ask(caller, tools=[TIDE, MOON], **fields)) == names


def test_a_response_goes_back_in_as_one_turn(caller):
    first = ask(caller, tools=[TIDE])
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": f"Result {number}"}
        for number, item in enumerate(first.output[2:])
    ]
    with watching_prompts(caller) as prompts:
        ask(
            caller,
            [{"role": "user", "content": "Go."}, *first.output, *results],
            tools=[TIDE],
            instructions="Be brief.",
        )
    assert in_order(prompts[0], "Be brief.", "Go.", THOUGHT, "Looking.", "Brest", "Cork", "Result 0", "Result 1")
    assert prompts[0].count("<|im_start|>assistant") == 2


def test_a_request_in_the_shape_that_codex_sends(talker):
    def said(role, *texts):
        parts = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "id": "msg_1", "role": role, "content": parts}

    picture = {"type": "input_image", "image_url": "data:image/png;base64,", "detail": "high"}
    body = {
        "model": "local",
        "input": [
            *(said("developer", "Write code."), said("developer", "Skills.", "Permissions."), said("user", "Tides?")),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
            {"type": "function_call", "name": "moon", "namespace": "sky", "arguments": "{}", "call_id": "call_1"},
            {"type": "function_call_output", "call_id": "call_1", "output": [picture]},
        ],
        "tools": [
            TIDE,
            {"type": "namespace", "name": "sky", "description": "Things overhead.", "tools": [MOON]},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "client_metadata": {"turn_id": "1"},
    }
    with watching_prompts(talker) as prompts:
        response = events(talker.http.post("/v1/responses", json=body))[-1]["response"]
    assert response["output"][-1]["content"][0]["text"] == ANSWER
    assert in_order(prompts[0], "Write code.", "Permissions.", "Things overhead.", "Tides?", "[image left out]")
    assert prompts[0].count('"name": "sky__moon"') == 2
    assert [note.partition(":")[0] for note in response["lastword"]["notes"]] == ["tools[2]", "input[5].output[0]"]


def test_a_call_comes_back_in_its_namespace(talker):
    tools = [MOON, {"type": "namespace", "name": "sky", "description": "", "tools": [MOON]}]
    choice = {"type": "function", "name": "moon", "namespace": "sky"}
    call = ask(talker, tools=tools, tool_choice=choice).output[-1]
    assert (call.name, call.namespace, call.arguments) == ("moon", "sky", "{}")


def test_the_client_searches_for_tools_and_those_it_finds_can_be_called(caller):
    search = {"type": "tool_search", "execution": "client", "description": "", "parameters": PORT}
    call = ask(caller, tools=[search], tool_choice="required", parallel_tool_calls=False).output[-1]
    assert (call.type, call.execution, list(call.arguments)) == ("tool_search_call", "client", ["port"])
    found = {"type": "tool_search_output", "call_id": call.call_id, "execution": "client", "tools": [TIDE]}
    history = [{"role": "user", "content": "Go."}, call, found, call, found]
    assert called(ask(caller, history, tools=[search])) == ["tide", "tide"]


def test_logprobs_spell_the_answer(trained):
    response = ask(trained, "Name a colour.", top_logprobs=2, max_output_tokens=4, extra_body={"cache_prompt": False})
    tokens = response.output[0].content[0].logprobs
    assert bytes(byte for token in tokens for byte in token.bytes).decode() == response.output_text
    assert all(len(token.top_logprobs) == 2 and token.top_logprobs[0].logprob == token.logprob < 0 for token in tokens)


def test_input_tokens_are_counted_as_they_are_billed(caller):
    counted = client(caller).responses.input_tokens.count(model="any", input="Go.", tools=[TIDE])
    assert counted.input_tokens == ask(caller, tools=[TIDE]).usage.input_tokens


def test_what_has_no_effect_is_noted(talker):
    notes = ask(talker, store=True, truncation="auto", text={"verbosity": "low"}, user="me").lastword["notes"]
    assert notes == [
        "these fields have no effect here: truncation",
        "text.verbosity: it has no effect here",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"previous_response_id": "resp_1"}, "Previous response with id 'resp_1' not found."),
        ({"conversation": "conv_1"}, "conversation: this server has no such store"),
        ({"background": True}, "background: this server has no such store"),
        ({"input": [{"type": "item_reference", "id": "rs_1"}]}, "input[0]: the item that it refers to is not in"),
        ({"input": []}, "input: there is no message"),
        ({"input": [{"content": "Go."}]}, "input[0].role:"),
        ({"input": [{"role": "user", "content": 3}]}, "input[0].content: it must be a string or a list"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]: the model has no"),
        (
            {"input": [{"type": "mcp_call"}]},
            "input[0]: 'mcp_call' cannot be used here, and was left out, so there is no",
        ),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format: the type is json_schema, but schema is missing"),
        ({"text": {"format": {"type": "json_schema", "schema": {"pattern": "("}}}}, "text.format.schema: "),
        ({"tools": [TIDE | {"parameters": {"type": "tide"}}]}, "tools[0].parameters: "),
        ({"tools": [TIDE], "tool_choice": {"type": "function", "name": "sun"}}, "tool_choice: no tool is named 'sun'"),
        ({"tool_choice": {"type": "allowed_tools", "tools": [MOON]}}, "tool_choice: no tool is named 'moon'"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice: the built-in tool 'web_search'"),
        ({"max_output_tokens": -5}, "max_output_tokens: "),
        ({"reasoning_format": "none"}, "reasoning_format: "),
    ],
)
def test_refusals_name_the_field(talker, fields, message):
    assert refused(talker, **fields).startswith(message)


def _referred(response):
    return [{"type": "item_reference", "id": item.id} for item in response.output]


def test_references_give_the_prompt_that_their_items_give(caller):
    first = ask(caller, tools=[TIDE])
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Low"} for call in first.output[2:]]
    untyped = [{"id": item.id} for item in first.output]
    with watching_prompts(caller) as prompts:
        for items in ([item.model_dump() for item in first.output], _referred(first), untyped, _referred(first) * 2):
            reply = ask(caller, [{"role": "user", "content": "Go."}, *items, *results], tools=[TIDE])
            assert reply.lastword["notes"] == []
    assert len(set(prompts)) == 1
    assert in_order(prompts[0], THOUGHT, "Looking.", "Brest", "Cork", "Low")


def test_items_that_were_not_to_be_stored_are_left_out_with_a_note(talker):
    go = {"role": "user", "content": "Go."}
    history = [go, *_referred(ask(talker, store=False)), go]
    with watching_prompts(talker) as prompts:
        [note] = ask(talker, history).lastword["notes"]
    assert note.startswith("input[1]: the item that it refers to is not in memory")
    assert note.endswith("likewise 1 more")
    assert "High water" not in prompts[0]


def test_the_memory_is_bounded():
    memory = Memory()
    for id, share in zip("abcd", (3, 3, 3, 1), strict=True):
        memory.keep_item(id, Message("assistant", "x" * (MAX_ITEM_CHARACTERS // share)))
        memory.keep_response(id, Step("", (Message("user", "x" * (MAX_RESPONSE_CHARACTERS // share)),)))
    assert [id for id in "abcd" if memory.item(id)] == [id for id in "abcd" if memory.conversation(id)] == ["b", "c"]
    memory.keep_response("e", Step("a", ()))
    assert memory.conversation("e") is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_previous_response_gives_the_prompt_that_its_conversation_gives(caller, stream):
    fields = {"model": "any", "temperature": 0, "max_output_tokens": 200}
    fresh = [{"type": "additional_tools", "role": "developer", "tools": [TIDE]}, {"role": "user", "content": "Go."}]
    history, previous = [], None
    for step in range(3):
        fields["instructions"] = f"Rule {step}."
        with watching_prompts(caller) as prompts:
            reply = client(caller).responses.create(input=fresh, previous_response_id=previous, stream=stream, **fields)
            reply = list(reply)[-1].response if stream else reply
            client(caller).responses.create(input=history + fresh, **fields)
        assert (prompts[0], reply.previous_response_id) == (prompts[1], previous)
        assert prompts[0].count("Low") == 2 * step
        history, previous = [*history, *fresh, *reply.output], reply.id
        fresh = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Low"} for call in reply.output[2:]
        ]


def test_a_response_that_was_not_stored_is_openais_error(talker):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(talker, previous_response_id=ask(talker, store=False).id)
    assert (caught.value.code, caught.value.param) == ("previous_response_not_found", "previous_response_id")


def test_the_reasoning_is_its_own_summary(talker):
    fields = {"reasoning": {"summary": "auto"}}
    response = ask(talker, **fields)
    assert ([part.text for part in response.output[0].summary], response.lastword["notes"]) == ([THOUGHT], [])
    assert ask(talker).output[0].summary == []
    with client(talker).responses.stream(model="any", input="Go.", temperature=0, **fields) as stream:
        told = [event for event in stream if "reasoning" in event.type]
    kinds = [event.type.removeprefix("response.reasoning_summary_") for event in told]
    assert list(dict.fromkeys(kinds)) == ["part.added", "text.delta", "text.done", "part.done"]
    assert (told[0].part.text, told[-2].text, told[-1].part.text) == ("", THOUGHT, THOUGHT)
