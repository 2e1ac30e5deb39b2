"""What a step on MLX computes and copies."""

from contextlib import closing

import numpy as np
import pytest
from support.mlx_models import ARCHITECTURES, WINDOW, random_folder

from lastword.memory.backend import Run
from lastword.scheduler.settings import Settings

mx = pytest.importorskip("mlx.core")


def backend_of(folder, **settings):
    from lastword.engines.mlx.backend import MlxBackend
    from lastword.engines.mlx.network import Network

    (network := Network(folder, "tiny")).load()
    return closing(MlxBackend(network, Settings(**settings)))


def feed(backend, sizes, outputs=True):
    """So many tokens for each sequence. Returns the logits."""
    runs = [
        Run(sequence, backend._memories[sequence][0].size, [97 + sequence] * size, [size - 1] * outputs)
        for sequence, size in enumerate(sizes)
    ]
    assert backend.launch(runs)
    return backend.collect().logits


def addresses(backend):
    """Where each cache's buffer lies, and its size."""
    arrays = (
        array
        for memory in backend._memories
        for layer in memory
        if hasattr(layer, "window")
        for array in layer.arrays()
    )
    return [(np.asarray(array).ctypes.data, array.nbytes) for array in arrays]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_bytes_copied_in_a_step_do_not_grow_with_the_context(tmp_path, architecture):
    """A buffer that has moved was copied. Each step feeds unequal drafts, and takes some of them back."""
    folder, steps = random_folder(tmp_path, architecture), 40
    for context in (300, 1500):
        with backend_of(folder, slots=2) as backend:
            for _ in range(context // 300):
                feed(backend, [300, 200], outputs=False)
            copied = []
            for _ in range(steps):
                before = addresses(backend)
                feed(backend, [4, 2])
                assert backend.cut(0, backend._memories[0][0].size - 2)
                copied.append(
                    sum(size for (old, size), (new, _) in zip(before, addresses(backend), strict=True) if old != new)
                )
        assert sum(map(bool, copied)) <= 2  # Once for each sequence, a buffer may have had to grow.


def test_growing_copies_a_bounded_amount_for_each_token():
    from lastword.engines.mlx.memory import Attention

    cell, full, window = mx.zeros((1, 1, 16, 1)), Attention(), Attention(WINDOW)
    copied, capacity = 0, 0
    while full.size < 100_000:
        size = full.size
        mx.eval(full.append(cell, cell), window.append(cell, cell))
        if (now := full.arrays()[0].shape[2]) != capacity:
            copied, capacity = copied + size, now
    assert copied < 6 * full.size
    assert window.arrays()[0].shape[2] < 400


def test_a_pass_is_one_evaluation_with_logits_only_where_needed_and_a_prompt_apart(tmp_path, monkeypatch):
    with backend_of(random_folder(tmp_path, "qwen3_5")) as backend:
        calls, evaluations, run = [], [], backend._network.run

        def watched(memories, rows, *others):
            result = run(memories, rows, *others)
            calls.append(([len(row) for row in rows], len(result.logits)))
            return result

        monkeypatch.setattr(backend._network, "run", watched)
        monkeypatch.setattr(mx, "async_eval", evaluations.append)
        assert len(feed(backend, [1, 200, 5])) == 3
    assert calls == [([1, 5], 2), ([200], 1)]
    assert len(evaluations) == 1


@pytest.mark.parametrize(("architecture", "together"), [("gemma4_text", True), ("lfm2", True), ("deepseek_v3", False)])
def test_sequences_share_a_call_where_the_model_allows(tmp_path, architecture, together):
    with backend_of(random_folder(tmp_path, architecture)) as backend:
        assert backend._network.takes_batches == together
