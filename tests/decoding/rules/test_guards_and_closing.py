"""Guards, closing and runaway output, through real models."""

import json

import jsonschema
import openai
import pytest
from support import wanting
from support.ggufs import random_model
from support.servers import closed, serving, tool
from support.tabled_models import chain, tabled

from lastword.decoding.rules import guards

WORD = {"type": "string", "pattern": "^[a-z]{1,4}$"}
UNIQUE = {"type": "array", "items": WORD, "uniqueItems": True, "minItems": 4, "maxItems": 6}
GUARDED = [
    UNIQUE,
    closed(before="string", tags={"anyOf": [UNIQUE, {"type": "null"}]}),
    closed(inner={"anyOf": [closed(tags=UNIQUE), {"type": "integer", "minimum": 1e9}]}),
    {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 7}, "uniqueItems": True, "minItems": 6},
    {"type": "object", "additionalProperties": {"type": "boolean"}, "minProperties": 3, "maxProperties": 3},
    {"type": "string", "pattern": r"^([ab])\1$"},
    {"type": "integer", "minimum": 0, "maximum": 99, "not": {"multipleOf": 2}},
    {"type": "array", "items": {"enum": [1, 2]}, "contains": {"const": 1}, "maxContains": 1, "minItems": 4},
]
DEMANDING = closed(
    essay="string",
    code={"type": "string", "pattern": r"^[A-Z]{3}-\d{4}$"},
    rows={"type": "array", "items": closed(id={"type": "integer", "multipleOf": 7, "minimum": 1}), "minItems": 2},
    done="boolean",
)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    with serving(random_model(tmp_path_factory.mktemp("noise"), "llama")) as server:
        yield server


def valid(reply, schema):
    jsonschema.validate(value := json.loads(reply.content), schema)
    return value


@pytest.mark.parametrize("schema", GUARDED)
def test_guards_hold_against_a_random_model(noisy, schema):
    for seed in range(4):
        valid(noisy.ask(json_schema=schema, temperature=seed / 2, seed=seed, on_length="close", max_tokens=90), schema)


@pytest.mark.parametrize(
    ("items", "count"),
    [
        ({"type": "integer", "minimum": 0, "maximum": 19}, 18),
        ({"type": "string", "pattern": "^[a-c]{1,2}$"}, 11),
        (closed(x={"enum": [1, 2, 3, 4]}, y={"enum": [1, 2, 3, 4]}), 14),
    ],
)
def test_tries_go_to_new_values_and_not_to_new_layouts(noisy, items, count):
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": count, "maxItems": count}
    assert len(valid(noisy.plain(json_schema=schema, max_tokens=1000), schema)) == count


def test_a_long_answer_earns_more_tries(noisy, monkeypatch):
    monkeypatch.setattr(guards, "MAX_TRIES", 1)
    schema = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 999}, "uniqueItems": True}
    schema |= {"minItems": 60, "maxItems": 60}
    assert len(valid(noisy.plain(json_schema=schema, max_tokens=1000), schema)) == 60


@pytest.mark.parametrize("schema", GUARDED)
def test_guards_hold_against_a_model_that_always_wants_the_same(puppet, schema):
    reply = puppet("plain", []).ask(json_schema=schema)
    valid(reply, schema)
    assert reply.finish == "stop"


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "lfm2.5", "gemma4", "harmony"])
def test_guards_hold_for_arguments(puppet, family):
    server = puppet(family, [], likes=['<|"|>'] * (family == "gemma4"))
    reply = server.ask(
        tools=[tool("tag", tags=UNIQUE)], tool_choice="required", parallel_tool_calls=False, reasoning_effort="none"
    )
    assert reply.finish == "tool_calls"
    jsonschema.validate(json.loads(reply.calls[0][1]), closed(tags=UNIQUE))


