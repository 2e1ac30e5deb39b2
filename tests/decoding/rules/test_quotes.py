"""Under `x-quote`, any model's string is an exact span of the input, at the place that the reply states."""

import json
import random

import jsonschema
import pytest
from support.ggufs import random_model
from support.servers import closed, tool

import lastword
from lastword.core.quotes import Passage, Quotable

QUOTE = {"type": "string", "x-quote": True}
AWKWARD = [
    *('He said "no"', "it's", "C:\\new\\table", "\\u0041", "tab\there", "two\r\nlines", "\x00\x1f\x7f", "a/b"),
    *("東京タワー", "Ünïcödé", "e\u0301", "😀👩‍👩‍👧", "مرحبا", "\u2028", "  ", '{"k": [1]}', "null", "None"),
    *("<|im_end|>", "</think>", "\n</parameter>", '<|"|>', "the answer is", "12,345.60"),
]
QUIET = {"reasoning_budget_tokens": 0, "max_tokens": 900}


def conversation(pick):
    def text():
        return "".join(pick.choices(AWKWARD, k=pick.randint(4, 8)))

    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [
        {"role": "system", "content": "§§§"},
        {"role": "user", "content": text()},
        {"role": "assistant", "content": "¶¶¶", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text()},
    ]


def checked_quotes(reply, messages):
    """Each string of the reply, once it is seen to stand where it is said to."""
    document = json.loads(reply.calls[0][1] if reply.calls else reply.content)
    quotes = {f"/{key}": value for key, value in document.items() if isinstance(value, str)}
    quotes |= {f"/all/{index}": value for index, value in enumerate(document.get("all", ()))}
    sources = {field["pointer"]: field["source"] for field in reply.report["fields"] if "source" in field}
    assert sources.keys() == quotes.keys()
    for pointer, source in sources.items():
        assert messages[source["message"]]["role"] in ("user", "tool")
        assert messages[source["message"]]["content"][source["start"] : source["end"]] == quotes[pointer] != ""
    return list(quotes.values())


@pytest.mark.parametrize(
    ("family", "calls"), [("plain", False), ("qwen3", True), ("qwen3.5", True), ("lfm2.5", True), ("gemma4", True)]
)
def test_a_thousand_quotes_of_awkward_texts_are_exact(serve, tmp_path, family, calls):
    server, pick, quotes = serve(random_model(tmp_path, "llama", family)), random.Random(0), []
    many = {"type": "array", "items": QUOTE, "minItems": 3, "maxItems": 3}
    form = {"one": QUOTE | {"minLength": 8}, "maybe": {"type": ["string", "null"], "x-quote": True}, "all": many}
    wish = {"tools": [tool("cite", **form)], "tool_choice": "required", "parallel_tool_calls": False}
    wish = wish if calls else {"json_schema": closed(**form)}
    bias = [[token, -12] for token, piece in enumerate(server.service.vocabulary.pieces) if piece[:1] in b"\"'\n"]
    while len(quotes) < 200:
        messages = conversation(pick)
        fields = {"seed": len(quotes), "temperature": 2, "logit_bias": bias * (len(quotes) % 2)}
        quotes += checked_quotes(server.plain(messages, **fields, **wish, **QUIET), messages)
    assert sum(len(quote) > 3 for quote in quotes) > 10
    assert all(any(sign in quote for quote in quotes) for sign in ('"', "\\"))
    assert any(not quote.isascii() for quote in quotes)


LIMITS = [
    *({}, {"minLength": 5}, {"maxLength": 3}, {"enum": ["Ada", "Bob"]}, {"format": "email"}, {"format": "uri"}),
    *({"pattern": r"^\d+$"}, {"pattern": "京"}, {"pattern": r"^\S+$", "minLength": 2, "maxLength": 40}),
]
WORDS = ["Ada", "90210", "a@b.co", '"q"', "x\\y", "東京", "é", "\n", " ", "null", "it's", "http://x.y/z", "😀"]


