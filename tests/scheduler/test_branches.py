"""Branches give the same outcomes wherever they run, and their parent goes on as if there had been none."""

import random

import pytest
from support.ggufs import random_model
from support.heads import random_pair
from support.probing import WORDS, assert_same_outcomes, probe, replies, taken
from support.servers import eager, serving
from support.toy_backend import KINDS, Oracle, Rig
from support.traffic import EXACT, assert_rows_are_cold, watch_branches

from lastword.core.request import Gbnf, JsonSchema
from lastword.decoding.rules.values import Values


def wishes(count):
    return [
        {"prompt": tuple(random.Random(seed).choices(range(97, 123), k=30)), "constraint": Gbnf(WORDS), "seed": seed}
        | {"stream": seed % 2 == 0}
        for seed in range(count)
    ]


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize(
    ("kind", "scratch", "pool_size"),
    [*((kind, 0, 4096) for kind in KINDS), ("attention", 16, 4096), ("attention", 2, 4096), ("attention", 8, 200)],
)
def test_any_memory_and_any_load_give_the_outcomes_of_a_lone_inline_run(
    kind, scratch, pool_size, overlaps, monkeypatch
):
    with Rig("attention", slots=1) as alone:
        unprobed = [alone.ask(**wish).content for wish in wishes(10)]
        outcomes = probe(monkeypatch)
        assert [alone.ask(**wish).content for wish in wishes(10)] == unprobed
    expected = taken(outcomes)
    with Rig(kind, overlaps, oracle := Oracle(), pool_size, scratch=scratch) as rig:
        assert [reply.content for reply in rig.ask_all(wishes(10))] == unprobed
    assert_same_outcomes(outcomes, expected)
    assert oracle.held == {slot.id: slot.cells for slot in rig.engine._slots.all}
    assert not rig.engine._scratch.used
    assert any(run.sequence >= 4 for runs in rig.backend.passes for run in runs) == bool(scratch)


def test_a_branch_on_a_scratch_sequence_shares_a_pass_with_its_parent_and_siblings(monkeypatch):
    probe(monkeypatch)
    with Rig("attention", slots=1, scratch=16) as rig:
        rig.ask_all(wishes(4))
    assert any(len(runs) > 2 and runs[0].sequence == 0 for runs in rig.backend.passes)


@pytest.mark.parametrize("scratch", [0, 16])
def test_branches_end_with_a_cancelled_parent(scratch, monkeypatch):
    probe(monkeypatch)
    with Rig("attention", slots=1, scratch=scratch) as rig:
        [decoder], cancels = rig.prepare(**wishes(1)[0]), []
        rig.backend.on_launch = lambda _: len(decoder.branches) > 1 and cancels[0]()
        with rig.engine._changed:
            cancels.append(rig.service.start([decoder], lambda *_: None))
        cached = rig.ask(prompt=(*wishes(1)[0]["prompt"], 97), max_tokens=1).finished.meter.cached_tokens
    assert (decoder.done, cached >= 30, rig.engine._scratch.used) == (False, True, [])


@pytest.mark.parametrize(("kind", "scratch"), [*((kind, 0) for kind in KINDS), ("attention", 16)])
def test_after_evidence_the_slot_holds_the_real_answer(kind, scratch, monkeypatch):
    monkeypatch.setattr(Values, "before_choice", lambda *_: None)  # So that all branches are those of the evidence.
    labels = JsonSchema({"type": "array", "items": {"enum": ["aa", "ab", "ba", "bb"]}, "minItems": 12, "maxItems": 12})
    held, fed = [], []
    for confidence in (False, True):
        with Rig(kind, slots=1, scratch=scratch) as rig:
            rig.ask(prompt=(97,) * 3000, constraint=labels, confidence=confidence)
        held.append(rig.engine._slots.all[0].cells)
        fed.append(rig.backend.cells_fed)
    assert held[0] == held[1]
    assert fed[0] < fed[1] < fed[0] + 2000  # The prompt is never read again.


@pytest.mark.parametrize("kind", ["recurrent", "window"])
def test_going_back_after_a_long_turn_costs_what_was_taken_back(kind):
    letters = {"type": "array", "items": {"type": "string", "pattern": "^[a-e]$"}, "uniqueItems": True, "minItems": 5}
    essay = {"type": "string", "minLength": 1500, "maxLength": 1500}
    schema = JsonSchema({"type": "object", "properties": {"a": essay, "b": letters}, "required": ["a", "b"]})
    with Rig("attention") as cuttable, Rig(kind) as other:
        for rig in (cuttable, other):
            rig.ask(prompt=(97,) * 20, constraint=schema, temperature=0)
    assert cuttable.backend.cuts > 0
    assert other.backend.cells_fed < cuttable.backend.cells_fed + 100


@pytest.mark.parametrize(
    ("architecture", "head"),
    [("llama", None), ("gemma3", None), ("qwen35", None), ("mamba", None), ("llama", "dflash"), ("qwen35", "mtp")],
)
def test_in_libllama_each_branch_sees_the_logits_of_a_cold_run(architecture, head, tmp_path, monkeypatch):
    pair = random_pair(tmp_path, head, architecture) if head else None
    model, settings = (pair.model, pair.settings) if pair else (random_model(tmp_path, architecture), {})
    with serving(model, scratch_sequences=0, **EXACT) as server:
        unprobed = replies(server)
        outcomes, rows = probe(monkeypatch), watch_branches(monkeypatch)
        assert replies(server) == unprobed
    inline = taken(outcomes)
    with serving(model, **settings, **EXACT) as server:
        assert replies(eager(server)) == unprobed
        assert bool(server.service.engine._backend.abilities.scratch_sequences) == (architecture == "llama")
    assert_same_outcomes(outcomes, inline)
    assert_rows_are_cold(model, rows)
