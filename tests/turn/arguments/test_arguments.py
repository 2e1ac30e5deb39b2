"""What each encoding accepts and rejects, and the JSON that the client gets."""

import re

import pytest
from support.servers import closed
from support.turns import Turn, from_description, summary

from lastword.core.events import CallArguments, Content
from lastword.core.request import Tool
from lastword.turn.arguments.encodings import write_calls
from lastword.turn.formats import known_formats
from lastword.turn.parser import Parser

SCHEMA = {
    "type": "object",
    "properties": {
        "s": {"type": "string"},
        "n": {"type": "integer", "maximum": 40},
        "c": {"enum": ["red", "blue"]},
        "p": {"type": "string", "pattern": "^a+$", "maxLength": 3},
        "b": {"type": "boolean"},
        "o": {"type": ["string", "null"]},
        "z": {"type": ["string", "integer", "null"], "minLength": 5},
        "l": {"type": "array", "items": closed(k={"type": ["string", "null"]})},
    },
    "required": ["n"],
}


def qwen(**arguments):
    return qwen_pairs(*arguments.items())


def qwen_pairs(*pairs):
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs)
    return f"<tool_call>\n<function=f>\n{inside}</function>\n</tool_call>"


def python(inside):
    return f"<|tool_call_start|>[f({inside})]<|tool_call_end|>"


def gemma(inside):
    return "<|tool_call>call:f{" + inside.replace("«", '<|"|>').replace("»", '<|"|>') + "}<tool_call|>"


def turn_of(name, tags_are_tokens=False, **fields):
    return Turn.of(from_description(name, tags_are_tokens), tools=(Tool("f", parameters=SCHEMA),), **fields)


ACCEPTED = [
    ("qwen-tagged", qwen(n=3, s="  x </parameter> y\n"), {"n": 3, "s": "  x </parameter> y\n"}),
    ("qwen-tagged", qwen(s="3", n=3), {"s": "3", "n": 3}),
    ("qwen-tagged", qwen(s='"quoted" \\n', n=3), {"s": '"quoted" \\n', "n": 3}),
    ("qwen-tagged", qwen(s="", n=0, c="red", p="aa"), {"s": "", "n": 0, "c": "red", "p": "aa"}),
    ("qwen-tagged", qwen(b="True", n=1, o="None"), {"b": True, "n": 1, "o": None}),
    ("qwen-tagged", qwen(b="false", n=1, o="nullify"), {"b": False, "n": 1, "o": "nullify"}),
    ("qwen-tagged", qwen(n=1, l='[{"k": null}, {"k": "é"}]'), {"n": 1, "l": [{"k": None}, {"k": "é"}]}),
    *(("qwen-tagged", qwen(n=1, z=text), {"n": 1, "z": z}) for text, z in (("null", None), (7, 7), ("nulls", "nulls"))),
    ("lfm", python("s='it\\'s \"so\"', n=3"), {"s": 'it\'s "so"', "n": 3}),
    ("lfm", python('n=3, s="a\nb\\n)", b=True'), {"n": 3, "s": "a\nb\n)", "b": True}),
    ("lfm", python("l=[{'k': None}], n=-2"), {"l": [{"k": None}], "n": -2}),
    ("gemma4", gemma('n:3,s:«a "b", \\ {c}\n»'), {"n": 3, "s": 'a "b", \\ {c}\n'}),
    ("gemma4", gemma("b:true,c:«red»,l:[{k:None}],n:3"), {"b": True, "c": "red", "l": [{"k": None}], "n": 3}),
]
REJECTED = [
    *(("qwen-tagged", qwen(n=1, **wrong)) for wrong in ({"c": "green"}, {"c": '"red"'}, {"p": "b"}, {"p": "aaaa"})),
    ("qwen-tagged", qwen(n=1, z="nul")),
    *(("qwen-tagged", text) for text in (qwen(n=41), qwen(s="x"), qwen(n=1, x=1), qwen_pairs(("n", 1), ("n", 1)))),
    *(("lfm", python(inside)) for inside in ("", "s='x'", "n=1, n=1", "n='1'", "n=1, c='green'", "n=1, x=1")),
    *(("gemma4", gemma(inside)) for inside in ("", "n:1,n:1", "n:«1»", "n:1,c:«green»", "n:1,p:«b»", 'n:1,s:"x"')),
]


@pytest.mark.parametrize(("name", "text", "arguments"), ACCEPTED)
def test_arguments_reach_the_client_with_the_schemas_types(name, text, arguments):
    turn = turn_of(name, tool_choice="required")
    assert turn.accepts(text)
    assert turn.read(text) == ("", "", [("f", arguments)])


@pytest.mark.parametrize(("name", "text"), REJECTED)
def test_wrong_arguments_are_rejected(name, text):
    assert not turn_of(name, tool_choice="required").accepts(text)


