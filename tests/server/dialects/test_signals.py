"""What clients act on, in every dialect: broken characters, a full context, keep-alives and continued answers."""

import json
import random
import re

import openai
import pytest
from server.dialects.common import PORT, events, watching_prompts
from support.ggufs import scripted
from support.servers import serving

from lastword.core.errors import UnavailableError
from lastword.core.events import Content, Failed
from lastword.server.http import generation
from lastword.wire.chat import ChatBody
from lastword.wire.fields import validated
from lastword.wire.whole_text import mended, read_json

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PATHS = [CHAT, RESPONSES, MESSAGES, "/v1/completions", "/completion"]
SAID = "One\u2028two\x85three\u2029"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It says `SAID`, in a small context."""
    model = scripted(tmp_path_factory.mktemp("signals"), "plain", [SAID])
    with serving(model, context_size=256) as server:
        yield server


def body(path, text="Go.", **fields):
    messages = [{"role": "user", "content": text}]
    given = {CHAT: {"messages": messages}, MESSAGES: {"messages": messages}, RESPONSES: {"input": text}}
    return given.get(path, {"prompt": text}) | {"temperature": 0, "max_tokens": 4} | fields


def test_lone_halves_are_replaced_and_nothing_else_changes():
    rng = random.Random(1)
    for _ in range(2000):
        parts = rng.choices(["\ud83c", "\udf0a", "\\", "ud83c", "udf0a", "é", "🌊", '"'], k=rng.randrange(7))
        text = json.dumps("".join(parts))
        expected = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(text))
        assert read_json(text.encode()) == mended("".join(parts)) == expected


@pytest.mark.parametrize("path", PATHS)
def test_half_an_emoji_reaches_the_model_as_a_replacement(server, path):
    with watching_prompts(server) as prompts:
        response = server.http.post(path, content=json.dumps(body(path, "calm \ud83c", **{"\udc00": 1})))
    assert response.status_code == 200
    assert "calm \ufffd" in prompts[0]


def test_half_an_emoji_inside_json_text_is_replaced_too(talker):
    call = {"id": "1", "function": {"name": "tide", "arguments": json.dumps({"port": "Cork \ud800"})}}
    messages = [{"role": "user"}, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "\udc00"}]
    tools = [{"name": "tide", "parameters": json.dumps(PORT | {"description": "Sea \ud800"})}]
    request = validated(ChatBody, {"messages": iter(messages), "tools": tools}).request()
    assert json.loads(request.messages[1].calls[0].arguments) == {"port": "Cork \ufffd"}
    assert (request.messages[2].content, request.tools[0].parameters["description"]) == ("\ufffd", "Sea \ufffd")
    assert talker.ask(structured_outputs={"json": json.dumps({"const": "\ud800"})}).content == '"\ufffd"'


@pytest.mark.parametrize("path", PATHS)
def test_no_line_of_a_stream_holds_what_a_client_might_split_at(server, path):
    response = server.http.post(path, json=body(path, stream=True))
    assert response.text.splitlines() == response.text.split("\n")[:-1]
    assert SAID.strip() in json.dumps(events(response), ensure_ascii=False)


@pytest.mark.parametrize("text", ["z" * 300, "z" * 3_000_000], ids=["counted", "estimated"])
@pytest.mark.parametrize("path", [CHAT, RESPONSES, "/responses", "/v1/completions", "/completion"])
def test_a_prompt_beyond_the_context_has_the_words_that_agents_look_for(server, path, text):
    is_responses = path.endswith("/responses")
    response = server.http.post(path, json=body(RESPONSES if is_responses else path, text))
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 256)
    assert error["code"] == ("context_length_exceeded" if is_responses else 400)
    assert f"request ({error['n_prompt_tokens']} tokens) exceeds the available context size (256" in error["message"]
    assert "This model's maximum context length is 256 tokens" in error["message"]
    assert "context_length_exceeded" in error["message"]


def test_a_responses_stream_beyond_the_context_fails_as_codex_expects(server):
    response = server.http.post(RESPONSES, json=body(RESPONSES, "z" * 300, stream=True))
    *_, failed = sent = events(response)
    assert (response.status_code, failed["type"]) == (200, "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    assert [event["sequence_number"] for event in sent] == list(range(len(sent)))
    with pytest.raises(openai.APIError) as raised:
        list(server.client.responses.create(model="any", input="z" * 300, stream=True))
    assert raised.value.code == "context_length_exceeded"


def test_messages_tell_a_full_context_from_a_token_limit(puppet):
    server = puppet("plain", ["a"], habit="a", context_size=256)

    def answer(size, limit):
        return server.http.post(MESSAGES, json=body(MESSAGES, "z" * size, max_tokens=limit)).json()

    assert re.fullmatch(r"prompt is too long: \d+ tokens > 255 maximum", answer(300, 9)["error"]["message"])
    assert answer(200, 9)["stop_reason"] == "max_tokens"
    assert answer(200, 900)["stop_reason"] == "model_context_window_exceeded"


@pytest.mark.parametrize(
    ("path", "heartbeat"),
    [
        (RESPONSES, "event: response.in_progress"),
        (MESSAGES, "event: ping"),
        *((path, ": keep-alive") for path in (CHAT, "/v1/completions", "/completion")),
    ],
)
def test_a_waiting_stream_has_a_heartbeat_and_tells_of_a_failure(server, monkeypatch, path, heartbeat):
    jobs = []
    monkeypatch.setattr(generation, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(server.service.engine, "submit", jobs.extend)
    with server.http.stream("POST", path, json=body(path, stream=True)) as response:
        lines = response.iter_lines()
        for _ in range(3):
            assert heartbeat in lines
        jobs[0].deliver([Content("Late")])
        assert any("Late" in line for line in lines)
        assert heartbeat in lines
        jobs[0].deliver([Failed(UnavailableError("the engine has stopped"))])
        rest = "\n".join(lines)
    assert "the engine has stopped" in rest
    assert {RESPONSES: "event: response.failed", MESSAGES: "event: error"}.get(path, '{"error":') in rest


@pytest.mark.parametrize(
    ("start", "fields"),
    [
        ("Well,", {}),
        (" \nSète ", {}),
        ("\n", {}),
        ("{", {"json_schema": PORT}),
        ('{\n  "port":"Cork"}', {"json_schema": PORT}),
        (" Well, ", {"reasoning_format": "none"}),
    ],
)
def test_without_echo_a_reply_is_only_the_continuation(reporter, start, fields):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": start}]
    whole = reporter.ask(messages, **fields).content
    rest = reporter.ask(messages, echo=False, **fields)
    assert (start + rest.content).strip() == whole.strip()
    assert rest.report["notes"] == reporter.ask(messages, **fields).report["notes"]
    assert {c.message.content for c in reporter.create(messages, echo=False, n=2, **fields).choices} == {rest.content}
    if "reasoning_format" not in fields:
        given = {"messages": messages, "temperature": 0, "output_format": {"schema": PORT} if fields else None}
        blocks = reporter.http.post(MESSAGES, json=given).json()["content"]
        deltas = (e.get("delta", {}) for e in events(reporter.http.post(MESSAGES, json=given | {"stream": True})))
        assert "".join(block["text"] for block in blocks) == rest.content
        assert "".join(delta.get("text", "") for delta in deltas) == rest.content
