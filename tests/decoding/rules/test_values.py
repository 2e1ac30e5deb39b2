"""A value is never spliced: the answer has what the model meant, or the reply says that it does not."""

import json
import random
from decimal import Decimal
from itertools import pairwise, product

import jsonschema
import openai
import pytest
from support.servers import closed
from support.tabled_models import chain, tabled
from support.traffic import watch_branches
from support.wanting import CALLING, one_value, outcome, script, wish

from lastword.core.request import JsonSchema, Message, Request
from lastword.decoding.transcript import Pick

FAMILIES = ["plain", *CALLING]
DATE, TIME = ({"type": "string", "format": name} for name in ("date", "time"))
METHOD = {"enum": ["CASH", "CREDIT_CARD", "CREDIT_NOTE"]}
AGE = {"type": "integer", "minimum": 0, "maximum": 120}


def nullable(kind):
    return {"anyOf": [{"type": kind} if isinstance(kind, str) else kind, {"type": "null"}]}


def quoted(*tokens):
    return ['"', *tokens, '"']


RESPELLED = [
    (["1", ",", "250"], "number", 1250),
    (["1", ",250", ".50"], "number", 1250.5),
    (["1.234", ",", "56"], "number", 1234.56),
    (["123", " ", "456"], "integer", 123456),
    (["$", "310.00"], "number", 310),
    (["1.5", "e", "3"], {"type": "number", "minimum": 0, "maximum": 10000}, 1500),
    (["7", ".0"], "integer", 7),
    (["00", "7"], "integer", 7),
    (quoted("-45", ".99 €"), "number", -45.99),
    (quoted("18", " November", " 2009"), DATE, "2009-11-18"),
    (quoted("11", "/28/25"), DATE, "2025-11-28"),
    (quoted("2009", "/11/18"), DATE, "2009-11-18"),
    (quoted("18.11.2009"), {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"}, "2009-11-18"),
    (quoted("credit", " card"), METHOD, "CREDIT_CARD"),
    (quoted("CREDIT", "Note"), METHOD, "CREDIT_NOTE"),
    (quoted("ab", "123"), {"type": "string", "pattern": r"^[A-Z]{2}\d{3}$"}, "AB123"),
    (quoted("Yes"), "boolean", True),
    (["FALSE"], "boolean", False),
    (quoted("N/A"), nullable("integer"), None),
    (quoted("un", "known"), nullable(DATE), None),
    (["[", "12", "]"], "integer", 12),
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tokens", "kind", "value"), RESPELLED)
def test_another_spelling_is_read(puppet, family, tokens, kind, value):
    written, field = one_value(puppet(family, script(family, a=tokens)), family, kind)
    assert (written, field["wanted"], field["overruled"]) == (value, "".join(tokens).strip('"'), False)


@pytest.mark.parametrize(
    ("tokens", "kind", "value"),
    [
        (['{"a": "12"}'], closed(a="integer"), {"a": 12}),
        (['{"a": 1,2', "50}"], closed(a="integer"), {"a": 1250}),
        (['{"a": ', "None", "}"], closed(a=nullable("string")), {"a": None}),
        (['{"a": ', "'", "Bob", "'", "}"], closed(a="string"), {"a": "Bob"}),
        (['{"a": ', '{"amount": ', '"$5"', ', "currency": "USD"}', "}"], closed(a="number"), {"a": 5}),
        (['{"a": ', '["Bob"]', "}"], closed(a="string"), {"a": "Bob"}),
        (['{"a": "', "$310.00", '"}'], closed(a={"type": ["number", "string"]}), {"a": 310}),
        (['{"a": "', "007", '"}'], closed(a={"type": ["number", "string"]}), {"a": "007"}),
        (['{"a": ', "Paris", ", France", "\n}"], closed(a="string"), {"a": "Paris, France"}),
        (["[1", ",", "250", "]"], {"type": "array", "items": {"type": "integer"}}, [1, 250]),
        (['"', "credit card", '"'], METHOD, "CREDIT_CARD"),
        (["1", ",250"], {"type": "integer"}, 1250),
    ],
)
@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
def test_any_tokens_and_any_place_will_do(puppet, tokens, kind, value, whitespace):
    reply = puppet("plain", tokens).ask("It is 1,250.", json_schema=kind, json_whitespace=whitespace)
    assert (json.loads(reply.content), reply.report["notes"]) == (value, [])


@pytest.mark.parametrize(
    ("table", "items"),
    [
        (chain("[", '"1"', ', "2"', "]") | {"1": {', "2"': 1}, "2": {"]": 1}}, [1, 2]),
        (chain("[ 1", ",", "250", ", 7", "]") | {"0": {", 7": 1}}, [1250, 7]),
    ],
)
@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
def test_the_items_of_a_list_are_read_one_by_one(serve, tmp_path, table, items, whitespace):
    schema = {"type": "array", "items": {"type": "integer"}}
    reply = serve(tabled(tmp_path, table)[0]).ask("It is 1,250.", json_schema=schema, json_whitespace=whitespace)
    assert json.loads(reply.content) == items
    assert list(outcome(reply)[1]) == ["0", "1"][: 1 + (items == [1, 2])]


@pytest.mark.parametrize("family", ["plain", "qwen3", "lfm2.5", "gemma4"])
def test_the_members_after_a_corrected_one_are_kept(puppet, family):
    server = puppet(family, script(family, a=["1", ",250"], b=quoted("cash"), c=["34"]))
    document, fields = outcome(server.ask(**wish(family, closed(a="integer", b=METHOD, c="integer"))))
    assert (document, list(fields)) == ({"a": 1250, "b": "CASH", "c": 34}, ["a", "b"])


EXCLUDED = [
    (["7", ".5"], "integer", 8, '"type": "integer" at #/properties/a'),
    (["15", "0"], AGE, 120, '"maximum": 120'),
    (["-", "45.99"], {"type": "number", "minimum": 0}, 0, '"minimum": 0'),
    (["12"], {"type": "integer", "minimum": 100, "maximum": 199}, 100, '"minimum": 100'),
    (["2", "50"], {"enum": [2, 200, 500]}, 200, '"enum"'),
    (["12.", "34"], {"type": "number", "multipleOf": 0.25, "minimum": 0, "maximum": 20}, 12.25, '"multipleOf": 0.25'),
]


@pytest.mark.parametrize(("tokens", "kind", "nearest", "rule"), EXCLUDED)
def test_an_excluded_value_is_null_or_an_error_or_the_nearest(puppet, tokens, kind, nearest, rule):
    server, text = puppet("plain", script("plain", a=tokens)), "".join(tokens)
    stated = f"It comes to {text} in all."
    for kind_, prompt, more, value in [
        (nullable(kind), stated, {}, None),
        (kind, "Guess.", {}, nearest),
        (kind, stated, {"on_conflict": "nearest"}, nearest),
    ]:
        written, field = one_value(server, "plain", kind_, prompt, **more)
        assert (written, field["wanted"], field["overruled"]) == (value, text, True)
    message = server.refusal(stated, 422, json_schema=closed(a=kind))
    assert all(part in message for part in (f"give {text} for #/a", rule, '"on_conflict": "nearest"'))


@pytest.mark.parametrize("tokens", [["[", "7.5", "]"], ['{"hours": ', '"7.5"', ', "unit": "h"}']])
def test_an_excluded_value_inside_a_container_is_a_conflict_too(puppet, tokens):
    server = puppet("plain", script("plain", a=tokens))
    assert "give 7.5 for #/a" in server.refusal("It took 7.5 hours.", 422, json_schema=closed(a="integer"))


@pytest.mark.parametrize("family", CALLING)
@pytest.mark.parametrize(("tokens", "kind", "nearest", "rule"), EXCLUDED)
def test_a_call_gets_the_nearest_value_and_never_fails(puppet, family, tokens, kind, nearest, rule):
    text = "".join(tokens)
    written, field = one_value(puppet(family, script(family, a=tokens)), family, nullable(kind), f"It is {text}.")
    assert (written, field["wanted"], field["overruled"]) == (nearest, text, True)


def test_a_stream_sends_nothing_of_a_value_that_ends_in_an_error(puppet):
    server, sent = puppet("plain", script("plain", a=["15", "0"])), []
    with pytest.raises(openai.APIError, match="give 150"):
        sent += (each.choices[0].delta.content or "" for each in server.create("150", True, json_schema=closed(a=AGE)))
    assert "1" not in "".join(sent)


def test_a_container_in_the_place_of_free_text_is_heard_only_up_to_its_second_member(puppet):
    tokens = ['{"name": ', '"Ann, Lee"', ', "age": ', "34", ', "town": ', '"Oslo"', "}"]
    _, field = one_value(puppet("plain", script("plain", a=tokens)), "plain", "string")
    assert (field["wanted"], field["overruled"]) == ('{"name": "Ann, Lee", "age":', True)


def test_a_model_that_repeats_the_schema_is_asked_again_and_not_overruled(puppet):
    server = puppet("plain", ['{"a": ', '{"type": "string"}', '"Alice"', "}"])
    assert one_value(server, "plain", "string") == ("Alice", {})


def test_a_label_may_be_written_in_the_models_own_tokens(puppet):
    server = puppet("plain", script("plain", a=quoted("CA", "SH")))
    assert one_value(server, "plain", METHOD) == ("CASH", {})


def test_a_bare_number_is_not_cut_short(puppet):
    reply = puppet("plain", ["1", "5"]).ask(json_schema={"type": "integer", "minimum": 0, "maximum": 9})
    assert (reply.content, reply.report["fields"][0]["wanted"]) == ("9", "15")


@pytest.mark.parametrize(  # In the other cases the scripted model loses its place after the text that is forced.
    ("family", "absent"),
    [*product(["qwen3", "lfm2.5", "gemma4"], "abc"), ("plain", "b"), ("plain", "c"), ("qwen3.5", "c")],
)
def test_a_key_with_no_value_is_left_out(puppet, family, absent):
    members = {"a": ["11"], "b": ["22"], "c": ["33"]} | {absent: ["nil"]}
    schema = closed(a="integer", b="integer", c="integer") | {"required": []}
    document, fields = outcome(puppet(family, script(family, **members)).ask(**wish(family, schema)))
    assert document == {key: int(tokens[0]) for key, tokens in members.items() if key != absent}
    assert (list(fields), fields[absent]["wanted"], fields[absent]["overruled"]) == ([absent], "nil", False)


def test_the_first_key_can_be_left_out(serve, tmp_path):
    table = chain('{"a": ', "null", ', "b": ') | {'":': {"2": 1}, "2": {"}": 1}}
    reply = serve(tabled(tmp_path, table)[0]).ask(json_schema=closed(a="integer", b="integer") | {"required": []})
    assert (reply.content, list(outcome(reply)[1])) == ('{"b": 2}', ["a"])


def test_an_optional_key_whose_value_is_excluded_is_left_out(puppet):
    schema = closed(name="string", age=AGE) | {"required": ["name"]}
    server = puppet("plain", script("plain", name=quoted("Tom"), age=["15", "0"]))
    document, fields = outcome(server.ask("Tom is 150.", json_schema=schema))
    assert (document, fields["age"]["wanted"], fields["age"]["overruled"]) == ({"name": "Tom"}, "150", True)


@pytest.mark.parametrize(
    ("tokens", "kind", "values"),
    [
        (quoted("03", "/04/2025"), DATE, ["2025-03-04", "2025-04-03"]),
        (["25", " years"], "integer", [25]),
        (quoted("123.45", "678"), {"type": "string", "pattern": r"^\d{1,3}\.\d{2}$"}, ["123.45"]),
        (quoted("abc", "defg", "hi"), {"type": "string", "maxLength": 5}, ["abcde"]),
        (quoted("CREDIT_C", "OUPON"), METHOD, METHOD["enum"]),
        (["null"], METHOD, METHOD["enum"]),
        (quoted("2024-03-15", "T10:00:00"), DATE, ["2024-03-15"]),
    ],
)
def test_what_is_not_plainly_the_models_value_is_reported(puppet, tokens, kind, values):
    written, field = one_value(puppet("plain", script("plain", a=tokens)), "plain", kind)
    assert (written in values, field["overruled"]) == (True, True)


def test_a_value_that_a_guard_replaces_is_reported(puppet):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 2}
    reply = puppet("plain", ["[7", ", ", "7]"], likes=["8]"]).ask(json_schema=schema)
    assert (reply.content, outcome(reply)[1]["1"]["wanted"]) == ("[7, 8]", "7")


def test_a_zone_is_added_only_where_the_schema_needs_one(puppet):
    server = puppet("plain", script("plain", a=quoted("3", ":30 PM")))
    reply = server.ask(json_schema=closed(a=TIME))
    assert (reply.content, reply.report["fields"][0]["overruled"]) == ('{"a": "15:30:00Z"}', False)
    assert reply.report["notes"] == ["the zone Z was added to a time that had none, at #/a of json_schema"]
    either = {"anyOf": [TIME, {"type": "string", "pattern": r"^\d\d:\d\d:\d\d$"}]}
    assert one_value(server, "plain", either)[0] == "15:30:00"


@pytest.mark.parametrize(
    "tokens", [["cod\\|", "hake"], ["x\\", "d", "+"], ["logs\t\r", "rm"], ["logs\n", "rm"], ["C:\\u", "p", "ates"]]
)
def test_free_text_is_escaped(serve, tmp_path, tokens):
    table = chain('{"a": "', *tokens, '"}') | {"|": {"hake": 1}, "r": {"rm": 1}, "\\n": {"rm": 1}}
    table |= {"\\": {"d": 1}} if "d" in tokens else {}
    assert one_value(serve(tabled(tmp_path, table)[0]), "plain", "string") == ("".join(tokens), {})


def test_a_trained_model_copies_what_needs_an_escape(trained):
    text = r"grep 'cod\|hake' log"
    begun = [{"role": "user", "content": f"Copy this command exactly:\n{text}"}]
    begun.append({"role": "assistant", "content": '{"command": "' + text[:2]})
    assert (
        json.loads(trained.plain(begun, json_schema=closed(command="string")).content)["command"].count("\\|hake") == 1
    )


def test_free_text_is_streamed_as_it_comes_and_a_typed_value_when_it_is_whole(puppet):
    server = puppet("plain", script("plain", a=quoted("one ", "two ", "three"), b=["12", "34", "56"]))
    (decoder,) = server.service.prepare(_request(closed(a="string", b="integer")))
    sent = []
    for piece in ('{"a": ', '"', "one ", "two ", "three", '"', ', "b": ', "12", "34", "56"):
        decoder.commit(_pick(server, piece))
        sent.append("".join(event.text for event in decoder.take_events()))
    assert sent[2:4] == ["one ", "two "]
    assert "12" not in "".join(sent)


def _request(schema):

    return Request((Message("user", "Go."),), constraint=JsonSchema(schema), stream=True)


def _pick(server, piece):

    return Pick(server.service.vocabulary.ids[piece.encode()])


def test_a_valid_answer_takes_no_branch(trained, monkeypatch):

    rows = watch_branches(monkeypatch)
    schema = closed(city={"enum": ["Oslo", "Rome"]}, age=AGE, born=DATE)
    facts = {"city": "Oslo", "age": 31, "born": "1994-05-17"}
    reply = trained.plain(f"Repeat this JSON: {json.dumps(facts)}", json_schema=schema)
    assert (json.loads(reply.content), rows, "fields" in reply.report) == (facts, [], False)


def test_a_list_whose_every_wish_is_refused_is_led_to_its_end(puppet):
    schema = {"type": "array", "items": {"type": "integer"}, "contains": {"const": 41}}
    reply = puppet("plain", [], habit="word").ask(json_schema=schema, max_tokens=200)
    assert (json.loads(reply.content)[-1], reply.finish) == (41, "stop")


INVOICE = "Rechnung 204 vom 18. November 2009. Betrag: 1.234,56 €, davon 19,00 € Porto."


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("kind", "span", "value"),
    [
        ({"type": "number"}, "1.234,56 €", 1234.56),
        ({"type": "integer"}, "204", 204),
        (DATE, "18. November 2009", "2009-11-18"),
    ],
)
def test_a_typed_quote_has_the_reading_and_the_place(puppet, family, kind, span, value):
    server = puppet(family, script(family, a=quoted(span)))
    written, field = one_value(server, family, kind | {"x-quote": True}, INVOICE)
    source = field["source"]
    assert (written, INVOICE[source["start"] : source["end"]], field["overruled"]) == (value, span, False)


def test_a_typed_quote_is_never_a_number_that_the_text_lacks(puppet):
    server, amount = puppet("plain", ['{"a": 999}']), {"type": "number", "x-quote": True}
    assert one_value(server, "plain", amount, "It costs $12.50.")[0] == 12.5
    assert one_value(server, "plain", nullable(amount), "It is free.")[0] is None
    assert "no span of the messages fits" in server.refusal("It is free.", 422, json_schema=closed(a=amount))


@pytest.mark.parametrize(
    ("tokens", "value", "is_overruled"),
    [
        (["5", "301", ".61"], -5301.61, False),
        (["-", "5", "301", ".61"], -5301.61, False),
        (["5", "06"], 506, False),
        (["1", ".23"], 1234.56, False),
        (["5", "999"], 506, True),
    ],
)
def test_a_typed_quote_is_not_another_span_that_merely_starts_alike(serve, tmp_path, tokens, value, is_overruled):
    table = chain('{"a', '": ', *tokens, "}") | {quote: {tokens[0].strip("-") or "5": 1} for quote in ('"', ' "')}
    text = "Order 506. Paid 1.234,56 EUR. Total -£5,301.61"
    written, field = one_value(serve(tabled(tmp_path, table)[0]), "plain", {"type": "number", "x-quote": True}, text)
    assert (written, field["overruled"]) == (value, is_overruled)


def test_a_typed_quote_keeps_the_space_that_the_model_wrote_before_it(serve, tmp_path):
    model, _ = tabled(tmp_path, chain('{"a', '":', ' "', "May", " 1, 2020", '"}') | {"1": {'"}': 1}})
    schema = closed(a=DATE | {"x-quote": True})
    reply = serve(model).ask("On May 1, 2020.", json_schema=schema, json_whitespace="flexible")
    assert reply.content == '{"a": "2020-05-01"}'


def test_json_is_greedy_unless_a_sampler_is_asked_for(serve, rambler):
    def answers(server, **fields):
        body = {"messages": [{"role": "user", "content": "Go."}], "max_tokens": 30, "reasoning_effort": "none"} | fields
        replies = (server.http.post("/v1/chat/completions", json=body).json() for _ in range(8))
        return {reply["choices"][0]["message"]["content"] for reply in replies}

    server, wanted = serve(rambler), {"json_schema": closed(a="string")}
    assert answers(server, **wanted) == answers(server, temperature=0, **wanted)
    assert len(answers(server)) > 1
    assert len(answers(server, top_k=40, **wanted)) > 1
    assert len(answers(serve(rambler, defaults={"temperature": 0.8}), **wanted)) > 1


WANTED = [
    *(("7", 7), ("-3", -3), ("150", 150), ("7.5", 7.5), ("0.125", 0.125), ("1,250", 1250), ("1.5e3", 1500), ("0", 0)),
    *(("true", True), ("False", False), ("null", None), ("None", None), ('""', None), ('"N/A"', None), ('"42"', 42)),
    *(('"$9.90"', 9.9), ('"no"', False), ('"red"', "red"), ('"Dark Red"', "dark_red"), ('"reddish"', "reddish")),
    *(('"2024-02-30"', "2024-02-30"), ('"1 May 2020"', "2020-05-01"), ('"AB-12345"', "AB-12345"), ("lots", "lots")),
]
KINDS = [
    *({"type": name} for name in ("integer", "number", "boolean", "string")),
    *(AGE, DATE, {"type": "number", "exclusiveMinimum": 0, "maximum": 1}, {"type": "integer", "multipleOf": 5}),
    *({"enum": ["red", "dark_red", "green"]}, {"enum": [1, 15, "7", False]}, {"const": "redder"}),
    *({"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"}, {"type": "string", "minLength": 3, "maxLength": 4}),
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_any_scalar_under_any_schema_is_kept_or_null_or_refused_or_reported(puppet, family, seed):
    pick = random.Random(f"{family}{seed}")
    for text, meant in pick.sample(WANTED, 12):
        inside = text.strip('"')
        cuts = sorted({0, len(inside), *pick.choices(range(len(inside) + 1), k=2)})
        tokens = [inside[start:end] for start, end in pairwise(cuts)]
        server = puppet(family, script(family, a=quoted(*tokens) if inside != text else tokens))
        for kind in pick.sample(KINDS, 8):
            kind = nullable(kind) if pick.random() < 0.3 else kind
            body = {"messages": [{"role": "user", "content": f"It is {inside}."}], "temperature": 0, "max_tokens": 150}
            reply = server.http.post("/v1/chat/completions", json=body | wish(family, closed(a=kind)))
            if reply.status_code == 422:
                assert (family, f"give {inside} for" in reply.text) == ("plain", True)
                continue
            value, field = one_value(server, family, kind, f"It is {inside}.")
            jsonschema.validate(value, kind)
            readings = [meant, inside, *([Decimal(inside) != 0] if inside in ("0", "1") else [])]
            is_reading = any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in readings)
            assert is_reading or str(value) == str(meant) or field.get("overruled"), (text, tokens, kind, value)


def test_a_model_that_babbles_is_not_heard_to_the_end(serve, tmp_path, monkeypatch):
    letters = dict.fromkeys("ghijklmnopqrstuvwxyz", 0.05)
    table = (
        chain('{"a', '": ') | dict.fromkeys(('": ', *letters), letters) | {digit: {"}": 1} for digit in "-0123456789"}
    )
    rows = watch_branches(monkeypatch)
    value, field = one_value(serve(tabled(tmp_path, table)[0]), "plain", {"type": "integer", "minimum": 0})
    assert isinstance(value, int)
    assert field["overruled"]
    assert 0 < len(rows) <= 2 * 10