def test_a_guard_that_runs_out_of_tries_is_an_error(noisy):
    impossible = closed(
        tags={"type": "array", "items": {"type": "string", "pattern": "^[ab]$"}, "uniqueItems": True, "minItems": 3}
    )
    message = noisy.refusal(json_schema=impossible, status=422)
    assert "#/tags" in message
    assert "#/properties/tags/uniqueItems" in message
    streamed = []
    with pytest.raises(openai.APIError, match="uniqueItems"):
        streamed += (chunk.choices[0].delta.content for chunk in noisy.create(json_schema=impossible, stream=True))
    assert "[" not in "".join(streamed)


def test_lookahead_and_unknown_formats(puppet):
    schema = closed(s={"type": "string", "pattern": "^(?!-)[a-z-]+$", "format": "slug", "maxLength": 3})
    reply = puppet("plain", [], habit="-").ask(json_schema=schema)
    assert valid(reply, schema) == {"s": "a--"}
    assert "slug" in reply.report["notes"][0]


def test_escapes_are_allowed_and_count_as_one_character(puppet):
    schema = closed(s={"type": "string", "maxLength": 9})
    assert valid(puppet("plain", ['gar\\u00e7on\\n\\"a']).ask(json_schema=schema), schema) == {"s": 'garçon\n"a'}
    assert "\\ud800 " not in puppet("plain", ["\\ud800 "]).ask(json_schema=schema).content


@pytest.mark.parametrize(("extra_keys", "keys"), [("omit", ["a"]), ("allow", ["a", "extra"])])
def test_extra_keys(puppet, extra_keys, keys):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    assert (
        list(valid(puppet("plain", ['41, "extra": 2']).ask(json_schema=schema, extra_keys=extra_keys), schema)) == keys
    )


@pytest.mark.parametrize(("begun", "keys"), [('{"b": 1,', ["b", "a"]), ('{"own": 1, "b": 1,', ["own", "b", "a"])])
def test_a_begun_answer_in_another_order_gets_no_unlisted_key(serve, tmp_path, begun, keys):
    wishes = {",": {' "extra": 2': 0.6, ' "a": 3': 0.3}, ' "a": 3': {"}": 1}, ' "extra": 2': {', "a": 3}': 1}}
    schema = closed(a="integer", b="integer")
    del schema["additionalProperties"]
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": begun}]
    written = list(valid(serve(tabled(tmp_path, wishes)[0]).plain(messages, json_schema=schema), schema))
    assert [key for key in written if key != "extra" or "own" not in keys] == keys


def keys_of(text):
    """Those of each object, with their repeats."""
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.append([key for key, _ in pairs]))
    return found


@pytest.mark.parametrize("again", ['"pear"', '"\\u0070ear"'])
def test_a_maps_key_is_not_written_twice(serve, tmp_path, again):
    table = chain('{"pear": 1', ",") | {",": {f" {again}: 2": 0.6, ' "plum": 3': 0.3}}
    table |= {f" {again}: 2": {"}": 1}, ' "plum": 3': {"}": 1}}
    server = serve(tabled(tmp_path, table)[0])
    for schema in ({"type": "object", "additionalProperties": {"type": "integer"}}, {}):
        assert server.ask(json_schema=schema).content == '{"pear": 1, "plum": 3}'


@pytest.mark.parametrize("family", ["plain", "qwen3", "qwen3.5", "lfm2.5", "gemma4"])
def test_a_random_model_repeats_no_key_of_a_few(serve, tmp_path, family):
    server = serve(random_model(tmp_path, "llama", family))
    few = {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"type": "boolean"}}
    schema = few | {"additionalProperties": few}
    fields = wanting.wish(family, schema) | ({} if family == "plain" else {"tool_choice": "required"})
    bias = [[token, -30] for token, piece in enumerate(server.service.vocabulary.pieces) if {*piece} & {*b"})/ \t\r"}]
    found = []
    for seed in range(6):
        limit = {"max_tokens": 70, "on_length": "close"} if seed % 2 else {"max_tokens": 900}
        reply = server.ask(seed=seed, temperature=1, logit_bias=bias, **limit, **fields)
        found += keys_of(reply.calls[0][1] if reply.calls else reply.content)
    assert {len(keys) - len(set(keys)) for keys in found} == {0}
    assert max(map(len, found)) == 2


