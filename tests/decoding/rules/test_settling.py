"""Reasoning ends when the answer is steady and sure, and up to there it is the free run's."""

import json

import pytest
from support.ggufs import ARCHITECTURES
from support.pondering_models import answering, pondering
from support.servers import closed, tool
from support.traffic import EXACT

import lastword
from lastword.decoding.rules import settling
from lastword.decoding.searches.probe import Probe

COUNT = closed(count="integer")
SURE = answering('{"count": ', "41", "\n}")
SETTLED = {"reasoning_end": "settled", "max_tokens": 600}
THOUGHTS = [f" Step {number} is done." if number % 2 else f" w{number}" for number in range(188)]


def thought(reply):
    return [
        token["id"] for token in reply.report["tokens"] if token["part"] == "reasoning" and token["origin"] != "forced"
    ]


@pytest.fixture
def probes(monkeypatch):
    found, probe = [], settling.probe

    def recorded(*arguments):
        found.append((yield from probe(*arguments)))
        return found[-1]

    monkeypatch.setattr(settling, "probe", recorded)
    return found


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("sampling", [{}, {"temperature": 2, "seed": 3}], ids=["greedy", "sampled"])
def test_the_reasoning_up_to_the_stop_is_the_free_runs(serve, tmp_path, architecture, sampling):
    server = serve(pondering(tmp_path, architecture, SURE), **EXACT)
    fields = {"json_schema": COUNT, "trace": True, "cache_prompt": False, **sampling}
    free, settled = server.plain(**fields, max_tokens=600), server.plain(**fields, **SETTLED)
    assert (settled.content, settled.finish) == ('{"count": 41}', "stop")
    assert [reply.report["reasoning_settled"] for reply in (free, settled)] == [False, True]
    assert not settled.report["reasoning_cut"]
    assert 32 < len(thought(settled)) < len(thought(free))
    assert thought(settled) == thought(free)[: len(thought(settled))]
    assert server.streamed(**fields, **SETTLED).reasoning == settled.reasoning


@pytest.mark.parametrize("architecture", ["llama", "qwen35", "gemma3"])
def test_a_doubtful_answer_never_settles_and_a_repeat_takes_one_pass(serve, tmp_path, architecture, probes):
    table = answering('{"count": ', {"41": 0.6, "14": 0.4}, "\n}")
    server = serve(pondering(tmp_path, architecture, table), lookup_drafts=False, **EXACT)
    fields, passes, replies = {"json_schema": COUNT, "temperature": 2, "seed": 1, "max_tokens": 900}, [0], []
    for end in ("free", "settled"):
        replies.append(server.plain(**fields, reasoning_end=end, cache_prompt=False))
        passes.append(server.service.engine.load().passes - sum(passes))
    assert replies[0] == replies[1]
    assert len(probes) > 2
    assert [each.p for each in probes] == pytest.approx([0.6] * len(probes), abs=0.01)
    # Memory that cannot be cut back may take one more to return to the reasoning.
    assert passes[2] - passes[1] <= (2 + (architecture != "llama") * len(probes)) + len(probes)


@pytest.mark.parametrize(
    ("choices", "schema", "p"),
    [
        (({'{"count":': 0.5, '{\n "count":': 0.5}, " 4", {"}": 0.5, "\n}": 0.5}), COUNT, 1),
        (({'{"count": 4}': 0.5, '{"count": 4': 0.2, '{"count": 5}': 0.3},), COUNT, 0.7),
        (('{"count": ', {"4": 0.5, "four": 0.5}, "\n}"), COUNT, 1),
        (('{"why": "', {"Odd": 0.5, "Even": 0.5}, '", "count": 4}'), closed(why="string", count="integer"), 1),
        (("[4", {"]": 0.7, ", 5]": 0.3}), {"type": "array", "items": {"type": "integer"}}, 0.7),
        (('{"a": ', {"1,": 0.9, "2,": 0.1}, ' "b": ', {"3}": 0.8, "4}": 0.2}), closed(a="integer", b="integer"), 0.72),
        (({"42": 0.8, "43": 0.2},), {"type": "integer"}, 0.8),
    ],
)
def test_doubt_is_about_values_and_not_about_layout_or_free_text(serve, tmp_path, probes, choices, schema, p):
    server = serve(pondering(tmp_path, "llama", answering(*choices)))
    server.plain(json_schema=schema, temperature=2, seed=1, **SETTLED | {"max_tokens": 300})
    assert (probes[0].answer is not None, probes[0].p) == (True, pytest.approx(p, abs=0.01))