def random_member(pick):
    quote, digit = QUOTE | pick.choice(LIMITS), {"type": "integer", "minimum": 0, "maximum": 9}
    several = {"type": "array", "items": quote, "maxItems": 3, "uniqueItems": pick.random() < 0.5}
    either = {"anyOf": [quote, pick.choice([{"type": "null"}, {"type": "boolean"}, digit])]}
    return pick.choice([quote, quote, either, several, closed(inner=quote)])


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "lfm2.5", "gemma4"])
def test_any_quotes_of_any_text_are_valid_or_refused_at_once(serve, tmp_path, family):
    server, pick, answered = serve(random_model(tmp_path, "llama", family)), random.Random(0), 0
    for seed in range(40):
        messages = [{"role": "user", "content": "".join(pick.choices(WORDS, k=pick.randint(3, 25)))}]
        call = tool("cite", **{key: random_member(pick) for key in "abc"})
        (schema := call["function"]["parameters"])["required"] = pick.sample("abc", pick.randint(0, 2))
        body = {"messages": messages, "tools": [call], "tool_choice": "required", "parallel_tool_calls": False}
        reply = server.http.post("/v1/chat/completions", json=body | QUIET | {"seed": seed, "temperature": 1.5})
        if reply.status_code == 400:
            assert "no span of the messages fits" in reply.text
            continue
        assert reply.status_code == 200, (reply.text, messages, schema)
        [written] = reply.json()["choices"][0]["message"]["tool_calls"]
        jsonschema.validate(json.loads(written["function"]["arguments"]), schema)
        answered += 1
    assert answered > 25


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("quotes"), "qwen35", "qwen3.5")


TEXT = "12 apples for Ada, zip 90210, code AB-77."


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        (QUOTE | {"pattern": r"^\d{5}$"}, {"90210"}),
        (QUOTE | {"pattern": r"^[A-Z]{2}-\d\d$"}, {"AB-77"}),
        (QUOTE | {"minLength": 40}, {TEXT, TEXT[1:], TEXT[:-1]}),
        (QUOTE | {"maxLength": 1}, set(TEXT)),
        (QUOTE | {"enum": ["Bob", "Ada"]}, {"Ada"}),
        ({"anyOf": [QUOTE | {"pattern": "^zip$"}, {"const": "unknown"}]}, {"zip", "unknown"}),
        ({"anyOf": [{"type": "string", "pattern": "^Q$"}, {"type": "null"}], "x-quote": True}, {None}),
        ({"$ref": "#/$defs/short", "x-quote": True}, {"77"}),
    ],
)
def test_it_combines_with_the_rest_of_the_schema(serve, model, schema, allowed):
    server, document = (
        serve(model),
        closed(a=schema) | {"$defs": {"short": {"type": "string", "pattern": "^[789]{2}$"}}},
    )
    for seed in range(3):
        assert (
            json.loads(server.ask(TEXT, json_schema=document, seed=seed, temperature=1, **QUIET).content)["a"]
            in allowed
        )


def test_what_cannot_be_quoted_is_an_error_that_says_so(serve, model):
    server, silence = serve(model), [{"role": "system", "content": "Ada"}, {"role": "user", "content": ""}]
    assert "at #/properties/a: no message of a user or a tool has text" in server.refusal(
        silence, json_schema=closed(a=QUOTE)
    )
    nullable = closed(a={"anyOf": [QUOTE, {"type": "null"}]})
    assert server.plain(silence, json_schema=nullable, **QUIET).content == '{"a": null}'
    assert "#/x-quote: it must be true or false" in server.refusal(json_schema={"type": "array", "x-quote": True})
    impossible = closed(a=QUOTE | {"pattern": "^Z$"})
    message = "json_schema: at #/properties/a: the schema is unsatisfiable: no span of the messages fits this x-quote"
    assert server.refusal(TEXT, json_schema=impossible) == message
    for wish in ({"format": "email"}, {"enum": ["Bob"]}, {"pattern": r"^\d+$", "minLength": 6}, {"minLength": 42}):
        assert server.refusal(TEXT, json_schema=closed(a=QUOTE | wish)) == message
    too_subtle = closed(a=QUOTE | {"pattern": "^12 .*77", "maxLength": 35})
    assert "no span of the messages fits the x-quote at #/a" in server.refusal(
        TEXT, 422, json_schema=too_subtle, **QUIET
    )
    begun = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": '{"a": "Bob'}]
    assert "the last message breaks json_schema: no span" in server.refusal(begun, json_schema=closed(a=QUOTE))
    none = closed(a={"type": "array", "items": QUOTE | {"pattern": "^[Z-z]{9}$"}})
    assert server.plain(TEXT, json_schema=none, **QUIET).content == '{"a": []}'


