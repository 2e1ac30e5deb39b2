"""A slip in a call's markup never ends up in a value, and a tag that belongs to the text stays there."""

import json
import random
import re

import pytest
from support.servers import closed
from support.turns import Turn, from_description

from lastword.core.events import CallArguments, CallStarted, joined_calls
from lastword.core.request import Tool
from lastword.decoding.transcript import Pick
from lastword.turn.arguments.encodings import write_calls
from lastword.turn.formats import known_formats

TEXT = {"type": "string"}
DAY = ["<", "parameter", "=", "day", ">\n", "3", "\n", "</", "parameter", ">\n"]
PORT = ["<tool_call>", "\n", "<", "function", "=", "f", ">\n", "<", "parameter", "=", "port", ">\n"]
END = ["</function>\n", "</tool_call>"]
GEMMA, LFM, QUOTE = ["<|tool_call>", "call:f{", "port:", '<|"|>'], ["<|tool_call_start|>", "[f(", 'port="'], '<|"|>'
BREST, ON_THE_THIRD = {"port": "Brest"}, {"port": "Brest", "day": 3}


def asked(server, port=TEXT, required=("port",)):
    parameters = closed(port=port, day="integer", boat="string") | {"required": list(required)}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    reply = server.ask(tools=tools, reasoning_effort="none", parallel_tool_calls=False)
    assert reply.finish == "tool_calls"
    return json.loads(reply.calls[0][1]), reply.report["notes"]


@pytest.mark.parametrize(
    ("family", "script", "arguments"),
    [
        ("qwen3.5", [*PORT, "Brest", "</parameter>", "\n", *DAY, *END], ON_THE_THIRD),
        (
            "qwen3.5",
            [*PORT, "Brest</parameter>\n<parameter=day>\n3\n</parameter>\n</function>\n", END[1]],
            ON_THE_THIRD,
        ),
        ("qwen3.5", [*PORT, "Brest", "\n<parameter=day>\n", *DAY[5:], *END], ON_THE_THIRD),
        ("qwen3.5", [*PORT, "Brest", "\n</function>\n", "</tool_call>"], BREST),
        ("qwen3.5", [*PORT, "Brest", "\n</function>"], BREST),
        ("qwen3.5", [*PORT, "Brest", "\n</parameter>\n", *DAY[:5], "3</function>\n", END[1]], ON_THE_THIRD),
        ("qwen3.5", [*PORT, 'x = "</parameter>"', "\n</parameter>\n", *END], {"port": 'x = "</parameter>"'}),
        ("gemma4", [*GEMMA, "Brest", "}", "<tool_call|>"], BREST),
        ("gemma4", [*GEMMA, "Brest", ",boat:", QUOTE, "Ada", QUOTE, "}", "<tool_call|>"], BREST | {"boat": "Ada"}),
        ("lfm2.5", [*LFM, "Brest", ", day=3", ")]", "<|tool_call_end|>"], ON_THE_THIRD),
        ("lfm2.5", [*LFM, "Brest", "')]", "<|tool_call_end|>"], BREST),
    ],
)
def test_a_slip_is_mended(puppet, family, script, arguments):
    assert asked(puppet(family, script)) == (arguments, [])


def test_a_slip_is_mended_whatever_the_schema_says_of_the_string(puppet):
    server = puppet("qwen3.5", [*PORT, "Brest", "</", "parameter>", "\n", *END], likes=["!"])
    for port in ({"maxLength": 8}, {"maxLength": 5}, {"enum": ["Brest", "Cork"]}, {"pattern": "^[A-Z]"}):
        assert asked(server, TEXT | port) == (BREST, [])
    assert asked(server, {"type": ["string", "null"]}) == (BREST, [])
    assert asked(server, required=("port", "day"))[0]["port"] == "Brest"


def test_markup_does_not_make_up_for_a_string_that_is_too_short(puppet):
    server = puppet("qwen3.5", [*PORT, "Brest", "</parameter>\n</function>\n", END[1], " harbour", "\n</parameter>\n"])
    arguments, notes = asked(server, TEXT | {"minLength": 10})
    assert arguments["port"] == "Brest harbour"
    assert "overruled" in notes[0]


NOT_JSON = [name for name, format in known_formats().items() if format.calls and format.calls.encoding != "json"]
SCHEMA = closed(port="string", boat="string", day="integer") | {"required": []}
PLAIN = ["Brest", "Saint-Malo, é", "two\nlines", "f(x) < 3", "<b>it</b> is", "a {b} c"]
HONEST = [
    'end = "</parameter></function>"',
    'start = "<parameter=day>"',
    "<function>\n  <parameter>a</parameter> \n</function>",
    "See </function> and <parameter=day> there",
    "<parameter=unknown>1",
    "<port>Brest</port>",
    "g(a, day=3)",
    "{a:1,day:3}",
    "Brest, day=3",
]


def written(turn, text):
    """The calls that a stream gets if the model wants to write `text`, and writes what the grammar forces."""
    decoder = turn.decoder(600)
    transcript, events = decoder.transcript, []
    for token in [*turn.tokens(text), min(turn.prompter.end_tokens)]:
        while not decoder.done and transcript.refuses(token) and (forced := transcript.matcher.compute_ff_tokens()):
            decoder.commit(Pick(forced[0]))
        if not decoder.done and not decoder.intercepts(token) and not transcript.refuses(token):
            decoder.commit(Pick(token))
        events += decoder.take_events()
    assert decoder.done, text
    assert events[-1].reason == "tool_calls", text
    calls = joined_calls(event for event in events if isinstance(event, CallStarted | CallArguments))
    return [(call.name, json.loads(call.arguments)) for call in calls]


def slips(calls):
    """A string's closer, and what a model may write in its place."""
    if calls.encoding in ("pythonic", "gemma"):
        return calls.quotes[0], ["", "'"]
    closer = calls.argument.partition("$value")[2]
    if calls.encoding == "elements":
        return closer.partition("</")[0], [""]
    return closer, [closer.lstrip(), closer.rstrip(), closer.strip(), "\n" * ("\n" in closer), ""]


@pytest.mark.parametrize("tags_are_tokens", [False, True])
@pytest.mark.parametrize("name", NOT_JSON)
def test_random_calls_with_a_slip_or_an_honest_tag(name, tags_are_tokens):
    turn = Turn.of(from_description(name, tags_are_tokens), tools=(Tool("f", parameters=SCHEMA),))
    format, pick = turn.prompter.format.calls, random.Random(f"{name} {tags_are_tokens}")
    closer, wrong = slips(format)
    tail = format.call[0].partition("$arguments")[2]
    # Where the closer and the call's end start with the same marker, the grammar completes the closer by itself.
    is_completed = name == "kimi-k3" or ("DSML" in closer and tags_are_tokens)
    for value, slip in [*((pick.choice(PLAIN), each) for each in wrong * 3), *((each, closer) for each in HONEST)]:
        others = pick.sample([("boat", "Ada"), ("day", 3)], pick.randrange(3))
        others.insert(pick.randint(0, len(others)), ("port", "\0"))
        calls = [("f", dict(others)), ("f", {"boat": "Bo"})][: pick.randint(1, 2)]
        spelled = json.dumps(value, ensure_ascii=False)[1:-1] if format.encoding == "pythonic" else value
        head, _, rest = re.split(r"(\0|\\u0000)", write_calls(format, calls))
        calls[0][1]["port"] = value
        rest = rest.removeprefix(closer)
        if turn.tokens(value) == list(value.encode()) and not (
            is_completed and not slip.strip() and rest.startswith(tail)
        ):
            assert written(turn, text := head + spelled + slip + rest) == calls, text
