"""What a step on MLX computes and copies."""

from contextlib import closing

import numpy as np
import pytest
from support.mlx_models import ARCHITECTURES, WINDOW, random_folder

from lastword.core.errors import LastwordError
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


def test_a_pass_has_logits_only_where_needed_and_a_prompt_apart(tmp_path, monkeypatch):
    with backend_of(random_folder(tmp_path, "qwen3_5")) as backend:
        calls, run = [], backend._network.run

        def watched(memories, rows, *others):
            result = run(memories, rows, *others)
            calls.append(([len(row) for row in rows], len(result.logits)))
            return result

        monkeypatch.setattr(backend._network, "run", watched)
        assert len(feed(backend, [1, 200, 5])) == 3
    assert calls == [([1, 5], 2), ([200], 1)]


def after_each_layer(monkeypatch, backend, watch):
    """`watch` takes a layer's index and output, and gives the output."""
    layers = backend._network._model.layers
    kind = type(layers[0]).__base__
    call, indexes = kind.__call__, {id(layer): index for index, layer in enumerate(layers)}
    monkeypatch.setattr(kind, "__call__", lambda self, *a, **k: watch(indexes[id(self)], call(self, *a, **k)))


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5", "gpt_oss"])
def test_the_device_gets_the_first_layers_before_the_later_ones_are_built(tmp_path, monkeypatch, architecture):
    from lastword.engines.mlx import batch

    with backend_of(random_folder(tmp_path, architecture, num_hidden_layers=10)) as backend:
        feed(backend, [3, 2])
        events, start, replay = [], mx.async_eval, batch._replay
        monkeypatch.setattr(batch, "_replay", lambda *given: events.append("r") or replay(*given))
        feed(backend, [3, 2])
        after_each_layer(monkeypatch, backend, lambda _, output: events.append("L") or output)
        monkeypatch.setattr(mx, "async_eval", lambda arrays: events.append("|") or start(arrays))
        assert backend.cut(0, 4)
        feed(backend, [3, 1])
        replaying = "rL|LrLLrL|LrLLrL|L|"
        assert "".join(events) == (replaying if architecture == "qwen3_5" else replaying.replace("r", ""))


def test_freed_buffers_do_not_pile_up_in_a_long_reply(tmp_path):
    """The scores of attention are larger in each pass, so their buffers are never reused."""
    limit = mx.set_cache_limit(1 << 30)  # As on Metal. The CPU's own limit would hide the growth.
    try:
        with backend_of(random_folder(tmp_path, "llama", num_attention_heads=8)) as backend:
            feed(backend, [100])
            cached = []
            for _ in range(200):
                feed(backend, [4])
                cached.append(mx.get_cache_memory())
    finally:
        mx.set_cache_limit(limit)
    assert max(cached) < (7 << 20) + mx.get_active_memory() / 32  # With no release it reaches 13 MiB.


def allocating(output):
    """Metal's allocator raises once a part of the pass is queued. The CPU's would crash instead."""
    mx.async_eval(output)
    raise RuntimeError("[metal::malloc] Resource limit exceeded")


def computing(output):
    """This fails only on the device, after the graph has been built."""
    return output + mx.linalg.inv(mx.zeros((2, 2)), stream=mx.cpu)[0, 0]


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize(("fault", "cause"), [(allocating, "malloc"), (computing, "factorization")])
def test_a_failed_pass_names_its_cause_and_leaves_the_other_sequences_whole(tmp_path, monkeypatch, fault, cause, layer):
    """Sequence 1 has shared the failed pass before, and 2 is a copy of the failing sequence with a draft taken back."""
    folder = random_folder(tmp_path, "qwen3_5")

    def logits(fails):
        with backend_of(folder) as backend:
            feed(backend, [5, 3])
            assert backend.cut(0, 4)
            assert backend.share(0, 2, 4)
            if fails:
                with monkeypatch.context() as patch:
                    after_each_layer(patch, backend, lambda index, output: fault(output) if index == layer else output)
                    with pytest.raises(LastwordError, match=cause):
                        feed(backend, [2])
            backend.clear(0)
            return feed(backend, [2, 2, 2])

    np.testing.assert_array_equal(logits(True), logits(False))


@pytest.mark.parametrize(
    ("architecture", "head_size", "lengths", "pieces"),
    [
        ("qwen3_5", 256, [8], {5, 3}),
        ("qwen3_5", 256, [17, 6], {5, 2, 1}),
        ("gpt_oss", 64, [8, 7], {5, 3, 2}),  # With a window's mask, and sinks.
        ("llama", 128, [9, 5], {9, 5}),  # Each has a kernel as it is.
        ("llama", 32, [8], {8}),  # No kernel takes such heads.
    ],
)
def test_a_draft_is_checked_in_pieces_that_metal_fuses(tmp_path, monkeypatch, architecture, head_size, lengths, pieces):
    folder = random_folder(tmp_path, architecture, num_attention_heads=6, head_dim=head_size)
    counts, attend = set(), mx.fast.scaled_dot_product_attention

    def watched(queries, *others, **named):
        counts.add(queries.shape[2])
        return attend(queries, *others, **named)

    with backend_of(folder) as backend:
        feed(backend, [20] * len(lengths))
        runs = [Run(sequence, 20, range(60, 60 + size), range(size)) for sequence, size in enumerate(lengths)]
        with monkeypatch.context() as patch:
            patch.setattr(mx.fast, "scaled_dot_product_attention", watched)
            assert backend.launch(runs)
        logits = backend.collect().logits
    assert counts == pieces
    model = pytest.importorskip("mlx_lm.utils").load_model(folder)[0]
    right = [model(mx.array([[97 + run.sequence] * 20 + [*run.cells]]))[0, 20:] for run in runs]
    np.testing.assert_allclose(logits, mx.concatenate(right), atol=1e-3)


@pytest.mark.parametrize(("architecture", "together"), [("gemma4_text", True), ("lfm2", True), ("deepseek_v3", False)])
def test_sequences_share_a_call_where_the_model_allows(tmp_path, architecture, together):
    with backend_of(random_folder(tmp_path, architecture)) as backend:
        assert backend._network.takes_batches == together