@pytest.mark.parametrize("tags_are_tokens", [False, True])
@pytest.mark.parametrize(
    "name", [name for name, format in known_formats().items() if format.calls and not format.answer.open[0]]
)
def test_a_call_cut_at_any_point_leaks_no_markup(name, tags_are_tokens):
    turn, arguments = turn_of(name, tags_are_tokens), {"s": "x = 'a' \\ \"b\"", "n": 3}
    before = "" if name == "llama3" else "Let me see.\n"
    text = before + write_calls(turn.prompter.format.calls, [("f", arguments)])
    assert turn.accepts(text)
    assert turn.read(text) == ("", before.strip(), [("f", arguments)])
    marked = turn.prompter.vocabulary.marked(text)
    whole = texts(turn.pieces([marked]))
    for cut in (cut for cut in range(len(marked)) if not "\udc00" <= marked[cut] <= "\udfff"):
        assert texts(turn.pieces([marked[:cut], marked[cut:]])) == whole
        parser = Parser(turn.plan.graph, turn.prompter.vocabulary.spelled)
        content, given = texts(parser.feed(marked[:cut]) + parser.finish(cut=True))
        assert before.startswith(content), marked[:cut]
        assert content.strip() == before[:cut].strip()
        assert whole[1].startswith(given), marked[:cut]


def texts(pieces):
    return ["".join(piece.text for piece in pieces if type(piece) is kind) for kind in (Content, CallArguments)]


ORDINARY = """Use <b>bold</b>, <a href="x">links</a> and <input name="q">: if a < b, then f(x=[1]) or <T>(x).
function call(name) { return {"name": "Ada", "age": 2 < 3}; } // usage: run [OPTIONS] FILE"""


@pytest.mark.parametrize("tags_are_tokens", [False, True])
@pytest.mark.parametrize("name", [name for name, format in known_formats().items() if format.calls])
def test_with_calls_forbidden_no_part_of_one_can_be_written_but_prose_and_code_can(name, tags_are_tokens):
    turn = turn_of(name, tags_are_tokens, tool_choice="none")
    format, vocabulary = turn.prompter.format, turn.prompter.vocabulary
    lead, call = turn.tokens(format.answer.open[0] + "So "), write_calls(format.calls, [("f", {"s": "x", "n": 3})])

    def allows(tokens):
        return turn.plan.matcher.deep_copy().try_consume_tokens(lead + tokens) == len(lead + tokens)

    assert allows(turn.tokens(ORDINARY))
    assert not allows(list(call.encode()))
    for tag in re.findall(r"<[^<>]+>", call):
        if tag not in format.answer.close and tag not in ("<s>", "</s>", "<n>", "</n>"):
            assert not allows(list(tag.encode())), tag
            assert not allows(turn.tokens(tag)), tag
    if '"name": "f"' in call:
        assert not allows(vocabulary.encode(call[call.index("{") :].partition("}")[0]))


def test_a_json_answer_that_looks_like_an_unmarked_call_is_content():
    turn = turn_of("llama3")
    assert turn.read(text := '{"name": "Ada", "parameters": {}}') == ("", text, [])
    assert turn.accepts(text)
    assert not turn.accepts('{"name": "f", "parameters": {}}')


KEYS = ["Tide watch", "it's (high), é", "/ports/{id}", "[a] <b", "true", "7"]
WRITTEN = {
    "gemma4": lambda key: gemma(f"{key}:1,next one:2"),
    "lfm": lambda key: python(f"{key}=1, next one=2"),
    "qwen-tagged": lambda key: qwen_pairs((key, 1), ("next one", 2)),
}
COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}


def check_read_whole(name, schema, text, arguments):
    turn = Turn.of(from_description(name), tools=(Tool("f", parameters=schema),), tool_choice="required")
    assert turn.accepts(text)
    assert turn.read(text) == ("", "", [("f", arguments)])
    assert summary(
        turn.pieces(re.findall("(?s)[\ud800-\udbff]?.", turn.prompter.vocabulary.marked(text)))
    ) == turn.read(text)


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_written_bare_as_its_template_would_and_read_whole(name, key):
    arguments = {key: 1, "next one": 2}
    for schema in (COUNTS, closed(**dict.fromkeys(arguments, "integer"))):
        check_read_whole(name, schema, WRITTEN[name](key), arguments)


@pytest.mark.parametrize(
    ("schema", "inside", "arguments"),
    [
        (closed(m={}), "m:[{Tide watch:«a:b»,c d:[1,true]},2]", {"m": [{"Tide watch": "a:b", "c d": [1, True]}, 2]}),
        (COUNTS, "«12:30»:1,«»:2", {"12:30": 1, "": 2}),
        (closed(**{"og:title": "string", "12:30": "integer"}), "12:30:5,og:title:«a»", {"12:30": 5, "og:title": "a"}),
        (closed(**{"a": "integer", "a:1": "integer"}), "a:1,«a:1»:2", {"a": 1, "a:1": 2}),
    ],
)
def test_gemmas_nested_keys_and_keys_with_colons(schema, inside, arguments):
    check_read_whole("gemma4", schema, gemma(inside), arguments)


@pytest.mark.parametrize("name", WRITTEN)
@pytest.mark.parametrize("key", [" a", "a ", '"a"', "a\nb"])
def test_layout_and_quotes_do_not_become_part_of_a_key(name, key):
    turn = Turn.of(from_description(name), tools=(Tool("f", parameters=COUNTS),), tool_choice="required")
    text = WRITTEN[name](key)
    assert not turn.accepts(text) or (key == " a" and turn.read(text)[2] == [("f", {"a": 1, "next one": 2})])
