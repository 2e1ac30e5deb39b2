"""`confidence` on a model whose logits are a known table, against an enumeration of all that it can write."""

import json
from collections import defaultdict

import numpy as np
import pytest
from support.ggufs import random_model
from support.servers import closed, eager, tool
from support.tabled_models import tabled
from support.traffic import EXACT, assert_rows_are_cold, watch_branches

from lastword.core.request import JsonSchema, Message, Request
from lastword.decoding.sampler import Mask

LABELS = ["shipping", "shipping_damage", "shop", "billing"]
OPENING = {"\n": {'{"': 1}, '{"': {"a": 1}, "a": {'":': 1}}
TOPIC = OPENING | {
    '":': {' "': 0.6, '"': 0.2, " null": 0.2},
    ' "': {"bill": 0.2, "ship": 0.25, "shipping": 0.1, "sh": 0.05, "Billing": 0.2, "Shop": 0.2},
    '"': {"bill": 0.3, "ship": 0.7},
    "sh": {"op": 0.5, "ipping": 0.5},
    "ship": {"p": 1},
    "p": {"ing": 1},
    **{ending: {'"}': share, "_damage": 1 - share} for ending, share in (("shipping", 0.8), ("ipping", 0.5))},
    "bill": {"ing": 1},
    **{last: {'"}': 1} for last in ("ing", "op", "_damage")},
    " null": {"}": 1},
}
CITY = OPENING | {
    '":': {' "': 0.7, " null": 0.3},
    ' "': {"Paris": 0.5, "Par": 0.3, "Rome": 0.2},
    "Par": {"is": 0.25, "ma": 0.75},
    "Paris": {'"}': 0.9, "ma": 0.1},
    **{last: {'"}': 1} for last in ("is", "ma", "Rome")},
    " null": {"}": 1},
}
COUNT = OPENING | {
    '":': {" ": 0.8, "2": 0.2},
    " ": {"1": 0.6, "2": 0.4},
    "1": {"}": 0.3, "2": 0.7},
    "2": {"}": 1},
}
SWITCH = OPENING | {
    '":': {" true": 0.2, " false": 0.1, " ": 0.1, " yes": 0.15, " no": 0.15, " Y": 0.15, " N": 0.15},
    " ": {"true": 0.1, "false": 0.9},
}
SWITCH |= {word: {"}": 1} for word in (" true", " false", "true", "false")}


def enumerated(service, schema, logits):
    """The probability of each value of `a`, summed over every sequence of tokens that the grammar allows."""
    [decoder] = service.prepare(Request(messages=(Message("user", "Go."),), constraint=JsonSchema(schema)))
    found = defaultdict(float)

    def walk(matcher, tokens, p):
        if matcher.is_accepting():
            found[json.loads(service.vocabulary.decode(tokens[1:]))["a"]] += p
            return
        ids = Mask(matcher.compute_bitmask()).ids()
        weights = np.exp(logits[tokens[-1], ids])
        for token, share in zip(ids.tolist(), weights / weights.sum(), strict=True):
            if p * share > 1e-7:
                (following := matcher.deep_copy()).consume_token(token)
                walk(following, [*tokens, token], p * share)

    walk(decoder.task.plan.matcher.deep_copy(), decoder.task.prompt[-1:], 1.0)
    assert sum(found.values()) == pytest.approx(1, abs=1e-4)
    return found


@pytest.mark.parametrize(
    ("table", "kind", "is_label"),
    [
        (TOPIC, {"enum": LABELS}, True),
        (TOPIC, {"anyOf": [{"enum": LABELS}, {"type": "null"}]}, True),
        (SWITCH, {"type": "boolean"}, True),
        (COUNT, {"enum": [1, 2, 12]}, True),
        (COUNT, {"type": "integer"}, False),
        (CITY, {"type": ["string", "null"]}, False),
    ],
)
def test_every_probability_is_that_of_an_enumeration(serve, tmp_path, table, kind, is_label):
    model, logits = tabled(tmp_path, table)
    server, schema = serve(model), closed(a=kind)
    right, seen = enumerated(server.service, schema, logits), set()
    fields = {"json_schema": schema, "temperature": 1, "min_p": 0, "top_p": 1, "n": 40, "seed": 1}
    reply, plain = server.create(confidence=True, **fields), server.create(**fields)
    assert reply.choices == plain.choices
    assert not plain.lastword.get("fields")
    for choice, field in zip(reply.choices, reply.lastword["fields"], strict=True):
        seen.add(value := json.loads(choice.message.content)["a"])
        assert (field["choice"], field["pointer"], field["closed"]) == (choice.index, "/a", False)
        assert field["p"] == pytest.approx(right[value], abs=1e-4)
        alternatives = {each["value"]: each["p"] for each in field.get("alternatives", ())}
        assert alternatives == pytest.approx(right if is_label else {}, abs=1e-4)
        assert list(alternatives.values()) == sorted(alternatives.values(), reverse=True)
        assert not field["overruled"]
    assert seen >= {value for value, p in right.items() if p > 0.1}


