"""Each context has lasting threads, and outlives a failed pass."""

import logging
from contextlib import closing

import llama_cpp
import numpy as np
import pytest
from support.ggufs import random_model
from support.heads import random_pair
from support.traffic import EXACT

from lastword.engines.llama import native
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.engine import LlamaEngine
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import PassError, Run
from lastword.scheduler.settings import Embedding, Settings

ALWAYS = llama_cpp.ggml_abort_callback(lambda _: True)


def fail(backend, runs):
    """libllama itself gives up, after the first node of the graph."""
    llama_cpp.llama_set_abort_callback(backend.handle, ALWAYS, None)
    with pytest.raises(PassError, match="failed with error") as caught:
        backend.launch(runs)
    llama_cpp.llama_set_abort_callback(backend.handle, llama_cpp.ggml_abort_callback(), None)
    return caught.value.lost


def logits(backend, sequence, position, tokens):
    assert backend.launch([Run(sequence, position, tokens, [len(tokens) - 1])])
    return backend.collect().logits[0].copy()


@pytest.mark.parametrize("failing", [{0}, {0, 2}], ids=["alone", "around another"])
@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35", "mamba"])
def test_after_a_failed_pass_each_sequence_is_right_or_is_reported_lost(tmp_path, caplog, architecture, failing):
    caplog.set_level(logging.DEBUG)
    path, prompts = random_model(tmp_path, architecture), [[5, 6, 7], [8, 9, 10], [11, 12, 13]]
    with closing(LoadedModel(path)) as model, closing(LlamaBackend(model, Settings(**EXACT))) as backend:
        right = []
        for prompt in prompts:
            right.append(logits(backend, 3, 0, [*prompt, 20]))
            backend.clear(3)
        for sequence, prompt in enumerate(prompts):
            logits(backend, sequence, 0, prompt)
        caplog.clear()
        lost = fail(backend, [Run(sequence, 3, [20], [0]) for sequence in sorted(failing)])
        assert "ERROR" in {record.levelname for record in caplog.records}
        assert lost == ({0, 1, 2} if len(failing) > 1 and architecture in ("qwen35", "mamba") else failing)
        for sequence, prompt in enumerate(prompts):
            if sequence in lost:
                assert not backend.share(sequence, 3, 3)
                with pytest.raises(PassError, match="an earlier failure"):
                    backend.launch([Run(sequence, 3, [20], [0])])
                backend.clear(sequence)
                logits(backend, sequence, 0, prompt)
            np.testing.assert_allclose(logits(backend, sequence, 3, [20]), right[sequence], atol=0.02)
        assert caplog.messages.count("sched_reserve: reserving ...") == 1


def test_a_head_shares_the_models_pools_and_an_encoder_has_its_own(tmp_path, monkeypatch):
    attached, freed, attach, free = [], [], native.attach_pools, native.free_pool
    monkeypatch.setattr(native, "attach_pools", lambda *given: attached.append(given[1:]) or attach(*given))
    monkeypatch.setattr(native, "free_pool", lambda pool: freed.append(pool) or free(pool))
    pair = random_pair(tmp_path, "mtp")
    settings = Settings(threads=1, batch_threads=2, embedding=Embedding(is_on=True), **pair.settings)
    LlamaEngine(pair.model, settings).close()
    model, head, encoder = attached
    assert model == head
    assert sorted(freed) == sorted({*model, *encoder})
    assert len(freed) == 4
