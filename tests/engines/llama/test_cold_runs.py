"""Whatever has happened to the memory, every row of logits equals that of a cold run over the same tokens."""

from contextlib import closing

import pytest
from support.ggufs import ARCHITECTURES, random_model
from support.heads import random_pair
from support.traffic import EXACT, EXACT_CACHE, Traffic, assert_head_is_cold, assert_rows_are_cold, watch_head

from lastword.engines.llama.engine import LlamaEngine
from lastword.scheduler.settings import DraftSettings, Settings
from lastword.service import Service

ROUNDS = 40


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_traffic_gives_the_logits_of_a_cold_run(architecture, tmp_path, monkeypatch):
    path = random_model(tmp_path, architecture)
    with closing(LlamaEngine(path, Settings(context_size=256, **EXACT))) as engine:
        traffic = Traffic(Service(engine), monkeypatch)
        traffic.play_all(ROUNDS)

    expected = {"reuse", "retry", "cancellation"}
    if architecture != "mamba":  # It can take no draft back, and has no pool to fill.
        expected |= {"accepted draft", "end on a rejected draft", "rejection in a crowd", "preemption"}
    assert set(+traffic.happened) == expected
    assert_rows_are_cold(path, traffic.rows)


@pytest.mark.parametrize(
    ("kind", "architecture"),
    [("mtp", "qwen35"), ("assistant", "gemma4"), ("dflash", "llama"), ("dflash", "gpt-oss"), ("dflash2", "qwen35")],
)
def test_any_traffic_leaves_a_head_as_a_cold_run_would(kind, architecture, tmp_path, monkeypatch):
    pair = random_pair(tmp_path, kind, architecture)
    settings = Settings(context_size=256, longest_draft=3, draft=DraftSettings(**EXACT_CACHE), **pair.settings, **EXACT)
    with closing(LlamaEngine(pair.model, settings)) as engine:
        traffic, seen = Traffic(Service(engine), monkeypatch), watch_head(engine._drafters[-1])
        traffic.play_all(ROUNDS // 4)
    assert set(+traffic.happened) >= {"reuse", "retry", "cancellation", "accepted draft", "preemption"}
    assert_rows_are_cold(pair.model, traffic.rows)
    # An assistant needs a free cell in the model's own pool.
    assert kind == "assistant" or None not in seen
    assert_head_is_cold(pair.model, settings, seen, 400)