def test_what_follows_the_last_compared_value_is_not_written(serve, tmp_path, probes):
    table = answering('{"count": 4', ', "why": "', "Because", " so", '"}')
    reply = serve(pondering(tmp_path, "llama", table)).plain(
        json_schema=closed(count="integer", why="string"), **SETTLED
    )
    assert (json.loads(reply.content), reply.report["reasoning_settled"]) == ({"count": 4, "why": "Because so"}, True)
    assert {len(each.tokens) for each in probes} == {2}


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_settles(serve, tmp_path, choice):
    table = answering("<|tool_call_start|>", "[tide(day=", "3", ")]", "<|tool_call_end|>") | {"=": {"3": 1}}
    server = serve(pondering(tmp_path, "llama", table))
    tools = [tool("tide", day="integer"), tool("wind", day="integer")]
    reply = server.ask(tools=tools, tool_choice=choice, temperature=2, seed=1, **SETTLED)
    assert (reply.calls, reply.report["reasoning_settled"]) == ([("tide", '{"day": 3}')], True)


def test_the_text_of_a_grammar_settles(serve, tmp_path):
    reply = serve(pondering(tmp_path, "llama", answering("4", "1"))).plain(regex=r"\d+", **SETTLED)
    assert (reply.content, reply.report["reasoning_settled"]) == ("41", True)


def test_the_reasoning_is_closed_at_the_end_of_a_sentence(puppet):
    server = puppet("qwen3.5", [*THOUGHTS, "\n", "</think>", "\n\n", '{"count": ', "41", "\n}"])
    reply = server.ask(json_schema=COUNT, **SETTLED)
    assert (reply.content, reply.report["reasoning_settled"]) == ('{"count": 41}', True)
    assert "".join(THOUGHTS).strip().startswith(reply.reasoning)
    assert reply.reasoning.endswith("is done.")


@pytest.mark.parametrize(
    ("fields", "is_probed", "is_noted"),
    [
        ({"json_schema": closed(why="string")}, False, True),
        ({"json_schema": closed(kind={"const": "a"}, why={"type": ["string", "null"]})}, False, True),
        ({"tools": [tool("say", text="string")], "tool_choice": "required"}, False, True),
        ({}, False, True),
        ({"tools": [tool("tide", day="integer")]}, True, False),
    ],
)
def test_free_text_is_not_compared(puppet, probes, fields, is_probed, is_noted):
    reply = puppet("qwen3.5", [*THOUGHTS, "\n", "</think>", "\n\n", "Hello."], likes=["</parameter>"]).plain(
        **fields, **SETTLED
    )
    assert (reply.reasoning, reply.report["reasoning_settled"]) == ("".join(THOUGHTS).strip(), False)
    assert (bool(probes), any("only free text" in note for note in reply.report["notes"])) == (is_probed, is_noted)


@pytest.mark.parametrize(
    ("fields", "defaults", "settles"),
    [
        ({}, {}, False),
        ({"reasoning_effort": "low"}, {}, True),
        ({"reasoning_effort": "minimal"}, {}, True),
        ({"reasoning_effort": "high"}, {}, False),
        ({"reasoning_effort": "low", "reasoning_end": "free"}, {}, False),
        ({}, {"reasoning_end": "settled"}, True),
        ({"reasoning_end": "free"}, {"reasoning_end": "settled"}, False),
    ],
)
def test_who_asks_for_it(serve, tmp_path, fields, defaults, settles):
    server = serve(pondering(tmp_path, "llama", SURE), defaults=defaults)
    reply = server.plain(**{"json_schema": COUNT, "max_tokens": 500} | fields)
    assert reply.report["reasoning_settled"] == settles


def test_every_front_end_has_it(serve, tmp_path):
    path = pondering(tmp_path, "llama", SURE)
    http, form = serve(path).http, {"type": "json_schema", "name": "n", "schema": COUNT}
    bodies = {
        "/v1/responses": {"input": "Go.", "text": {"format": form}, "reasoning": {"effort": "low"}},
        "/v1/messages": {"messages": [{"role": "user", "content": "Go."}], "output_config": {"format": form}}
        | {"thinking": {"type": "adaptive"}, **SETTLED},
    }
    assert all(http.post(route, json=body).json()["lastword"]["reasoning_settled"] for route, body in bodies.items())
    with lastword.Model(path, threads=1, context_size=1024) as model:
        answer = model.ask("Go.", COUNT, **SETTLED)
    assert (answer.value, answer.reasoning_settled) == ({"count": 41}, True)


@pytest.mark.parametrize(
    ("size", "said", "is_enough"),
    [
        (200, [("a", 1.0)], False),
        (200, [("a", 0.99), ("a", 0.99)], True),
        (200, [("a", 0.99), ("b", 0.99)], False),
        (200, [("a", 0.8), ("a", 0.8)], False),
        (200, [("a", 0.8)] * 3, True),
        (900, [("a", 0.8), ("a", 0.8)], True),
        (900, [("a", 0.99), ("a", 0.5), ("a", 0.99)], False),
        (9000, [("a", 0.6)] * 50, False),
        (9000, [(None, 1.0)] * 5, False),
    ],
)
def test_an_answer_has_to_be_both_steady_and_sure(size, said, is_enough):
    streak = settling.Streak()
    for answer, p in said:
        streak = streak.after(Probe((), answer, p))
    assert streak.is_enough(size) == is_enough
