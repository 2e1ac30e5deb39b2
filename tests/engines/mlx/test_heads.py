"""The heads on MLX say what mlx-vlm's say, and change no reply."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.mlx_models import (
    BLOCK_SIZE,
    config_of,
    edit_config,
    quantize,
    random_folder,
    random_head,
    their_head,
    with_own_head,
)
from support.servers import eager

from lastword.memory.backend import HeadRun, Run
from lastword.scheduler.settings import Settings

mx = pytest.importorskip("mlx.core")
TOKENS = list(range(60, 90))
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}


def ours(model, head, kind=None):
    """The head, and the rows that the model gives it for `TOKENS`."""
    from lastword.engines.mlx.backend import MlxBackend
    from lastword.engines.mlx.heads.files import open_head
    from lastword.engines.mlx.network import Network

    settings, network = Settings(draft_model=head, draft_kind=kind), Network(model, "tiny")
    head, backend = open_head(model, network, settings), MlxBackend(network, settings)
    backend.keep_hidden_rows(head.file.layers)
    backend.launch([Run(0, 0, TOKENS, [])])
    return head, backend.collect().hidden


def theirs(model, head, kind):
    from mlx_lm.utils import load_model

    target, drafter = load_model(model)[0].language_model, their_head(kind, config_of(head))
    drafter.load_weights(list(drafter.sanitize(mx.load(str(head / "model.safetensors"))).items()))
    drafter.eval()
    return target, drafter


@pytest.mark.parametrize(
    ("kind", "own", "changes"),
    [
        ("dflash", {}, {}),
        ("dflash", {}, SLIDING | {"rope_parameters": {"rope_theta": 500.0, "rope_type": "default"}}),
        ("dflash", {"causal": True, "attention_sink_bias": True}, SLIDING),
        ("dflash2", {}, {}),
        ("dflash2", {"conv_kernel_size": 3, "use_swa": True, "swa_window_size": 8}, {"no_rope_layers": [1]}),
        ("dflash2", {"output_multiplier": 2.0, "input_embedding_scale": 3.0, "final_logit_softcapping": 4.0}, {}),
    ],
)
def test_a_block_is_that_of_mlx_vlm(tmp_path, kind, own, changes):
    from mlx_lm.models.base import create_attention_mask

    folder = random_head(model := random_folder(tmp_path, "qwen3_5"), kind, own, **changes)
    (head, rows), (target, drafter) = ours(model, folder), theirs(model, folder, kind)
    first = target.layers[0](target.model.embed_tokens(mx.array([TOKENS])))
    second = target.layers[1](first, create_attention_mask(first))
    np.testing.assert_allclose(rows, mx.concatenate([first, second], -1)[0], atol=1e-4)

    sizes, block = [30, 21], [97, *[config_of(folder)["vocab_size"] - 1] * (BLOCK_SIZE - 1)]
    head.forward([HeadRun(sequence, 0, [], rows[:size]) for sequence, size in enumerate(sizes)], "none")
    output = head.forward([HeadRun(sequence, size, block) for sequence, size in enumerate(sizes)], "all")
    drafter.embed_tokens, drafter.lm_head = target.model.embed_tokens, target.lm_head
    for sequence, size in enumerate(sizes):
        context, places = mx.array(rows[None, :size]), slice(sequence * BLOCK_SIZE, (sequence + 1) * BLOCK_SIZE)
        right = drafter(mx.array([block]), context, drafter.make_cache())[0]
        np.testing.assert_allclose(output.logits[places], right, atol=1e-3)
        if kind == "dflash2":
            path, chosen = [], 0
            for row in output.hidden[places][1:]:
                path.append(int(row[chosen := row[4:].reshape(4, 4)[chosen].argmax()]))
            assert [path] == drafter.draft_block(97, context, drafter.make_cache(), BLOCK_SIZE, None).tolist()


@pytest.mark.parametrize("is_within", [False, True])
@pytest.mark.parametrize("architecture", ["qwen3_5", "qwen3_5_moe"])
def test_an_mtp_step_is_that_of_mlx_vlm(tmp_path, architecture, is_within):
    folder = random_head(model := random_folder(tmp_path, architecture), "mtp")
    head, rows = ours(with_own_head(model, folder), None, "mtp") if is_within else ours(model, folder)
    target, drafter = theirs(model, folder, "mtp")
    np.testing.assert_allclose(rows, target.model(mx.array([TOKENS]))[0], atol=1e-4)

    sizes = [28, 11]
    head.forward([HeadRun(slot, 0, TOKENS[1 : size + 1], rows[:size]) for slot, size in enumerate(sizes)], "none")
    output = head.forward(
        [HeadRun(slot, size, [TOKENS[size + 1]], [rows[size]]) for slot, size in enumerate(sizes)], "all"
    )
    embedded, positions = target.model.embed_tokens(mx.array([TOKENS[1:]])), mx.arange(29)[None]
    right = drafter._forward_hidden(embedded, mx.array(rows[None, :-1]), None, positions)[0][mx.array(sizes)]
    np.testing.assert_allclose(output.hidden, right, atol=1e-3)
    np.testing.assert_allclose(output.logits, target.lm_head(right), atol=1e-3)


def test_a_quantized_head_beside_a_quantized_model_says_nearly_the_same(tmp_path):
    from mlx import nn
    from mlx.utils import tree_flatten

    folder = random_head(model := random_folder(tmp_path, "qwen3_5"), "dflash2")

    def logits():
        head, rows = ours(model, folder)
        head.forward([HeadRun(0, 0, [], rows)], "none")
        return head.forward([HeadRun(0, len(rows), [97, 0, 0])], "all").logits

    before, (target, drafter) = logits(), theirs(model, folder, "dflash2")
    for prefix, module, place in (("language_model.", target, model), ("", drafter, folder)):
        nn.quantize(
            module,
            32,
            8,
            class_predicate=lambda _, part: hasattr(part, "to_quantized") and not part.weight.shape[-1] % 32,
        )
        mx.eval(weights := {prefix + name: array for name, array in tree_flatten(module.parameters())})
        mx.save_safetensors(str(place / "model.safetensors"), weights)
        edit_config(place, quantization={"group_size": 32, "bits": 8})
    assert 0 < np.abs(logits() - before).mean() < 0.1 * before.std()


@pytest.mark.parametrize(("kind", "architecture"), [("dflash2", "qwen3_5"), ("mtp", "qwen3_5_moe")])
def test_a_head_is_quantized_as_its_model_is_and_says_nearly_the_same(tmp_path, kind, architecture):
    folder = random_head(model := random_folder(tmp_path, architecture), kind)
    exact, rows = ours(model, folder)
    packed, _ = ours(quantize(shutil.copytree(model, tmp_path / "packed"), 8), folder)
    assert 0.25 < packed.num_bytes / exact.num_bytes < 0.4

    def logits(head):
        head.load()
        head.forward([HeadRun(0, 0, TOKENS, rows)], "none")
        return head.forward([HeadRun(0, len(rows), [97, 0, 0], rows[:3])], "all").logits

    right = logits(exact)
    assert np.abs(logits(packed) - right).mean() < 0.1 * right.std()


@pytest.mark.parametrize("kind", ["mtp", "dflash", "dflash2", "simple"])
def test_a_draft_changes_no_reply_for_one_client_or_eight(serve, tmp_path, caplog, kind):
    model = random_folder(tmp_path, "qwen3_5", family="qwen3.5")
    draft = random_folder(tmp_path, "lfm2", family="qwen3.5") if kind == "simple" else random_head(model, kind)
    plain = serve(model, lookup_drafts=False)
    drafting = eager(serve(model, slots=8, longest_draft=4, lookup_drafts=False, draft_model=draft))
    requests = [
        {"temperature": temperature, "seed": 3, "regex": "([ab]{2}, ){4}", "reasoning_budget_tokens": budget}
        for budget in (0, 3, 5, 9)
        for temperature in (0, 1)
    ]
    expected = [plain.plain(**fields) for fields in requests]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda fields: drafting.plain(**fields), requests))
    assert [drafting.plain(**fields) for fields in requests] == together == expected
    assert sum(reply.timings["draft_n_accepted"] for reply in together) > 5
    assert "a drafter failed" not in caplog.text
