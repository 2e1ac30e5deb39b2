"""A DFlash head reads the model's rows in place, and its sliding layers hold only their windows."""

import logging
import re
from contextlib import closing

import numpy as np
import pytest
from support.heads import random_pair
from support.servers import eager
from support.traffic import EXACT, EXACT_CACHE

from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.engine import LlamaEngine
from lastword.memory.backend import HeadRun, Run
from lastword.scheduler.settings import DraftSettings, Settings

WINDOW = {"attention.sliding_window": 48, "attention.sliding_window_pattern": [True]}
TOKENS = np.random.default_rng(0).integers(40, 120, 900).tolist()


def opened(pair, **changes):
    own = {"context_size": 4096, "micro_batch_size": 64, "draft": DraftSettings(**EXACT_CACHE), **changes}
    return closing(LlamaEngine(pair.model, Settings(**own, **pair.settings, **EXACT)))


def feed(engine, *runs):
    assert engine._backend.launch(runs)
    engine._drafters[-1].observe(runs, output := engine._backend.collect())
    return output


def read(engine, slot, start, end):
    for position in range(start, end, 50):
        feed(engine, Run(slot, position, TOKENS[position : min(position + 50, end)], []))


def block(engine, slot):
    memory = engine._drafters[-1]._memory
    memory.catch_up([slot])
    memory.drop_guesses(slot)
    said = memory.forward([HeadRun(slot, memory.size(slot), [65] * 8)], "all").logits.copy()
    memory.drop_guesses(slot)
    return said


@pytest.mark.parametrize("kind", ["dflash", "dflash2"])
def test_rows_that_stay_on_the_device_give_the_drafts_that_copied_rows_give(tmp_path, monkeypatch, kind):
    pair, said = random_pair(tmp_path, kind), []
    for are_copied in (False, True):
        if are_copied:
            monkeypatch.setattr(LlamaBackend, "leave_layers_on_device", lambda *_: None)
        # The hybrid's micro-batches change the order of the cells, and the head takes several passes for them.
        with opened(pair, draft=DraftSettings(micro_batch_size=16, **EXACT_CACHE)) as engine:
            output = feed(engine, Run(2, 0, TOKENS[:37], []), Run(0, 0, TOKENS[40:45], []))
            feed(engine, Run(0, 5, TOKENS[45:48], []), Run(2, 37, TOKENS[37:38], []))
            assert (output.hidden is not None) == are_copied
            said.append([block(engine, 0), block(engine, 2)])
    np.testing.assert_allclose(*said, atol=0.02)
    assert np.abs(said[0][0] - said[0][1]).max() > 0.5


def test_layers_out_of_order_are_joined_on_the_host(tmp_path):
    with opened(random_pair(tmp_path, "dflash", target_layers=[1, 0])) as engine:
        assert feed(engine, Run(0, 0, TOKENS[:5], [])).hidden.shape == (5, 128)
        assert np.isfinite(block(engine, 0)).all()


def test_a_heads_window_takes_few_cells_and_drafts_as_a_whole_cache_does(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    pair, said, cells = random_pair(tmp_path, "dflash", "llama", **WINDOW), [], []
    for full_windows in (False, True):
        with opened(pair, full_windows=full_windows) as engine:
            cells.append(int(re.findall(r" SWA KV cache, size = (\d+) cells", caplog.text)[-1]))
            read(engine, 0, 0, 600)
            for slot in (1, 2, 3):  # Each takes over the one before, and goes on for more than all windows hold.
                assert engine._backend.share(slot - 1, slot, 500 + slot * 100)
                engine._drafters[-1].copy(slot - 1, slot)
                read(engine, slot, 500 + slot * 100, 600 + slot * 100)
            said.append([block(engine, slot) for slot in range(4)])
    assert cells[0] == 256 < 4096 < cells[1]
    np.testing.assert_allclose(*said, atol=0.02)


def test_a_head_that_is_cut_back_beyond_its_window_recovers(tmp_path):
    with opened(random_pair(tmp_path, "dflash", "llama", **WINDOW)) as engine:
        read(engine, 0, 0, 160)
        right = block(engine, 0)
        read(engine, 0, 160, 900)
        assert engine._backend.cut(0, 100)
        engine._drafters[-1].cut(0, 100)
        assert np.isfinite(block(engine, 0)).all()
        read(engine, 0, 100, 160)
        np.testing.assert_allclose(block(engine, 0), right, atol=0.02)


def test_a_head_with_a_window_changes_no_reply(serve, tmp_path, caplog):
    pair = random_pair(tmp_path, "dflash2", "llama", **WINDOW)
    options = {"context_size": 4096, "micro_batch_size": 64, "lookup_drafts": False, **EXACT}
    plain, drafting = serve(pair.model, **options), eager(serve(pair.model, **options, **pair.settings))
    for prompt in ("QX" * 200, "QX" * 200 + "Z" * 99, "QX" * 40):
        reply = drafting.plain(prompt, max_tokens=12, temperature=0)
        assert reply == plain.plain(prompt, max_tokens=12, temperature=0)
        assert reply.timings["draft_n"]
    assert not caplog.records