@pytest.mark.parametrize(
    ("table", "kind", "value", "p"),
    [
        (CITY | {"Paris": {'"}': 0.01, '",': 0.89, "ma": 0.1}}, {"type": "string"}, "Paris", 0.5 * 0.9 + 0.3 * 0.25),
        (CITY | {"Paris": {'"}': 0.01, '",': 0.29, "ma": 0.7}}, {"type": "string"}, "Parisma", 0.5 * 0.7),
        (COUNT | {'":': {" ": 1}, "1": {"}": 0.01, ",": 0.79, "2": 0.2}}, {"enum": [1, 2, 12]}, 1, 0.6 * 0.8),
    ],
)
def test_what_the_model_wanted_after_a_value_does_not_change_its_odds(serve, tmp_path, table, kind, value, p):
    reply = serve(tabled(tmp_path, table)[0]).plain(json_schema=closed(a=kind), confidence=True)
    assert (json.loads(reply.content)["a"], reply.report["fields"][0]["p"]) == (value, pytest.approx(p, abs=1e-4))


def test_a_respelled_value_has_the_probability_of_what_the_model_wrote(serve, tmp_path):
    table = TOPIC | {'":': {' "': 1}, ' "': {"Bill": 0.8, "sh": 0.2}, "Bill": {"ing": 0.75, "y": 0.25}}
    [field] = (
        serve(tabled(tmp_path, table)[0])
        .plain(json_schema=closed(a={"enum": LABELS}), confidence=True)
        .report["fields"]
    )
    assert (field["wanted"], field["overruled"], field["p"]) == ("Billing", False, pytest.approx(0.6, abs=1e-4))
    assert field["alternatives"][0]["value"] == "billing"
    assert sum(each["p"] for each in field["alternatives"]) == pytest.approx(1)


def test_an_excluded_label_becomes_the_likeliest_as_a_whole(serve, tmp_path):
    table = TOPIC | {'":': {' "': 1}, ' "': {"other": 0.5, "sh": 0.3, "bill": 0.2}, "other": {'"}': 1}}
    table |= {"sh": {"op": 0.1, "ipping": 0.1, "arks": 0.8}}
    reply = serve(tabled(tmp_path, table)[0]).plain(json_schema=closed(a={"enum": LABELS}))
    assert (reply.content, reply.report["fields"][0]["wanted"]) == ('{"a": "billing"}', "other")


def test_only_a_shared_prefix_costs_a_pass(serve, tmp_path):
    table = TOPIC | {'":': {' "': 1}, ' "': {"bill": 0.6, "shipping": 0.4}}
    server = eager(serve(tabled(tmp_path, table)[0], lookup_drafts=False))

    def passes(labels, **fields):
        before = server.service.engine.load().passes
        assert server.plain(json_schema=closed(a={"enum": labels}), **fields).content == '{"a": "billing"}'
        return server.service.engine.load().passes - before

    assert passes(["billing", "shipping"], confidence=True) == passes(["billing", "shipping"])
    assert passes(LABELS, confidence=True) == passes(LABELS) + 1


def test_a_bias_moves_the_choice_and_not_its_probability(serve, tmp_path):
    server = serve(tabled(tmp_path, CITY | {'":': {' "': 1}})[0])
    rome = server.service.vocabulary.pieces.index(b"Rome")
    reply = server.streamed(json_schema=closed(a="string"), confidence=True, logit_bias={rome: 5})
    assert (reply.content, reply.report["fields"][0]["p"]) == ('{"a": "Rome"}', pytest.approx(0.2, abs=1e-4))


@pytest.mark.parametrize("sampling", [{}, {"typical_p": 0.9999}])
def test_odds_after_sampling_are_those_that_the_token_was_drawn_with(serve, tmp_path, sampling):
    server = serve(tabled(tmp_path, SWITCH)[0])
    body = {"prompt": [server.service.vocabulary.pieces.index(b'":')], "regex": " (true|false)|x", "n_predict": 1}
    body |= {"n_probs": 9, "temperature": 0.5, "top_p": 1, "min_p": 0.01, "post_sampling_probs": True} | sampling
    [entry] = server.http.post("/completion", json=body).json()["completion_probabilities"]
    shares = {each["token"]: each["prob"] for each in entry["top_probs"]}
    assert shares == pytest.approx({" true": 4 / 6, " false": 1 / 6, " ": 1 / 6}, abs=1e-4)
    assert entry["prob"] == shares[entry["token"]]


