"""Drafts save passes and change nothing."""

import json

import pytest
from support.ggufs import random_model, scripted
from support.servers import closed, eager
from support.tabled_models import chain, tabled
from support.toy_backend import Oracle, Rig

from lastword.core.errors import SetupError
from lastword.drafting.drafts import Draft
from lastword.drafting.pacing import Pacer

WORD = {"type": "string", "pattern": "^[a-c]{1,2}$"}
REQUESTS = [
    {"max_tokens": 40},
    {"reasoning_budget_tokens": 7, "json_schema": closed(a=WORD, b="boolean")},
    {"max_tokens": 50, "json_schema": closed(essay="string", n="integer"), "on_length": "close"},
    {"reasoning_effort": "none", "json_schema": {"type": "array", "items": WORD, "uniqueItems": True, "minItems": 7}},
]
EXACT = {"key_type": "f32", "value_type": "f32", "flash_attention": "off"}


@pytest.mark.parametrize("draft_seed", [0, 1])
def test_a_draft_model_changes_no_reply(serve, tmp_path, draft_seed):
    model = random_model(tmp_path, "llama", "qwen3.5")
    plain = serve(model, lookup_drafts=False, **EXACT)
    draft = random_model(tmp_path, "llama", "qwen3.5", seed=draft_seed)
    drafting = eager(serve(model, draft_model=draft, longest_draft=6, **EXACT))
    for fields in REQUESTS:
        for temperature in (0, 1):
            reply = drafting.ask(temperature=temperature, seed=3, **fields)
            assert reply == plain.plain(temperature=temperature, seed=3, **fields)
            assert reply.timings["draft_n"] > 0
    timings = drafting.plain(**REQUESTS[0], cache_prompt=False).timings
    assert (timings["draft_n_accepted"] > 0.8 * timings["draft_n"]) == (draft_seed == 0)


def test_a_draft_model_that_loves_whitespace_cannot_pad(serve, tmp_path):
    model, padder = scripted(tmp_path, "plain", []), scripted(tmp_path, "plain", [], habit=" ")
    reply = eager(serve(model, draft_model=padder)).ask(json_schema=closed(a="integer"), json_whitespace="flexible")
    assert reply.content == '{"a":0}'


def test_a_draft_model_with_another_vocabulary_is_refused(serve, tmp_path, small_model):
    with pytest.raises(SetupError, match="its vocabulary is not the model's"):
        serve(random_model(tmp_path, "llama"), draft_model=small_model)


def passes_of(server):
    backend, passes = server.service.engine._backend, []
    launch = backend.launch
    backend.launch = lambda runs: passes.append(runs) or launch(runs)
    return passes


def test_a_draft_outlives_a_search_that_ends_in_what_was_drafted(serve, tmp_path):
    """The model quotes its number, which is then heard out."""
    rest = [', "b', '": "', "one", " two", " three", '"}']
    model, _ = tabled(tmp_path, chain('{"a', '": ', '"', "7", '",') | chain(*rest) | {"\n": {'{"a': 1}})
    server, schema = eager(serve(model)), closed(a="integer", b="string")
    first = server.plain(json_schema=schema)
    assert first.report["fields"][0]["wanted"] == "7"
    server.plain(json_schema=schema)
    passes = passes_of(server)
    assert server.plain(json_schema=schema) == first
    positions = [
        run.position + index for runs in passes for run in runs if run.sequence < 4 for index in range(len(run.cells))
    ]
    assert len(positions) == len(set(positions))
    assert any(run.sequence >= 4 for runs in passes for run in runs)


def test_sequences_that_write_together_keep_a_pass_below_the_size_that_is_slow():
    with Rig("attention", drafter=Oracle()) as rig:
        wishes = [{"prompt": (97 + seed,), "max_tokens": 30} for seed in range(4)]
        free = [reply.content for reply in rig.ask_all(wishes)]
        assert max(sum(len(run.cells) for run in runs) for runs in rig.backend.passes) > 12
        rig.engine._batcher._abilities = rig.backend.abilities._replace(mixed_pass_size=12)
        rig.backend.passes.clear()
        assert [reply.content for reply in rig.ask_all(wishes)] == free
    together = [runs for runs in rig.backend.passes[1:] if len(runs) > 1]
    assert 4 < max(sum(len(run.cells) for run in runs) for runs in together) <= 12


