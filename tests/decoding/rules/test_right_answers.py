"""The constraint corrects only what is wrong: on a trained model beside its free answers, and on scripted ones."""

import json

import pytest
from support.servers import closed, tool

from lastword.decoding.rules import steering

TEXT = {"anyOf": [{"type": "string"}, {"type": "null"}]}
ENTITY = closed(name="string", city="string")
TASKS = [
    ("Return JSON with keys name and city: Bob lives in Paris.", {"type": "object"}),
    (
        "Extract a JSON object with the keys name, city and email. Text: Ann Lee, Oslo, ann@x.no",
        {"type": "object", "properties": {"name": TEXT, "phone": TEXT, "email": TEXT, "city": TEXT}},
    ),
    (
        'Write JSON with the key "people": a list of objects with "name" and "city". Ann is in Oslo. Bob is in Rome.',
        closed(people={"type": "array", "items": ENTITY}),
    ),
]


def tokens(reply):
    return [token["id"] for token in reply.report["tokens"]]


@pytest.mark.parametrize(("task", "schema"), TASKS)
def test_a_valid_free_answer_is_left_as_it_was(trained, task, schema):
    messages = [{"role": "system", "content": "Reply with JSON only."}, {"role": "user", "content": task}]
    free = trained.plain(messages, trace=True, max_tokens=90)
    value, _ = json.JSONDecoder().raw_decode(free.content, free.content.index("{"))
    assert len(json.dumps(value)) > 20
    for whitespace, spelling in [("spaced", (", ", ": ")), ("compact", (",", ":"))]:
        held = trained.plain(
            messages, json_schema=schema, json_whitespace=whitespace, schema_in_prompt=False, trace=True
        )
        assert held.content == json.dumps(value, separators=spelling)
        assert held.report["notes"] == []
    assert tokens(held) == tokens(free)[: len(tokens(held))]


def test_layout_is_fed_where_it_decides_nothing(serve, small_model):
    facts = {"city": "Oslo", "name": "Ann", "pet": "cat", "_id": "k", "car": "red"}
    server, task = serve(small_model, lookup_drafts=False), f"Write as indented JSON: {json.dumps(facts)}"
    held = server.plain(task, json_schema=closed(**dict.fromkeys(facts, "string")), trace=True)
    fed = [token["text"] for token in held.report["tokens"] if token["origin"] == "forced"]
    assert json.loads(held.content) == facts
    assert (fed.count('":'), fed.count(' "')) == (4, 2)
    written = "".join(token["text"] for token in held.report["tokens"])
    assert tokens(held) == server.service.vocabulary.encode(written)


def test_logprobs_join_to_the_respelled_content(trained):
    task, schema = TASKS[2]
    choice = trained.create(task, json_schema=schema, logprobs=True).choices[0]
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content


@pytest.mark.parametrize("reasoning_format", ["auto", "none"])
def test_a_fence_and_indentation_are_written_but_not_returned(puppet, reasoning_format):
    server = puppet("plain", ["```json\n", '{\n  "tags": [\n    "', 'ebb"\n  ]\n}', "\n```"], likes=["}", "]"])
    schema = {"type": "object", "properties": {"tags": {"type": "array"}}}
    reply = server.ask(json_schema=schema, reasoning_format=reasoning_format)
    assert (reply.content, reply.finish) == ('{"tags": ["ebb"]}', "stop")


@pytest.mark.parametrize(
    ("family", "script"),
    [
        ("qwen3", ["<tool_call>", '": {\n  "tags": [\n    "', 'ebb"\n  ]\n}']),
        ("qwen3.5", ["<tool_call>", "<parameter=tags>\n", '[\n  "', 'ebb"\n]', "\n</parameter>\n</function>"]),
        ("lfm2.5", ["<|tool_call_start|>", '(\n  tags=[\n "', 'ebb"\n]\n)']),
        ("gemma4", ["<|tool_call>", "{\n tags: [\n ", '<|"|>', "ebb", '<|"|>', "\n]\n}"]),
    ],
)
def test_a_call_may_be_laid_out_in_any_encoding(puppet, family, script):
    function = {"name": "f", "parameters": {"type": "object", "properties": {"tags": {"type": "array"}}}}
    reply = puppet(family, script).ask(
        tools=[{"function": function}], parallel_tool_calls=False, reasoning_effort="none"
    )
    assert reply.calls == [("f", '{"tags": ["ebb"]}')]


@pytest.mark.parametrize("habit", [" ", "\n", "\t", " \r\n\n"])
@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
def test_a_model_that_only_pads_answers_in_sixteen_tokens(puppet, habit, whitespace):
    server = puppet("plain", [], habit=habit)
    reply = server.ask(json_schema=closed(a="integer"), json_whitespace=whitespace, max_tokens=16)
    assert (json.loads(reply.content), reply.finish) == ({"a": 0}, "stop")


def test_a_wide_object_gets_no_key_twice(puppet):
    schema = {"type": "object", "properties": {f"k{number}": {"type": "integer"} for number in range(70)}}
    reply = puppet("plain", ['{"k69": 1', ', "', 'k69": 2}'], likes=['k3": 2}']).ask(json_schema=schema)
    assert reply.content == '{"k69": 1, "k3": 2}'


def listing(**limits):
    return {"type": "array", "items": {"type": "integer"}, **limits}


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"contains": {"const": 41}}, [7, 41]),
        ({"contains": {"minimum": 40, "maximum": 41}, "minContains": 2}, [7, 40, 40]),
        ({"minItems": 2}, [7, 5]),
    ],
)
def test_a_list_that_may_not_close_gets_what_it_lacks(puppet, limits, expected):
    reply = puppet("plain", ["[7"], likes=["5"], habit="]").ask(json_schema=listing(**limits))
    assert (json.loads(reply.content), reply.finish) == (expected, "stop")