def leaves(value, pointer=""):
    if not isinstance(value, dict | list):
        return [(pointer, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in leaves(item, f"{pointer}/{str(key).replace('/', '~1')}")]


FORM = {
    "a/b": {"enum": ["the", "then", "there", "é'\"", None]},
    "list": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 99}, "minItems": 2, "maxItems": 2},
    "inner": closed(on="boolean", word={"type": "string", "maxLength": 4}),
    "maybe": {"type": ["string", "null"], "maxLength": 3},
}


@pytest.mark.parametrize(
    ("architecture", "family"),
    [("qwen35", "qwen3.5"), ("gemma3", "gemma4"), ("lfm2", "lfm2.5"), ("gpt-oss", "harmony")],
)
def test_each_scalar_of_an_answer_and_of_a_call_has_an_entry(serve, tmp_path, monkeypatch, architecture, family):
    server = eager(serve(model := random_model(tmp_path, architecture, family), **EXACT))
    rows = watch_branches(monkeypatch)
    calling = {"tools": [tool("note", **FORM)], "tool_choice": "required", "parallel_tool_calls": False}
    for seed in range(8):
        fields = {"seed": seed, "temperature": 1, "reasoning_budget_tokens": 2, "max_tokens": 400}
        fields |= calling if seed % 2 else {"json_schema": closed(**FORM)}
        reply, plain = server.plain(confidence=True, **fields), server.plain(**fields)
        assert (reply.content, reply.calls, reply.tokens) == (plain.content, plain.calls, plain.tokens)
        expected = leaves(json.loads(reply.calls[0][1] if seed % 2 else reply.content))
        assert [field["pointer"] for field in reply.report["fields"]] == [pointer for pointer, _ in expected]
        for field, (pointer, value) in zip(reply.report["fields"], expected, strict=True):
            assert field.get("call") == (0 if seed % 2 else None)
            assert 0 <= field["p"] <= 1
            if "wanted" in field:  # Then `p` is that of the model's own text.
                continue
            alternatives = {each["value"]: each["p"] for each in field.get("alternatives", ())}
            assert bool(alternatives) == (pointer in ("/a~1b", "/inner/on"))
            assert not alternatives or (sum(alternatives.values()), alternatives[value]) == pytest.approx(
                (1, field["p"])
            )
    assert rows
    assert_rows_are_cold(model, rows, context_size=2048)


@pytest.mark.parametrize("on_length", ["cut", "close"])
def test_what_the_limit_ended_is_marked(serve, rambler, on_length):
    schema = closed(a="boolean", essay={"type": "string", "pattern": "^[a-z]+$"}, z="integer")
    fields = {
        "max_tokens": 40,
        "reasoning_effort": "none",
        "logit_bias": [['"', -50], ['",', -50], ['",\n', -50], ['","', -50]],
    }
    reply = serve(rambler).plain(json_schema=schema, confidence=True, on_length=on_length, **fields)
    marks = [(field["pointer"], field["closed"], field["p"] == 0) for field in reply.report["fields"]]
    assert marks == [("/a", False, False), ("/essay", True, True), *[("/z", True, True)] * (on_length == "close")]


def test_every_dialect_reports_it(serve, tmp_path):
    server, schema, user = serve(tabled(tmp_path, SWITCH)[0]), closed(a="boolean"), [{"role": "user", "content": "Go."}]
    bodies = {
        "/v1/chat/completions": {"messages": user, "json_schema": schema},
        "/v1/responses": {"input": user, "text": {"format": {"type": "json_schema", "schema": schema}}},
        "/v1/messages": {"messages": user, "output_format": {"schema": schema}},
        "/v1/completions": {"prompt": "Go\n", "json_schema": schema},
        "/completion": {"prompt": "Go\n", "json_schema": schema},
    }
    for path, body in bodies.items():
        body |= {"confidence": True, "temperature": 0}
        [field] = server.http.post(path, json=body).json()["lastword"]["fields"]
        assert field["p"] == pytest.approx(0.525, abs=1e-3)
        assert '"alternatives":[{"value":true' in server.http.post(path, json=body | {"stream": True}).text