def test_every_limit_that_can_hold_a_document_gets_a_valid_one(noisy):
    fields = {"json_schema": DEMANDING, "on_length": "close", "temperature": 1}
    message = noisy.refusal(max_tokens=5, **fields)
    shortest = int(message.split("takes ")[1].split()[0])
    assert noisy.refusal(max_tokens=shortest - 1, **fields).startswith("max_tokens")
    for limit in (*range(shortest, shortest + 12), shortest + 40):
        reply = noisy.ask(max_tokens=limit, seed=limit, **fields)
        valid(reply, DEMANDING)
        assert reply.tokens <= limit
        assert reply.report["answer_closed"] == (reply.finish == "length")


def test_the_model_writes_until_the_last_moment(puppet):
    server, schema = puppet("plain", [], habit=" and so on"), closed(essay="string", done="boolean")
    reply = server.ask(json_schema=schema, max_tokens=60, on_length="close")
    assert (reply.finish, reply.tokens, reply.report["answer_closed"]) == ("length", 60, True)
    assert valid(reply, schema)["essay"].count("and so on") > 40
    cut = server.ask(json_schema=schema, max_tokens=60)
    assert (cut.finish, cut.content[-5:], cut.report["answer_closed"]) == ("length", "so on", False)


def test_an_answer_that_fits_is_untouched(puppet):
    server, schema = puppet("plain", ["a few words"]), closed(essay="string", done="boolean")
    free = server.ask(json_schema=schema)
    assert server.ask(json_schema=schema, on_length="close", max_tokens=free.tokens) == free


def test_closing_holds_at_the_end_of_the_context_and_for_gbnf(puppet):
    server = puppet("plain", [], habit="((", context_size=64)
    reply = server.ask(grammar='root ::= "(" root ")" | "x"', on_length="close", max_tokens=None)
    depth = reply.content.count("(")
    assert (reply.content, reply.finish) == ("(" * depth + "x" + ")" * depth, "length")
    assert depth > 20


def test_a_loop_closes_the_answer(puppet):
    schema = closed(note="string")
    reply = puppet("plain", [], habit=" and so on").ask(json_schema=schema, max_tokens=3000, on_length="close")
    valid(reply, schema)
    assert (reply.finish, reply.report["answer_closed"]) == ("length", True)
    assert reply.tokens < 340
    assert "repeated" in reply.report["notes"][0]


@pytest.mark.parametrize("item", [{"enum": [0, 1]}, closed(state={"enum": ["off", "on"]})])
def test_honest_repetition_is_left_alone(puppet, item):
    schema = {"type": "array", "items": item, "minItems": 200, "maxItems": 200}
    reply = puppet("plain", []).plain(json_schema=schema, max_tokens=4000, on_length="close")
    assert (reply.finish, len(valid(reply, schema))) == ("stop", 200)


def test_digits_cannot_run_away(puppet):
    reply = puppet("plain", [], habit="9").ask(json_schema=closed(n="number"))
    assert reply.finish == "stop"


@pytest.mark.parametrize("whitespace", ["spaced", "compact"])
@pytest.mark.parametrize(("wish", "runner_up", "length"), [('",\n', '"]', 2), ('"\n', '",', 1)])
def test_fixed_whitespace_does_not_change_where_an_array_ends(puppet, whitespace, wish, runner_up, length):
    server = puppet("plain", ['["apple', wish], likes=[runner_up])
    schema = {"type": "array", "items": {"type": "string", "maxLength": 5}, "minItems": 1, "maxItems": 2}
    items = json.loads(server.ask(json_schema=schema, json_whitespace=whitespace).content)
    assert (items[0], len(items)) == ("apple", length)
