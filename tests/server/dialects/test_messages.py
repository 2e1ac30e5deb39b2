import anthropic
import pytest
from server.dialects.common import ANSWER, BREST, PORT, THOUGHT, Tide, events, in_order, refusal, watching_prompts

GO = [{"role": "user", "content": "Go."}]
TIDE = {"name": "tide", "description": "The tide at a port.", "input_schema": PORT}
MOON = {"name": "moon", "input_schema": {"type": "object", "properties": {}}}
GREEDY = {"model": "any", "max_tokens": 200, "extra_body": {"temperature": 0}}


def client(server, key="none"):
    """It checks each reply and event against the SDK's types."""
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, _strict_response_validation=True)


def summary(message):
    fields = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [(block.type, getattr(block, fields[block.type])) for block in message.content]


def ask(server, messages=GO, **fields):
    def seen(message):
        blocks = [block.model_dump(exclude={"id", "parsed_output"}) for block in message.content]
        usage = message.usage
        tokens = usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens
        return blocks, message.stop_reason, message.stop_sequence, tokens

    fields = GREEDY | {"model": server.service.name} | fields
    with client(server) as own:
        plain = own.messages.create(messages=messages, **fields)
        with own.messages.stream(messages=messages, **fields) as stream:
            assert seen(stream.get_final_message()) == seen(plain)
    return plain


def test_thinking_and_text_are_blocks_of_their_own(talker):
    message = ask(talker)
    assert summary(message) == [("thinking", THOUGHT), ("text", ANSWER)]
    assert (message.stop_reason, message.lastword["notes"]) == ("end_turn", [])


def test_the_stream_has_anthropics_order_of_events(talker):
    response = talker.http.post("/v1/messages", json={"messages": GO, "stream": True, "temperature": 0})
    kinds = [event.get("delta", {}).get("type", event["type"]) for event in events(response)]
    assert [kind for kind, following in zip(kinds, [*kinds[1:], None], strict=True) if kind != following] == [
        *("message_start", "content_block_start", "thinking_delta", "signature_delta", "content_block_stop"),
        *("content_block_start", "text_delta", "content_block_stop", "message_delta", "message_stop"),
    ]


def test_thinking_can_be_turned_off_whatever_the_effort(talker):
    message = ask(talker, thinking={"type": "disabled"}, output_config={"effort": "high"})
    assert [block.type for block in message.content] == ["text"]


def test_thinking_can_be_turned_on_against_the_servers_default(puppet):
    defaults = {"chat_template_kwargs": {"enable_thinking": False}}
    server = puppet("qwen3", ["<think>", "Hmm.", "</think>", "Yes."], defaults=defaults)
    assert [block.type for block in ask(server).content] == ["text"]
    assert summary(ask(server, thinking={"type": "enabled", "budget_tokens": 1024}))[0] == ("thinking", "Hmm.")


def test_a_budget_closes_the_thinking(talker):
    message = ask(talker, thinking={"type": "enabled", "budget_tokens": 2})
    assert summary(message) == [("thinking", "Tides"), ("text", ANSWER)]
    assert message.lastword["reasoning_cut"]


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_message_goes_back_in_with_its_thinking_shown_or_not(caller, display):
    first = ask(caller, tools=[TIDE], thinking={"type": "adaptive", "display": display})
    thought = ("thinking", THOUGHT if display == "summarized" else "")
    calls = [("tool_use", {"port": "Brest"}), ("tool_use", {"port": "Cork"})]
    assert (summary(first), first.stop_reason) == ([thought, ("text", "Looking."), *calls], "tool_use")
    results = [
        {"type": "tool_result", "tool_use_id": first.content[2].id, "content": "Rising"},
        {"type": "tool_result", "tool_use_id": first.content[3].id, "content": "Closed", "is_error": True},
    ]
    history = [*GO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    with watching_prompts(caller) as prompts:
        ask(caller, history, tools=[TIDE], system="Be brief.")
    assert in_order(prompts[0], "Be brief.", "Go.", THOUGHT, "Looking.", "Brest", "Cork", "Rising", "Error: Closed")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"type": "none"}, []),
        ({"type": "any"}, ["tide", "tide"]),
        ({"type": "auto", "disable_parallel_tool_use": True}, ["tide"]),
        ({"type": "tool", "name": "moon"}, ["moon"]),
    ],
)
def test_tool_choice(caller, choice, names):
    message = ask(caller, tools=[TIDE, MOON], tool_choice=choice)
    assert [block.name for block in message.content if block.type == "tool_use"] == names


def test_wherever_the_limit_cuts_the_stream_joins_to_the_plain_message(caller):
    for limit in range(1, ask(caller, tools=[TIDE]).usage.output_tokens - 1, 5):
        assert ask(caller, tools=[TIDE], max_tokens=limit).stop_reason == "max_tokens"