def test_a_list_that_lacks_much_is_read_once(puppet, monkeypatch):
    read, commas = [], steering._commas
    monkeypatch.setattr(steering, "_commas", lambda text: read.append(len(text)) or commas(text))
    reply = puppet("plain", ["[7"], likes=["5"], habit="]").ask(json_schema=listing(minItems=200), max_tokens=900)
    assert json.loads(reply.content) == [7] + [5] * 199
    assert 0 < sum(length > 50 for length in read) <= 3


def test_a_model_that_wants_a_bare_key_keeps_its_layout(puppet):
    server = puppet("plain", [], likes=["\n"], habit="word")
    reply = server.ask(json_schema=closed(ok={"const": True}), json_whitespace="flexible")
    assert reply.content.startswith("{\n")


def test_a_model_that_wants_to_end_its_turn_in_a_list_is_led_there(puppet):
    value = json.loads(puppet("plain", [], likes=[",0"]).ask(json_schema=listing(contains={"const": 41})).content)
    assert value[-1] == 41
    assert len(value) < 12


def test_an_object_that_may_not_close_gets_only_its_required_key(puppet):
    schema = closed(a="string", junk="string", z="string") | {"required": ["a", "z"]}
    reply = puppet("plain", ['{"a": "ebb', '"}'], likes=[" and flow", "junk"]).ask(json_schema=schema, max_tokens=30)
    assert reply.content.startswith('{"a": "ebb", "z": "')


def test_a_number_that_has_to_be_a_string_does_not_become_null(puppet):
    reply = puppet("plain", ['{"n": ', "345", '"}'], likes=["null"]).ask(json_schema=closed(n=TEXT))
    assert reply.content == '{"n": "345"}'


def test_a_grammar_that_may_not_end_is_led_to_its_end(puppet):
    reply = puppet("plain", []).ask(grammar='root ::= "0"* "end"')
    assert (reply.content.lstrip("0"), reply.finish) == ("end", "stop")


@pytest.mark.parametrize("habit", [" and so on", " ", "12; "])
@pytest.mark.parametrize("on_length", ["cut", "close"])
def test_a_loop_in_a_string_ends_early(puppet, habit, on_length):
    reply = puppet("plain", [], habit=habit).ask(json_schema=closed(s="string"), max_tokens=3000, on_length=on_length)
    assert (reply.finish, reply.report["answer_closed"]) == ("length", on_length == "close")
    assert reply.tokens < 340
    assert "repeated" in reply.report["notes"][0]


def test_free_text_may_repeat_itself_and_is_never_called_closed(puppet):
    server = puppet("qwen3", [], habit=" and so on")
    reply = server.plain(tools=[tool("f")], max_tokens=400, on_length="close")
    assert (reply.tokens, reply.report["answer_closed"], reply.report["notes"]) == (400, False, [])


@pytest.mark.parametrize("banned", ["]", '"]'])
def test_a_ban_holds_where_the_model_wants_to_close(puppet, banned):
    server = puppet("plain", ['["ebb', '"\n', "]"], likes=[', "flow"]'])
    schema = {"type": "array", "items": {"type": "string"}}
    reply = server.ask(json_schema=schema, logit_bias=[[banned, False], ["]", False]])
    assert reply.content == '["ebb", "flow"]'


@pytest.mark.parametrize("family", ["qwen3", "text-think"])
@pytest.mark.parametrize(
    "quote", [[" is how to call."], ['\n{"name": "tide", "arguments": {"port": "Cork"}}\n', "</tool_call>", " No."]]
)
def test_reasoning_may_quote_a_call_and_go_on(puppet, family, quote):
    thought = ["Well, ", "<tool_call>", *quote]
    server = puppet(family, ["<think>", *thought, "</think>", "\n\n", "It is high."])
    reply = server.ask(tools=[tool("tide", port="string")])
    assert (reply.reasoning, reply.content, reply.calls) == ("".join(thought), "It is high.", [])


def test_a_whole_call_in_unclosed_reasoning_is_a_call(puppet):
    call = ["<tool_call>", '\n{"name": "tide", "arguments": {"port": "Cork"}}\n', "</tool_call>"]
    reply = puppet("qwen3", ["<think>", "Not ", "<tool_call>", " yet. Now: ", *call]).ask(
        tools=[tool("tide", port="string")]
    )
    assert (reply.reasoning, reply.calls) == ("Not <tool_call> yet. Now:", [("tide", '{"port": "Cork"}')])


@pytest.mark.parametrize(
    "script",
    [
        ['{"a": 1', ",", "\n", "\t", "\n", "b", '": "', 'ebb"', "}"],
        ['{"a": 1', ",\n\t\n", '"b":', "\n\t\n", "ebb", '"', "}"],
        ['{"a": 1,', *"\n\t\n\t\n\t\n", '"b": "', 'ebb"', "}"],
        ['{"a":', "\n\t\n", "1", "\n\t\n,", "\n\t\n", "}", '"b": "ebb"}'],
    ],
)
def test_the_layout_of_the_reply_changes_no_choice_of_the_model(puppet, script):
    server, schema = puppet("plain", script), closed(a="integer", b="string")
    replies = [server.plain(json_schema=schema, json_whitespace=each, trace=True) for each in ("spaced", "flexible")]
    assert tokens(replies[0]) == tokens(replies[1])
    assert json.loads(replies[0].content) == json.loads(replies[1].content)