@pytest.mark.parametrize(
    ("wish", "needle"),
    [({"format": "email"}, "a@b"), ({"format": "date"}, "2024-02-29"), ({"pattern": "^[東a]+京$"}, "東京")],
)
def test_the_one_span_that_fits_is_found_without_a_search(serve, model, wish, needle):
    server, hay = serve(model), "2023-02-29 東 ab @ " * 50
    for seed in range(3):
        before, messages = server.service.engine.load().passes, f"{hay}({needle}){hay}"
        reply = server.plain(messages, json_schema=closed(a=QUOTE | wish), seed=seed, temperature=1, **QUIET)
        assert json.loads(reply.content) == {"a": needle}
        assert server.service.engine.load().passes - before < 150


MAIL = QUOTE | {"format": "email"}


def test_a_key_is_left_out_where_the_text_has_nothing_for_it(puppet):
    server = puppet("plain", ['{"', "name", '": "', "Ada", '", "mail": "', "a", "@", "b", '"}'])
    schema = {"type": "object", "properties": {"name": QUOTE, "mail": MAIL}, "required": ["name"]}
    assert json.loads(server.plain("Ada a@b", json_schema=schema).content) == {"name": "Ada", "mail": "a@b"}
    reply = server.plain("Ada", json_schema=schema)
    assert json.loads(reply.content) == {"name": "Ada"}
    assert "at #/properties/mail: this part is never written: no span of the messages" in reply.report["notes"][0]


def test_a_tool_or_an_answer_that_needs_a_missing_quote_leaves_the_turn_to_the_rest(serve, model):
    server, send, look = serve(model), tool("send", to=MAIL), tool("look", word=QUOTE)
    fields = QUIET | {"temperature": 2, "parallel_tool_calls": False}
    for seed in range(4):
        for wish in ({"tool_choice": "required"}, {"json_schema": closed(a=MAIL)}):
            reply = server.plain(TEXT, tools=[send, look], seed=seed, **wish, **fields)
            assert reply.calls[0][0] == "look"
            assert any(note.startswith("tools[0]") and "left out" in note for note in reply.report["notes"])
    assert not server.plain(TEXT, tools=[send], **QUIET | {"max_tokens": 9}).calls
    assert "no span of the messages fits" in server.refusal(TEXT, tools=[send], tool_choice="required")


def test_only_the_models_own_wish_ends_a_quote_inside_a_word(puppet):
    def quoted(*script):
        reply = puppet("plain", ['{"a": "', *script, '"}']).plain("Songs of the sixties", json_schema=closed(a=QUOTE))
        return json.loads(reply.content)["a"]

    assert quoted("S", "ixties") in ["Songs", "of", "the", "sixties"]
    assert quoted("Song") == "Song"


def test_a_closed_answer_still_quotes(serve, model):
    schema = closed(essay={"type": "string", "minLength": 3}, a=QUOTE, b=QUOTE)
    bias = [[piece, -50] for piece in ('"', '",', '",\n', '","')]
    reply = serve(model).ask(
        "東京", json_schema=schema, on_length="close", logit_bias=bias, **QUIET | {"max_tokens": 45}
    )
    assert reply.report["answer_closed"]
    assert all(json.loads(reply.content)[key] in "東京" for key in "ab")


@pytest.mark.parametrize("calls", [False, True])
def test_closing_fills_a_quote_with_a_span_that_fits(serve, model, calls):
    form = {"essay": {"type": "string", "minLength": 3}, "a": MAIL, "b": QUOTE | {"minLength": 6}}
    wish = {"tools": [tool("f", **form)], "tool_choice": "required"} if calls else {"json_schema": closed(**form)}
    server = serve(model)
    bias = [[token, -50] for token, piece in enumerate(server.service.vocabulary.pieces) if {*piece} & {*b'"\n]})`#/,'}]
    bias += [] if calls else [[token, -50] for token in server.service.vocabulary.markers]
    reply = server.plain("(x@y), east", on_length="close", logit_bias=bias, **wish, **QUIET | {"max_tokens": 120})
    assert reply.report["answer_closed"]
    assert json.loads(reply.calls[0][1] if calls else reply.content)["a"] == "x@y"


DISTINCT = {"type": "array", "uniqueItems": True, "minItems": 3}


