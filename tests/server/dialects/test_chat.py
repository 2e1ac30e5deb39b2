"""The chat route's fields, its replies and its errors."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from support.ggufs import random_model, scripted
from support.servers import closed, schema_format, serving

COUNT = closed(n="integer")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    script = ["Hi ", b"\xe2\x82", b"\xac", " and ", b"\xf0\x9f", b"\x98", b"\x80", "!"]
    with serving(scripted(tmp_path_factory.mktemp("chat"), "plain", script), context_size=512) as server:
        yield server


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    with serving(random_model(tmp_path_factory.mktemp("noise"), "llama"), slots=2) as server:
        yield server


def test_a_trained_model_fills_in_a_pydantic_class(trained):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    messages = [{"role": "user", "content": "Extract the name and age as JSON: Maria is 34 years old."}]
    reply = trained.client.chat.completions.parse(model="any", messages=messages, response_format=Person, temperature=0)
    assert reply.choices[0].message.parsed == Person(name="Maria", age=34)
    assert reply.lastword["forced_tokens"] > 0


def test_a_stream_never_splits_a_character(server):
    assert server.ask().content == "Hi € and 😀!"
    assert server.ask(max_tokens=2).content == "Hi "


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": schema_format(COUNT)},
        {"response_format": {"type": "json_schema", "schema": COUNT}},
        {"response_format": {"type": "json_schema", "json_schema": COUNT}},
        {"response_format": {"type": "json_object", "schema": COUNT}},
        {"response_format": {"type": "json_object", "json_schema": COUNT}},
        {"response_format": {"type": "json_object", "json_schema": {"schema": COUNT}}},
        {"response_format": {"type": "json_object"}, "json_schema": COUNT},
        {"response_format": {"type": "text"}, "json_schema": COUNT, "grammar": "", "tools": None, "seed": None},
    ],
)
def test_every_spelling_of_a_schema_binds(server, fields):
    assert server.ask(**fields).content == '{"n": 0}'


@pytest.mark.parametrize("format", [{"type": "json_object"}, schema_format({})])
def test_no_schema_means_any_object(noisy, format):
    assert isinstance(json.loads(noisy.ask(response_format=format, on_length="close", max_tokens=30).content), dict)


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        ({}, {}, '{"a": 0, "b": 0}'),
        ({"json_whitespace": "compact"}, {}, '{"a":0,"b":0}'),
        ({}, {"whitespace_flexible": False}, '{"a":0,"b":0}'),
        ({"json_whitespace": "compact"}, {"item_separator": ", ", "key_separator": " : "}, '{"a" : 0, "b" : 0}'),
        ({"json_whitespace": "flexible"}, {"lenient": True}, '{ "a":0,"b":0}'),
    ],
)
def test_the_client_chooses_the_whitespace_and_a_model_cannot_pad(puppet, fields, options, expected):
    schema = closed(a="integer", b="integer") | {"x-guidance": options}
    assert puppet("plain", [], habit=" ").ask(response_format=schema_format(schema), **fields).content == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0]: the model has no",
        ),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"n": 0}, "n"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"chat_template_kwargs": {"enable_thinking": "false"}}, "chat_template_kwargs"),
        ({"json_whitespace": "wide"}, "json_whitespace"),
        ({"response_format": {"type": "nonsense"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"json_schema": closed(s={"type": "string", "pattern": "^(ab$"})}, "json_schema: at #/properties/s"),
        ({"json_schema": {"type": "integer", "minimum": 5, "maximum": 1}}, "json_schema: at #"),
        ({"json_schema": {"$ref": "http://127.0.0.1:9/schema.json"}}, "json_schema: at #"),
        ({"json_schema": COUNT, "grammar": 'root ::= "a"'}, "grammar: it cannot be combined"),
        ({"grammar": 'root ::= "unclosed'}, "grammar: expected"),
        ({"grammar": "root ::= <nothing>"}, "grammar: the vocabulary has no token"),
        ({"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_triggers"),
        ({"grammar": 'root ::= "a"', "grammar_lazy": True, "grammar_triggers": [{"type": 1, "value": "b"}]}, "grammar"),
        ({"regex": "(a"}, "regex"),
    ],
)
def test_bad_input_is_a_400_that_names_the_field(server, fields, cause):
    assert server.refusal(**fields).startswith(cause)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"stop": "\\ud800\0"}'])
def test_a_malformed_body_is_a_400(server, body):
    response = server.http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_prompt_beyond_the_context_says_by_how_much(server):
    body = {"messages": [{"role": "user", "content": "z" * 600}]}
    error = server.http.post("/v1/chat/completions", json=body).json()["error"]
    assert (error["code"], error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 512)
    assert error["n_prompt_tokens"] > 600


def test_a_continued_answer_that_cannot_be_closed_in_time_is_a_400(server):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": '{"a": 1'}]
    fields = {"json_schema": closed(a="integer", quay="boolean"), "on_length": "close"}
    message = server.refusal(messages, max_tokens=1, **fields)
    assert message.startswith("max_tokens: the shortest valid end of the answer takes ")
    fewest = int(message.split()[9])
    assert server.refusal(messages, max_tokens=fewest - 1, **fields).startswith("max_tokens: ")
    assert json.loads(server.ask(messages, max_tokens=fewest, **fields).content).keys() == {"a", "quay"}


@pytest.mark.parametrize(
    ("start", "whole"),
    [('{"n": 4', '{"n": 4}'), ('{\n  "n":7', '{\n  "n":7}'), ('{"n": 2}', '{"n": 2}'), ('{"n": 2.0}', '{"n": 2.0}')],
)
def test_a_final_assistant_message_is_continued_under_the_schema(server, start, whole):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": start}]
    reply = server.ask(messages, json_schema=COUNT)
    assert (reply.content, reply.finish) == (whole, "stop")


def test_a_stop_string_in_the_clients_own_start_does_not_count(puppet):
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1\n2\n"}]
    assert puppet("plain", [], habit="three\nfour").ask(messages, stop="\n").content == "1\n2\nthree"


@pytest.mark.parametrize("family", ["qwen3.5", "harmony"])
def test_a_continued_answer_skips_reasoning(puppet, family):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Once"}]
    reply = puppet(family, [], habit=" upon").ask(messages, max_tokens=2)
    assert (reply.reasoning, reply.content) == ("", "Once upon upon")


@pytest.mark.parametrize(("schema", "start"), [(COUNT, '{"n": "x'), ({"type": "array", "uniqueItems": True}, "[1, 1]")])
def test_a_start_that_breaks_the_schema_is_refused(server, schema, start):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": start}]
    assert server.refusal(messages, json_schema=schema).startswith("messages: the last message breaks json_schema")


@pytest.mark.parametrize(
    ("family", "fields", "shown"),
    [
        ("plain", {"json_schema": closed(t={"type": "number", "description": "in kelvin"})}, True),
        ("plain", {"json_schema": closed(kelvin="number")}, False),
        ("plain", {"json_schema": closed(kelvin="number", bar="number")}, True),
        ("plain", {"json_schema": closed(kelvin="number", bar="number"), "schema_in_prompt": False}, False),
        ("plain", {"json_schema": closed(kelvin="number"), "schema_in_prompt": True}, True),
        ("qwen3.5", {"json_schema": closed(kelvin="number")}, True),
        ("qwen3.5", {"json_schema": closed(kelvin="number"), "schema_in_prompt": False}, False),
        ("qwen3.5", {"json_schema": closed(kelvin="number"), "reasoning_effort": "none"}, False),
    ],
)
def test_when_the_model_sees_the_schema(puppet, family, fields, shown):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Water boils at, in kelvin?"}]
    prompt = puppet(family, []).http.post("/apply-template", json={"messages": messages} | fields).json()["prompt"]
    assert ("kelvin" in prompt.partition("Be brief.")[2].partition("<|im_end|>")[0]) == shown


def test_a_seed_repeats_and_choices_differ(noisy):
    def contents(seed):
        reply = noisy.create(temperature=1, seed=seed, n=3, max_tokens=12)
        assert reply.usage.completion_tokens == 36
        return [choice.message.content for choice in reply.choices]

    assert contents(7) == contents(7) != contents(8)
    assert len(set(contents(7))) == 3


def test_logit_bias_lifts_and_bans_but_cannot_beat_the_grammar(noisy):
    (x,) = noisy.service.vocabulary.encode("x")
    assert noisy.ask(logit_bias={str(x): 100}, max_tokens=3).content == "xxx"
    assert noisy.ask(logit_bias=[["x", 100], ["y", 150]], max_tokens=3).content == "yyy"
    assert noisy.ask(logit_bias=[[x, False]], regex="[xz]{5}").content == "zzzzz"
    assert noisy.ask(logit_bias=[[x, False]], regex="x{1,2}").content.startswith("x")


def test_usage_comes_once_and_only_if_asked_for(server):
    asked, unasked = server.chunks(), server.chunks(stream_options={})
    assert [chunk["choices"] for chunk in asked if chunk["usage"]] == [[]]
    assert not any(chunk["usage"] for chunk in unasked)
    assert asked[-1]["timings"]["predicted_n"] == unasked[-1]["timings"]["predicted_n"] == 9


def test_requests_beyond_the_slots_wait_their_turn(noisy):
    prompts = [f"Question {number}" for number in range(7)]
    with ThreadPoolExecutor(7) as pool:
        together = list(pool.map(lambda prompt: noisy.plain(prompt, max_tokens=10), prompts))
    assert together == [noisy.plain(prompt, max_tokens=10) for prompt in prompts]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slot(trained, stream):
    body = json.dumps({"messages": [{"role": "user", "content": "Go."}], "regex": "[a-z ]{9000}", "stream": stream})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
    engine = trained.service.engine
    with trained.connect() as connection:
        connection.sendall((head + body).encode())
        while not engine.load().running:
            time.sleep(0.01)
        job = engine._running[0].job
    while engine.load().running:
        time.sleep(0.01)
    assert job.cancelled
    assert not job.decoder.done


def test_helper_routes(server):
    assert server.http.get("/health").json() == {"status": "ok"}
    assert [model.id for model in server.client.models.list()] == [server.service.name]
    text, marker = "<|im_start|>Hi €", server.service.vocabulary.marker_ids["<|im_start|>"]
    tokens = server.http.post("/tokenize", json={"content": text}).json()["tokens"]
    assert tokens[0] == marker
    assert server.http.post("/detokenize", json={"tokens": tokens}).json() == {"content": text}
    assert marker not in server.http.post("/tokenize", json={"content": text, "parse_special": False}).json()["tokens"]
    pieces = server.http.post("/tokenize", json={"content": "a€", "with_pieces": True}).json()["tokens"]
    assert [piece["piece"] for piece in pieces[:2]] == ["a", [0xE2]]
    assert server.http.post("/detokenize", json={"tokens": [-1]}).status_code == 400
