"""Whatever has happened to the memory, every row of logits equals that of mlx-lm's own run over the same tokens."""

from contextlib import closing

import numpy as np
import pytest
from support.mlx_models import ARCHITECTURES, OTHER_ARCHITECTURES, random_folder, random_head
from support.probing import probe, replies
from support.servers import eager, engine_for
from support.traffic import Traffic, assert_head_is_cold, watch_branches, watch_head

from lastword.scheduler.settings import Settings
from lastword.service import Service

mx = pytest.importorskip("mlx.core")
EVERYTHING = {"reuse", "retry", "cancellation", "accepted draft", "rejection in a crowd", "preemption"}


def assert_rows_are_mlx_lms(folder, rows):
    """One run of the plain model, with no cache, serves all rows whose tokens are a start of its own."""
    from mlx_lm.utils import load_model

    model, whole, right = load_model(folder)[0], (), None
    for tokens, logits in sorted(rows, key=lambda row: row[0], reverse=True):
        if tokens != whole[: len(tokens)]:
            whole, right = tokens, np.asarray(model(mx.array([tokens]))[0])
        np.testing.assert_allclose(logits, right[len(tokens) - 1], atol=0.002, err_msg=str(tokens))


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *OTHER_ARCHITECTURES])
def test_any_traffic_gives_the_logits_of_a_cold_run(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr("lastword.engines.mlx.memory._LEAST_GROWTH", 8)  # So that windows drop their old cells.
    folder = random_folder(tmp_path, architecture)
    with closing(engine_for(folder, Settings(context_size=256, longest_draft=4))) as engine:
        traffic = Traffic(Service(engine), monkeypatch)
        traffic.play_all(20 if architecture in ARCHITECTURES else 6)
    assert set(+traffic.happened) >= EVERYTHING - (set() if architecture in ARCHITECTURES else {"cancellation"})
    assert_rows_are_mlx_lms(folder, traffic.rows)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_branch_sees_the_logits_of_a_cold_run(architecture, tmp_path, serve, monkeypatch):
    server = eager(serve(folder := random_folder(tmp_path, architecture)))
    unprobed = replies(server)
    _, rows = probe(monkeypatch), watch_branches(monkeypatch)
    assert replies(server) == unprobed
    assert len(rows) > 50
    assert_rows_are_mlx_lms(folder, rows[::5])


@pytest.mark.parametrize(("kind", "architecture"), [("mtp", "qwen3_5"), ("dflash", "gpt_oss"), ("dflash2", "qwen3_5")])
def test_any_traffic_leaves_a_head_as_a_cold_run_would(kind, architecture, tmp_path, monkeypatch, caplog):
    folder = random_folder(tmp_path, architecture)
    settings = Settings(context_size=256, longest_draft=3, draft_model=random_head(folder, kind))
    with closing(engine_for(folder, settings)) as engine:
        traffic, seen = Traffic(Service(engine), monkeypatch), watch_head(engine._drafters[-1])
        traffic.play_all(4)
    assert set(+traffic.happened) >= EVERYTHING
    assert "a drafter failed" not in caplog.text
    assert_rows_are_mlx_lms(folder, traffic.rows)
    assert_head_is_cold(folder, settings, seen, 60)