@pytest.mark.parametrize(
    ("family", "calls"), [("plain", False), ("qwen3", True), ("qwen3.5", True), ("lfm2.5", True), ("gemma4", True)]
)
def test_closing_writes_quotes_that_need_escapes_or_stand_beside_other_guards(puppet, family, calls):
    server, text = puppet(family, [], habit=" and so on"), '(l\'eau) [1\n2] <"x\\y"> 東京'
    for rest in (
        {"a": QUOTE | {"pattern": "^l'eau$"}, "b": QUOTE | {"pattern": r"^1\n2$"}},
        {"a": QUOTE | {"minLength": len(text)}},
        {"a": DISTINCT | {"items": QUOTE}},
        {"a": {"anyOf": [QUOTE | {"pattern": "^東"}, {"const": 123456789}]}},
        {"a": QUOTE | {"pattern": "^東"}, "b": DISTINCT | {"items": {"type": "integer"}}},
    ):
        form = {"essay": {"type": "string", "minLength": 3}} | rest
        wish = {"tools": [tool("f", **form)], "tool_choice": "required"} if calls else {"json_schema": closed(**form)}
        bias = [[token, -50] for token, piece in enumerate(server.service.vocabulary.pieces) if {*piece} & {*b"\"'\n<"}]
        bias += [[token, -50] for token in server.service.vocabulary.markers]
        reply = server.ask(text, on_length="close", logit_bias=bias, **wish, **QUIET | {"max_tokens": 130})
        assert reply.report["answer_closed"]
        jsonschema.validate(written := json.loads(reply.calls[0][1] if calls else reply.content), closed(**form))
        quotes = written["a"] if isinstance(written["a"], list) else [written["a"]]
        assert all(quote == 123456789 or quote in text for quote in quotes)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (
            closed(a={"$ref": "#/definitions/s", "x-quote": True})
            | {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"s": {"type": "string"}}},
            '#/properties/a/x-quote: draft 7 ignores it beside "$ref"',
        ),
        ({"type": "object", "propertyNames": QUOTE}, "#/propertyNames/x-quote: a key cannot be a quote"),
        ({"propertyNames": {"$ref": "#/$defs/q"}, "$defs": {"q": QUOTE}}, "#/$defs/q/x-quote: a key cannot be"),
        ({"anyOf": [{"type": "array"}, {"type": "null"}], "x-quote": True}, "#/x-quote: a list or an object cannot"),
    ],
)
def test_a_quote_that_would_have_no_effect_is_refused(serve, model, schema, cause):
    assert cause in serve(model).refusal(TEXT, json_schema=schema)


def test_a_batch_judges_each_quote_against_its_own_text(model):
    with lastword.Model(model, threads=1, context_size=1024) as opened:
        found, lacking = opened.batch(["(a@b)", "none"], closed(a=MAIL), reasoning_budget_tokens=0)
    assert found.value == {"a": "a@b"}
    assert "no span of the messages fits" in str(lacking.error)


def test_the_plan_is_compiled_once_for_all_texts(serve, model):
    from lastword.core.request import JsonSchema, Message, Request

    service = serve(model).service
    requests = (Request((Message("user", text),), constraint=JsonSchema(closed(a=QUOTE))) for text in ("one", "two"))
    one, two = (service.prepare(request)[0].task.plan for request in requests)
    assert one.matcher is two.matcher
    assert ("one" in one.answer.quotable, "one" in two.answer.quotable) == (True, False)


def test_a_place_counts_in_the_clients_own_list(serve, model):
    server, schema = serve(model), closed(a=QUOTE | {"pattern": "^90210$"})
    blocks = [{"type": "text", "text": "😀"}, {"type": "text", "text": TEXT}]
    turns = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "90210"},
        {"role": "user", "content": blocks},
    ]
    bodies = {
        "messages": {"system": "90210", "messages": turns, "output_format": {"schema": schema}},
        "responses": {"instructions": "90210", "input": turns, "text": {"format": {"schema": schema}}},
    }
    for path, body in bodies.items():
        [field] = server.http.post(f"/v1/{path}", json=body | QUIET).json()["lastword"]["fields"]
        assert field["source"] == {"message": 2, "start": 25, "end": 30}


def test_of_several_places_whole_words_and_reading_order_win():
    quotable = Quotable([Passage(0, 0, "5 here"), Passage(2, 0, "15 or 5 or 5")])
    first = quotable.place("5")
    assert (first, quotable.place("5", first), quotable.place("her")) == ((2, 6, 7), (2, 11, 12), (0, 2, 5))
    assert "here15" not in quotable