def test_a_value_is_guessed_from_what_preceded_the_last_one(serve, small_model):
    server, schema = eager(serve(small_model)), closed(city="string")
    for city in ("Lisbon", "Nairobi"):
        passes = passes_of(server)
        reply = server.plain(f"Extract the city as JSON: We moved to {city} last spring.", json_schema=schema)
        assert json.loads(reply.content) == {"city": city}
    first = server.service.vocabulary.decode(passes[0][0].cells).decode()
    assert '"Nairobi' in first


def test_lookup_settles_several_fields_in_a_pass(serve, small_model):
    server = eager(serve(small_model))
    passes = passes_of(server)
    facts = {"title": "Seventeen Remarkable Lighthouses", "code": "ZX-40917", "binding": "paperback"}
    schema = closed(title="string", code="string", binding={"enum": ["hardcover", "paperback"]})
    reply = server.plain(f"Copy this as JSON: {json.dumps(facts)}", json_schema=schema)
    assert json.loads(reply.content) == facts
    assert reply.timings["draft_n_accepted"] > 10
    assert len(passes) < reply.tokens / 4


def test_drafts_shrink_as_tokens_cost_more_and_as_load_grows():
    cheap, dear = Pacer(), Pacer()
    for tokens in [1, 2, 8, 4] * 10:
        cheap.observe(tokens, 0.010 + 0.0003 * tokens)
        dear.observe(tokens, 0.010 + 0.005 * tokens)
    assert (cheap.token_cost, dear.token_cost) == pytest.approx((0.03, 0.5))
    assert cheap.least_chance(1, True) < 0.05 < 0.3 < dear.least_chance(1, True)
    assert cheap.least_chance(16, True) > 0.3


def test_a_guess_must_be_surer_where_a_pass_settles_many_tokens_anyway():
    pacer = timed([15 + 1.5 * tokens for tokens in range(1, 9)])
    for _ in range(100):
        pacer.observe_stride(True, 10)
    assert pacer.least_chance(1, False) <= 0.1
    assert pacer.least_chance(1, True) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("new_graph", "pays"), [(0, True), (0.002, False)])
def test_a_draft_is_charged_for_the_graphs_that_it_makes_necessary(new_graph, pays):
    pacer, last = Pacer(), 0
    for tokens in [1, 1, 4, 1, 1, 8, 1, 1] * 20:
        pacer.observe(tokens, 0.010 + 0.0001 * tokens + new_graph * (tokens != last))
        last = tokens
    assert pacer.pass_seconds == pytest.approx(0.010, rel=0.05)
    assert pacer.pays_for_reshaping(1, [(draft_of(0.3), False)]) == pays
    assert pacer.pays_for_reshaping(1, [(draft_of(0.9), False)])


def timed(milliseconds):
    pacer = Pacer()
    for tokens, time in list(enumerate(milliseconds, 1)) * 10:
        pacer.observe(tokens, time / 1000)
    return pacer


def draft_of(*chances):
    places = range(len(chances) + 1)
    return Draft([7] * len(chances), {size: [] for size in places}, dict(enumerate(chances, 1)))


CPU, GPU = (80, 148, 210, 232, 278), (10.0, 10.2, 10.4, 10.6, 10.8)


@pytest.mark.parametrize(
    ("milliseconds", "chances", "kept"),
    [
        (CPU, [0.7], 0),
        (CPU, [0.95], 1),
        (CPU, [0.9, 0.5], 1),
        (CPU, [0.8, 0.75, 0.7], 3),
        (GPU, [0.3, 0.1], 2),
    ],
)
def test_a_lone_token_takes_only_the_draft_that_beats_single_steps(milliseconds, chances, kept):
    assert timed(milliseconds).lone_length(draft_of(*chances), False) == kept


def test_a_length_that_was_given_up_is_tried_again():
    pacer = timed(CPU)
    for _ in range(800):
        pacer.observe(1, 0.08)
    assert pacer.lone_length(draft_of(0.7), False) == 1
