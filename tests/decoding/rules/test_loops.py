"""Loops end, and honest repetition is written whole."""

import json

import pytest
from support.servers import closed, tool
from support.tabled_models import chain, tabled
from support.turns import Turn, from_description

from lastword.core.events import CallArguments, CallStarted, joined_calls
from lastword.core.request import Tool
from lastword.decoding.transcript import Pick
from lastword.turn.arguments.encodings import write_calls

WRITE = Tool("f", parameters=closed(text="string"))
HONEST = {
    "grid": "0 0 0 0 0 0 0 0 0 0\n" * 10,
    "large grid": ("0," * 46 + "0\n") * 47,
    "one line": json.dumps([[0] * 20] * 20),
    "table": "| name | none | none |\n" * 60,
    "test data": "null, " * 300 + "A" * 1500,
    "code": "    assert step(machine) is None\n" * 50,
}


def written(name, calls, limit=9000):
    """The calls that a stream gets from a model that writes these, and the stream's last event."""
    turn = Turn.of(from_description(name), tools=(WRITE,))
    decoder = turn.decoder(limit)
    events = []
    for token in [*turn.tokens(write_calls(turn.prompter.format.calls, calls)), min(turn.prompter.end_tokens)]:
        if not decoder.done:
            decoder.commit(Pick(token))
            events += decoder.take_events()
    sent = joined_calls(event for event in events if isinstance(event, CallStarted | CallArguments))
    return [call.arguments for call in sent], events[-1]


def texts(*values):
    return [("f", {"text": value}) for value in values]


@pytest.mark.parametrize("kind", HONEST)
def test_a_file_that_repeats_itself_is_written_whole(kind):
    [arguments], end = written("hermes", texts(HONEST[kind]))
    assert (json.loads(arguments)["text"], end.reason, end.notes) == (HONEST[kind], "tool_calls", ())


@pytest.mark.parametrize(("unit", "most"), [(" and so on", 1200), ("\n", 1200), ("print(x)\n", 4300), ("0, ", 4300)])
def test_an_endless_file_ends(unit, most):
    _, end = written("gemma4", texts("It starts well. " + unit * 5000))
    assert (end.reason, end.notes) == ("length", ("the answer was cut because it repeated itself",))
    assert end.completion_tokens < most


def test_a_model_writes_a_grid_of_zeros(serve, tmp_path):
    row = ["\\n0", *(" " * width + "0" for width in range(1, 10))]
    server = serve(tabled(tmp_path, chain('"', *row, row[0]) | {row[-1]: {row[0]: 0.6, '"': 0.4}})[0])
    size = 40 * len(json.loads(f'"{"".join(row)}"'))
    reply = server.plain(json_schema={"type": "string", "maxLength": size}, max_tokens=600)
    assert (json.loads(reply.content).count("0"), reply.finish) == (400, "stop")


@pytest.mark.parametrize("name", ["hermes", "qwen-tagged", "lfm", "glm", "minimax-elements"])
def test_repeated_calls_end_and_a_few_equal_ones_stay(name):
    for values, kept in (
        ("a" * 40, "a"),
        ("x" + "ab" * 20, "xab"),
        ("aaaaabaab", None),
        ("abcdefghijklmnopqrst", None),
    ):
        sent, end = written(name, texts(*values))
        assert [json.loads(each)["text"] for each in sent] == list(kept or values)
        assert (end.reason, end.answer_closed, len(end.notes)) == ("tool_calls", False, bool(kept))


def test_repeats_that_reach_the_token_limit_are_dropped():
    sent, end = written("gemma4", texts(*"a" * 40), limit=200)
    assert (sent, end.reason) == (['{"text": "a"}'], "tool_calls")


@pytest.mark.parametrize("joined", [False, True], ids=["apart", "in one token"])
def test_a_model_that_makes_one_call_for_ever(serve, tmp_path, joined):
    head, tail = '<tool_call>\n{"name": "f", "arguments": {"port": "', '"}}\n</tool_call>'
    cycle = (head, "Brest", *([f"{tail}\n{head}"] if joined else [tail, f"\n{head}"]), "Brest")
    reply = serve(tabled(tmp_path, chain(*cycle))[0]).ask(tools=[tool("f", port="string")], max_tokens=2000)
    assert (reply.calls, reply.finish) == ([("f", '{"port": "Brest"}')], "tool_calls")
    assert "repeats were dropped" in reply.report["notes"][-1]


def test_reasoning_that_its_grammar_does_not_let_end_is_not_called_closed(puppet):
    server = puppet("qwen3.5", [], habit=" Wait, no.")
    reply = server.plain(grammar='root ::= "<think>\\n" [^!<]* "!" "</think>" "yes"', max_tokens=400)
    assert (reply.finish, reply.report["notes"], reply.report["reasoning_cut"]) == ("length", [], False)
    reply = server.plain(grammar='root ::= "<think>\\n" (" Wait, no."){350} [^<]* "</think>" "yes"', max_tokens=3000)
    assert (reply.content, reply.report["notes"]) == ("yes", ["the reasoning was closed because it repeated itself"])