def test_a_stop_sequence_is_named(talker):
    message = ask(talker, stop_sequences=["noon"])
    assert (message.content[-1].text, message.stop_reason) == ("High water at ", "stop_sequence")
    assert message.stop_sequence == "noon"


def test_parse_and_the_stream_helper_give_the_model(reporter):
    with client(reporter) as own:
        assert own.messages.parse(messages=GO, output_format=Tide, **GREEDY).parsed_output == BREST
        with own.messages.stream(messages=GO, output_format=Tide, **GREEDY) as stream:
            assert stream.get_final_message().parsed_output == BREST


def test_tokens_are_counted_as_they_are_billed(caller):
    fields = {"messages": [*GO, {"role": "assistant", "content": "Well,"}], "system": "Be brief.", "tools": [TIDE]}
    usage = ask(caller, **fields).usage
    with client(caller) as own:
        counted = own.messages.count_tokens(model="any", **fields)
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def as_claude_code(number, *history):
    cached = {"type": "text", "cache_control": {"type": "ephemeral"}}
    return {
        "model": "local",
        "system": [
            {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1.358.{number}; cch={number};"},
            cached | {"text": "You are an agent."},
            cached | {"text": "Follow the rules. " * 20},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "A reminder."}, {"type": "text", "text": "Tides?"}]},
            {"role": "system", "content": [cached | {"text": "# Environment"}]},
            *history,
        ],
        "tools": [TIDE, MOON | {"defer_loading": True}, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "{}"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "stream": True,
    }


def test_claude_codes_changing_header_does_not_defeat_the_cache(talker):
    with watching_prompts(talker) as prompts:
        *_, second = (events(talker.http.post("/v1/messages?beta=true", json=as_claude_code(n))) for n in (123, 456))
    assert prompts[0] == prompts[1]
    assert in_order(prompts[0], "You are an agent.", "Follow the rules.", "A reminder.", "Tides?", "# Environment")
    assert second[-2]["usage"]["input_tokens"] == 1
    assert second[-2]["lastword"]["notes"] == [
        "these fields have no effect here: context_management",
        "tools[2]: the built-in tool 'web_search_20250305' was skipped",
    ]


def test_a_picture_in_a_result_does_not_end_the_conversation(talker):
    parts = [{"type": "tool_reference", "tool_name": "moon"}, {"type": "image", "source": {"type": "base64"}}]
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "tide", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": parts}]}
    with watching_prompts(talker) as prompts:
        ending = events(talker.http.post("/v1/messages", json=as_claude_code(1, use, result)))[-2]
    assert "The tool moon can now be called.\n[image left out]" in prompts[0]
    assert any("content[1]: the image was left out" in note for note in ending["lastword"]["notes"])


def test_a_system_message_changes_the_tools(talker):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "tide"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": MOON}},
    ]
    with watching_prompts(talker) as prompts:
        message = ask(talker, [*GO, {"role": "system", "content": changes}], tools=[TIDE], tool_choice={"type": "any"})
    assert message.content[-1].name == "moon"
    assert TIDE["description"] not in prompts[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": []}, "messages: "),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "messages[0].content[0]: the model has no"),
        ({"thinking": {"type": "enabled", "budget_tokens": -2}}, "thinking.budget_tokens: "),
        ({"output_config": {"format": {"schema": {"pattern": "("}}}}, "output_config.format.schema: "),
        ({"tools": [TIDE | {"input_schema": {"type": "tide"}}]}, "tools[0].input_schema: "),
        ({"tools": [TIDE], "tool_choice": {"type": "tool", "name": "sun"}}, "tool_choice: no tool is named 'sun'"),
    ],
)
def test_refusals_name_the_field(talker, fields, message):
    assert refusal(talker, "/v1/messages", {"messages": GO} | fields).startswith(message)


def test_errors_have_anthropics_shape(puppet):
    server = puppet("plain", ["Yes."], context_size=256, app_options={"api_keys": ["secret"]})

    def error(key, messages, kind):
        with client(server, key) as own, pytest.raises(kind) as caught:
            own.messages.create(messages=messages, **GREEDY)
        assert caught.value.body["type"] == "error"
        return caught.value.body["error"]

    assert error("wrong", GO, anthropic.AuthenticationError)["type"] == "authentication_error"
    assert error("secret", [], anthropic.BadRequestError)["type"] == "invalid_request_error"
    too_long = error("secret", [{"role": "user", "content": "Go on. " * 300}], anthropic.BadRequestError)
    assert too_long["message"].startswith("prompt is too long: ")
    assert too_long["message"].endswith(" tokens > 255 maximum")
    broken = server.http.post("/v1/messages/count_tokens", content="{", headers={"x-api-key": "secret"})
    assert (broken.status_code, broken.json()["type"]) == (400, "error")
