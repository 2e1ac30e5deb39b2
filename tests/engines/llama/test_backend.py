"""What the scheduler is promised by the back end on libllama, and what its own work costs there in tokens."""

from contextlib import closing

import gguf
import numpy as np
import pytest
from support.ggufs import random_model
from support.servers import closed, eager

from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.settings import Settings


def watch_passes(backend, monkeypatch):
    sizes, launch = [], backend.launch
    monkeypatch.setattr(backend, "launch", lambda runs: sizes.append(sum(len(r.cells) for r in runs)) or launch(runs))
    return sizes


def test_hidden_rows_are_those_that_the_logits_come_from(tmp_path):
    path = random_model(tmp_path, "qwen35")
    [head] = (tensor.data for tensor in gguf.GGUFReader(path).tensors if tensor.name == "output.weight")
    with closing(LoadedModel(path)) as model, closing(LlamaBackend(model, Settings(threads=1))) as backend:
        backend.keep_hidden_rows()
        assert backend.launch([Run(0, 0, [5, 6, 7], [2]), Run(1, 0, [8, 9], [0, 1])])
        logits, hidden = backend.collect()
        np.testing.assert_allclose(hidden[2:] @ head.T, logits, atol=0.01)


@pytest.mark.parametrize("architecture", ["gemma3", "gpt-oss"])
def test_choices_that_share_a_sliding_window_decode_together(serve, tmp_path, monkeypatch, architecture):
    server = eager(serve(random_model(tmp_path, architecture), lookup_drafts=False))
    passes = watch_passes(server.service.engine._backend, monkeypatch)
    server.create("word " * 300, n=4, max_tokens=48, regex="[a-z]{400}")
    assert len(passes) < 2 * 48
    assert f"llamacpp:n_decode_total {len(passes)}.0" in server.http.get("/metrics").text


@pytest.mark.parametrize("architecture", ["qwen35", "lfm2"])
def test_a_hybrid_draft_model_reads_a_prompt_once_and_in_pieces(serve, tmp_path, monkeypatch, architecture):
    small = random_model(tmp_path, architecture, seed=1)
    server = serve(random_model(tmp_path, "llama"), draft_model=small, lookup_drafts=False, micro_batch_size=128)
    engine = eager(server).service.engine
    engine._pacer.least_chance = lambda *_: 0.001
    passes = watch_passes(engine._drafters[0]._backend, monkeypatch)
    reply = server.plain("word " * 300, max_tokens=30, regex="[a-z]{400}")
    assert reply.timings["draft_n"] > reply.timings["draft_n_accepted"] + 10
    assert max(passes) <= 128
    assert sum(passes) < reply.timings["prompt_n"] + 400


def test_retries_cost_a_hybrid_little_more_than_they_cost_a_transformer(serve, tmp_path, monkeypatch):
    item = closed(k={"type": "string", "pattern": "^[a-z]$"})
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": 12, "maxItems": 12}
    fed = {}
    for architecture in ("llama", "qwen35"):
        server = eager(serve(random_model(tmp_path, architecture), lookup_drafts=False))
        passes = watch_passes(server.service.engine._backend, monkeypatch)
        assert server.plain(json_schema=schema, max_tokens=600).finish == "stop"
        fed[architecture] = sum(passes)
    assert fed["qwen35"] < 4 * fed["llama"], fed
