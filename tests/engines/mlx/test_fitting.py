"""Fitting, with the shapes of the model and the head in docs/mlx.md. Their weights are lazy, and never made."""

import json

import pytest
from support.mlx_models import their_head

from lastword.core.errors import SetupError
from lastword.scheduler.settings import Fit, Settings

mx = pytest.importorskip("mlx.core")
GIB = 1 << 30
MAC_WITH_32_GB = 32 * GIB * 2 // 3
PROJECTOR = 920_000_000
COMMON = {"hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320, "max_position_embeddings": 262144}
MODEL = COMMON | {"model_type": "qwen3_5", "num_hidden_layers": 64, "full_attention_interval": 4}
MODEL |= {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": False}
MODEL |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48}
MODEL |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "quantization": {"group_size": 64, "bits": 4}}
BLOCK = {"block_size": 8, "mask_token_id": 248070, "target_layer_ids": [5, 19, 33, 47, 61]}
BLOCK |= {"conv_group_size": 16, "conv_kernel_size": 2, "selector_rank": 256, "selector_top_k": 16}
HEAD = COMMON | {"model_type": "qwen3", "num_hidden_layers": 5, "num_target_layers": 64, "dflash_config": BLOCK}
HEAD |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-6}
HEAD |= {"layer_types": ["sliding_attention"] * 5, "sliding_window": 2048}


@pytest.fixture(scope="module")
def needs(tmp_path_factory):
    from mlx import nn
    from mlx.utils import tree_flatten
    from mlx_lm.models import qwen3_5

    from lastword.engines.mlx.fitting import needs_of
    from lastword.engines.mlx.heads.files import open_head
    from lastword.engines.mlx.network import Network

    weights, folders = {}, []
    modules = qwen3_5.Model(qwen3_5.ModelArgs.from_dict(MODEL)), their_head("dflash2", HEAD)
    for config, module in zip((MODEL, HEAD), modules, strict=True):
        module.set_dtype(mx.bfloat16)
        if "quantization" in config:
            nn.quantize(module, **config["quantization"])
        folders.append(folder := tmp_path_factory.mktemp("shape"))
        (folder / "config.json").write_text(json.dumps(config))
        (file := folder / "model.safetensors").touch()
        named = tree_flatten(module.parameters())
        weights[str(file)] = {name.replace("_codebook.weight", "_codebook"): array for name, array in named}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mx, "load", lambda file: weights[str(file)])
        network = Network(folders[0], "27B")
        head = open_head(folders[0], network, Settings(draft_model=folders[1]))
    return [needs_of(part.num_bytes, part.trial_memory) for part in (network, head)] + [needs_of(PROJECTOR, [])]


@pytest.fixture
def fit(needs, monkeypatch):
    from lastword.engines.mlx.fitting import fitted

    def fit(memory, parts=needs, **given):
        monkeypatch.setattr(mx, "set_wired_limit", lambda limit: None)
        monkeypatch.setattr(mx, "device_info", lambda: {"max_recommended_working_set_size": memory})
        given["fit"] = Fit(may_lower_slots="slots" not in given)
        settings = fitted("27B", parts, MODEL["max_position_embeddings"], Settings(**given))
        slots, size = settings.slots, settings.context_size
        assert sum(part.weights + slots * part.for_a_slot + size * part.for_a_token for part in parts) + GIB <= memory
        return slots, size

    return fit


def test_the_manuals_command_fits_a_mac_with_32_gb(needs, fit):
    model, head, _ = needs
    assert (round(model.weights / GIB, 1), round(head.weights / GIB, 1)) == (14.1, 1.0)
    slots, size = fit(MAC_WITH_32_GB)
    assert slots == 4
    assert size > 20_000


def test_slots_give_way_before_they_cost_half_of_the_context(fit, caplog):
    assert fit(24 * GIB) == (4, 32768)
    assert not caplog.text
    slots, size = fit(19 * GIB)
    assert slots == 2
    assert size > fit(19 * GIB, slots=1)[1] / 2
    assert "-np is 2 and not 4" in caplog.text
    with pytest.raises(SetupError, match=r"with 4096 tokens of context it needs 17\.9 GiB.*lower -c, or"):
        fit(17 * GIB)


def test_what_the_user_has_set_stays(fit):
    assert fit(MAC_WITH_32_GB, context_size=32768) == (2, 32768)
    assert fit(20 * GIB, slots=4)[0] == 4 > fit(20 * GIB)[0]
    with pytest.raises(SetupError, match="lower -c or -np"):
        fit(MAC_WITH_32_GB, slots=8)


def test_slots_that_take_no_memory_stay(needs, fit):
    assert fit(int(17.5 * GIB), [part._replace(for_a_slot=0) for part in needs])[0] == 4
