"""Models that misbehave, behind both protocols: each turn comes out as it does on the embedded engine."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
from support.ggufs import FAMILIES
from support.servers import closed, tool

from lastword.decoding.rules import guards

COUNT = closed(n="integer")
ANALYSIS = ["<|channel|>", "analysis", "<|message|>"]
TO_FINAL = ["<|end|>", "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"]
WORDS = {
    "type": "array",
    "items": {"type": "string", "minLength": 1},
    "minItems": 2,
    "maxItems": 2,
    "uniqueItems": True,
}
SEVENS = {"type": "integer", "minimum": 10**4, "maximum": 10**7, "multipleOf": 7}


def continuing(text):
    return [{"role": "user", "content": "Go."}, {"role": "assistant", "content": text}]


def asked(engine):
    """The requests since the probe."""
    return [body.get("sampling_params", body) for body in engine.bodies[1:]]


@pytest.mark.parametrize(
    ("family", "script", "wishes", "fields", "expected"),
    [
        pytest.param(
            "qwen3.5", [], {"habit": " Wait."}, {"json_schema": COUNT, "reasoning_budget_tokens": 2},
            ("Wait. Wait.", '{"n": 0}'), id="budget",
        ),
        pytest.param(
            "text-think", ["<think>", "Hm ", b"\xc3", b"\xa9", " more"], {"likes": ["s"]},
            {"regex": "s{2}", "reasoning_budget_tokens": 2}, ("Hm é", "ss"), id="budget inside a character",
        ),
        pytest.param(
            "harmony", [*ANALYSIS, "First.", "Second.", *TO_FINAL[:3], *ANALYSIS, "Again.", *TO_FINAL, "Hi."], {},
            {"reasoning_budget_tokens": 1, "regex": "Hi"}, ("First.", "Hi"), id="reasoning that would reopen",
        ),
        pytest.param("qwen3.5", ["Easy.", "<|im_end|>"], {}, {"json_schema": COUNT}, ("Easy.", '{"n": 0}'), id="hasty"),
        pytest.param(
            "gemma4", ["Hello."], {"likes": ["x"]}, {"regex": ".*"}, ("", "Hello."), id="an end that is not the eos"
        ),
        pytest.param(
            "harmony", [*ANALYSIS, "First.", "Second.", *TO_FINAL[:3], *ANALYSIS, "Again.", *TO_FINAL, "Hi."], {},
            {"reasoning_budget_tokens": 1}, ("First.", "Hi."), id="free reasoning that would reopen",
        ),
        pytest.param(
            "qwen3.5", ["STOP", "</think>", "Now ST", "OP and more"], {}, {"stop": "STOP"}, ("STOP", "Now "), id="stop"
        ),
        pytest.param(
            "plain", [], {"likes": ["x"]}, {"json_schema": WORDS | {"items": {"enum": ["x", "y"]}}},
            ("", '["x", "y"]'), id="distinct constants",
        ),
    ],
)  # fmt: skip
def test_a_turn_is_the_embedded_engines(double, front, puppet, family, script, wishes, fields, expected):
    own = puppet(family, script, **wishes).plain(**fields)
    for kind in ("vllm", "sglang"):
        reply = front(double(kind, family, script, **wishes)).ask(**fields)
        assert (reply.reasoning, reply.content) == (own.reasoning, own.content) == expected
        assert (reply.finish, reply.report["reasoning_cut"]) == (own.finish, own.report["reasoning_cut"])


def test_a_call_begun_in_reasoning_ends_it(double, front):
    server = front(double("vllm", "qwen3.5", ["Look it up.", "<tool_call>"], likes=[" And more."]))
    reply = server.ask(tools=[tool("now")], parallel_tool_calls=False)
    assert (reply.reasoning, reply.calls) == ("Look it up.", [("now", "{}")])


def test_harmony_ends_a_call_with_its_own_token(double, front):
    head = ["<|channel|>", "commentary", " to=functions.tide", "<|message|>"]
    server = front(double("vllm", "harmony", [*head, '{"port": "Cork', '"}', "<|call|>"]))
    reply = server.ask(tools=[tool("tide", port="string")])
    assert (reply.calls, reply.finish) == ([("tide", '{"port": "Cork"}')], "tool_calls")


def test_a_guard_bans_one_token_in_one_place(double, front, kind):
    engine = double(kind, "plain", [], likes=["x"])
    reply = front(engine).plain(json_schema=WORDS | {"items": {"type": "string", "minLength": 1, "maxLength": 1}})
    assert json.loads(reply.content)[0] == "x" != json.loads(reply.content)[1]
    limits = [body.get("max_tokens") or body["max_new_tokens"] for body in asked(engine)]
    assert limits[0] == 200
    assert 1 in limits
    assert limits[-1] > 1


def test_a_guard_that_runs_out_of_choices_is_an_error(double, front, monkeypatch):
    monkeypatch.setattr(guards, "MAX_TRIES", 12)
    schema = WORDS | {"items": {"type": "string", "pattern": "^x$"}}
    assert "no valid choice" in front(double("vllm", "plain", [])).refusal(status=422, json_schema=schema)


def test_an_answer_is_continued_from_any_point(double, front):
    server = front(double("vllm", "plain", [], likes=["}", "3"]))
    for start, fields, expected in (
        ('{ "n" :4', {"json_schema": COUNT}, '{ "n" :4}'),
        ("1000", {"json_schema": SEVENS}, "10003"),
        ("week", {"grammar": 'root ::= [a-z]{4} "end"'}, "weekend"),
        ("ab", {"grammar": 'root ::= !<[97]>? "ab" "c"'}, "abc"),
    ):
        assert server.ask(continuing(start), **fields).content == expected


def test_a_marker_that_the_engine_takes_for_text_is_masked(double, front):
    """To llguidance, only an added token in angle brackets is special."""
    family = replace(FAMILIES["plain"], user_defined=("[NOTE]",))
    with patch.dict(FAMILIES, plain=family):
        engine = double("vllm", "plain", ["See ", "[NOTE]", "this."])
    assert front(engine).plain(regex=".*").content == "See this."
    assert len(asked(engine)) == 3


@pytest.mark.parametrize("stray", ["<|im_start|>", b"\xff"])
def test_free_chat_is_masked_only_once_the_model_strays(double, front, kind, stray):
    engine = double(kind, "qwen3.5", ["Easy.", "</think>", "See ", stray, "this."])
    reply = front(engine).plain()
    assert (reply.reasoning, reply.content, reply.finish) == ("Easy.", "See this.", "stop")
    assert [bool(body.keys() & {"structured_outputs", "ebnf"}) for body in asked(engine)] == [False, True]


def test_closing_holds_at_the_end_of_the_context(double, front, kind):
    server = front(double(kind, "plain", [], habit="(("), context_size=64)
    reply = server.ask(grammar='root ::= "(" root ")" | "x"', on_length="close", max_tokens=None)
    depth = reply.content.count("(")
    assert (reply.content, reply.finish) == ("(" * depth + "x" + ")" * depth, "length")
    assert depth > 20


def test_a_slip_in_markup_is_mended(double, front):
    call = ["<tool_call>", "\n<function=f>\n<parameter=port>\n", "Brest", "\n</function>\n", "</tool_call>"]
    reply = front(double("vllm", "qwen3.5", call)).ask(tools=[tool("f", port="string")], reasoning_effort="none")
    assert (reply.calls, reply.finish) == ([("f", '{"port": "Brest"}')], "tool_calls")


def test_an_end_token_in_mid_thought_costs_no_free_answer(double, front):
    engine = double("vllm", "qwen3.5", ["Turns end with ", "<|im_end|>", "</think>", "\n\n", "It is high."])
    assert front(engine).ask(tools=[tool("f", port="string")]).content == "It is high."


def test_a_loop_is_closed(double, front):
    reply = front(double("vllm", "qwen3.5", [], habit=" Wait, no.")).plain(json_schema=COUNT, max_tokens=1500)
    assert (reply.content, reply.report["reasoning_cut"]) == ('{"n": 0}', True)
    assert reply.tokens < 320


@pytest.mark.parametrize("incremental", [True, False])
def test_sglang_streams_are_read_in_both_modes(double, front, incremental):
    server = front(double("sglang", "plain", ["One", " two", " three"], incremental=incremental))
    choice = server.create(logprobs=True, top_logprobs=2).choices[0]
    assert [entry.token for entry in choice.logprobs.content] == ["One", " two", " three"]
    assert [other.token for other in choice.logprobs.content[1].top_logprobs] == [" two", " three"]


def test_sampling_options_reach_the_engine(double, front, kind):
    server = front(engine := double(kind, "plain", ["Hi."]))
    fields = {"temperature": 0.5, "top_p": 0.9, "min_p": 0.1, "presence_penalty": 1, "frequency_penalty": -1}
    server.plain(**fields, top_k=0, repeat_penalty=1.1, logit_bias={"5": False, "6": 2}, cache_prompt=False)
    server.plain(**fields, repeat_last_n=0)
    first, second = asked(engine)
    assert first.items() >= (fields | {"top_k": -1, "repetition_penalty": 1.1}).items()
    assert first["logit_bias"] == {"5": -100, "6": 2}
    assert (second["presence_penalty"], second["frequency_penalty"]) == (0, 0)


def test_each_key_has_its_own_part_of_the_engines_cache(double, front, kind):
    server = front(engine := double(kind, "plain", ["Hi."]))
    for key, cached in (("one", True), ("one", True), ("two", True), ("one", False), ("one", False)):
        server.client.api_key = key
        server.plain(cache_prompt=cached)
    salts = [body["cache_salt"] for body in engine.bodies[1:]]
    assert [salts.index(salt) for salt in salts] == [0, 0, 2, 3, 4]


def test_min_p_is_sent_only_if_somebody_set_it(double, front, kind):
    server = front(engine := double(kind, "plain", ["Hi."]))
    server.plain(temperature=0.5)
    server.plain(temperature=0.5, min_p=0.05)
    front(engine, defaults={"min_p": 0.2}).plain(temperature=0.5)
    sent = [body.get("sampling_params", body).get("min_p") for body in engine.bodies]
    assert sent == [None, None, 0.05, None, 0.2]  # Each server starts with a probe.


REFUSALS = {
    "vllm": {
        "temperature: it must be at most 2": {"temperature": 2.5},
        "presence_penalty: it must be at least -2": {"presence_penalty": -3},
        "repeat_last_n: ": {"repeat_penalty": 1.1, "repeat_last_n": 32},
    },
    "sglang": {
        "repeat_penalty: it must be at most 2": {"repeat_penalty": 3},
        "seed: SGLang ignores it": {"temperature": 1, "seed": 4},
    },
}


def test_what_cannot_be_had_is_refused_before_the_engine_is_asked(double, front, kind):
    server = front(engine := double(kind, "plain", []))
    for cause, fields in REFUSALS[kind].items():
        assert server.refusal(stream=True, **fields).startswith(cause)
    assert not asked(engine)


def test_a_deterministic_sglang_takes_seeds(double, front):
    server = front(engine := double("sglang", "plain", ["Hi."], settings={"enable_deterministic_inference": True}))
    for seed in (4, 4, 5):
        server.plain(temperature=1, seed=seed)
    first, same, other = (body["sampling_seed"] for body in asked(engine))
    assert first == same != other


def test_vllm_refuses_a_turn_that_has_its_eos_inside(double, front):
    with patch.dict(FAMILIES, harmony=replace(FAMILIES["harmony"], eos="<|end|>")):
        engine = double("vllm", "harmony", [])
    assert "this turn has <|end|> inside it" in front(engine).refusal()


def test_an_answer_settles(double, front, kind):
    thoughts = [f" Step {number} is done." if number % 2 else f" w{number}" for number in range(188)]
    engine = double(kind, "qwen3.5", [*thoughts, "\n", "</think>", "\n\n", "So: ", '{"n": ', "41", "\n}"])
    reply = front(engine).ask(json_schema=COUNT, reasoning_end="settled", max_tokens=600)
    assert (reply.content, reply.report["reasoning_settled"]) == ('{"n": 41}', True)
    assert "".join(thoughts).strip().startswith(reply.reasoning)
