"""Tiny models and heads with random weights, in the folders that MLX reads."""

import importlib
import json
import shutil

import pytest

from support.families import FAMILIES
from support.random_models import random_model
from support.repositories import repository_of

WINDOW = 16
BLOCK_SIZE = 6
_COMMON = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 8192}
_COMMON |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "rms_norm_eps": 1e-6}
_LINEAR = {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")}
_LINEAR |= {f"linear_{name}": 32 for name in ("key_head_dim", "value_head_dim")}
_BLOCKS = {"block_dim": 64, "block_multiple_of": 32, "block_ffn_dim_multiplier": 1.0, "block_auto_adjust_ff_dim": False}
_CONFIGS = {
    "llama": {"tie_word_embeddings": False},
    "qwen3_5": {"full_attention_interval": 2, **_LINEAR},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2, "sliding_window": WINDOW},
    "gemma3_text": {"sliding_window": WINDOW, "sliding_window_pattern": 2},
    "lfm2": {
        "norm_eps": 1e-6,
        "conv_bias": False,
        "conv_L_cache": 3,
        "layer_types": ["conv", "full_attention"],
        **_BLOCKS,
    },
}
ARCHITECTURES = tuple(_CONFIGS)
_CONFIGS["gemma4_text"] = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "sliding_window": WINDOW,
    "sliding_window_pattern": 2,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
}
_CONFIGS["deepseek_v3"] = {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
_CONFIGS["deepseek_v3"] |= {"v_head_dim": 32, "num_key_value_heads": 2}
_CONFIGS["qwen3_5_moe"] = _CONFIGS["qwen3_5"] | {"num_experts": 2, "num_experts_per_tok": 2}
_CONFIGS["qwen3_5_moe"] |= {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
OTHER_ARCHITECTURES = ("gemma4_text", "deepseek_v3", "qwen3_5_moe")


def _randomized(module, seed):
    """Large enough that every part of a history moves the logits, and with no norm or bias left at its default."""
    import mlx.core as mx
    from mlx.utils import tree_flatten

    mx.random.seed(seed)
    weights = {}
    for name, array in tree_flatten(module.parameters()):
        noise = mx.random.normal(array.shape)
        weights[name] = array + 0.2 * noise if array.ndim == 1 else 1.5 * noise / max(array.shape[1:]) ** 0.5
    return weights


def _write(folder, config, weights):
    import mlx.core as mx

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    return folder


def random_folder(parent, architecture, more_markers=(), family="plain", seed=0, **changes):
    """Its weights have a few more rows than its tokenizer has tokens, as most published ones do."""
    pytest.importorskip("mlx_lm")
    folder = parent / f"{architecture}-{family}-{seed}"
    shutil.copytree(repository_of(random_model(parent, "llama", family), FAMILIES[family].end), folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for marker in more_markers:
        token = tokenizer["model"]["vocab"].setdefault(marker, len(tokenizer["model"]["vocab"]))
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": token, "content": marker})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"model_type": architecture, "vocab_size": len(tokenizer["model"]["vocab"]) + 5}
    config |= _COMMON | _CONFIGS[architecture] | changes
    code = importlib.import_module(f"mlx_lm.models.{architecture}")
    return _write(folder, config, _randomized(code.Model(code.ModelArgs.from_dict(config)), seed))


_QWEN_MARKERS = {"image_token_id": "<|image_pad|>", "video_token_id": "<|video_pad|>"}
_QWEN_MARKERS |= {"vision_start_token_id": "<|vision_start|>", "vision_end_token_id": "<|vision_end|>"}
_QWEN_EYE = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 64, "num_heads": 2}
_QWEN_EYE |= {"patch_size": 16, "num_position_embeddings": 16}
_QWEN_SCALER = {"patch_size": 16, "size": {"shortest_edge": 1024, "longest_edge": 1 << 24}}
_EYE = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "patch_size": 16}
_GRID = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 100, "partial_rotary_factor": 0.25}
_WHOLE_GRID = {"rope_theta": 100, "rope_scaling": {"rope_type": "default", "mrope_section": [6, 5, 5]}}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "decoder_sparse_step": 1}
_EXPERTS |= {"mlp_only_layers": [], "norm_topk_prob": True}
_GEMMA_TOKENS = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}


def _qwen(kind, text, deeper):
    eye = _QWEN_EYE | {"model_type": kind, "deepstack_visual_indexes": deeper}
    return {"text": text | {"tie_word_embeddings": False}, "eye": eye, "scaler": _QWEN_SCALER, "ids": _QWEN_MARKERS}


def _gemma4(**text):
    rope = {"rope_type": "default", "rope_theta": 100.0}
    text["rope_parameters"] = {"sliding_attention": rope, "full_attention": rope}
    return {
        "text": _CONFIGS["gemma4_text"] | {"model_type": "gemma4_text", "vocab_size_per_layer_input": 1024, **text},
        "eye": _EYE | {"num_key_value_heads": 2, "head_dim": 16, "global_head_dim": 16, "position_embedding_size": 256},
        "scaler": {"max_soft_tokens": 20},
        "ids": {"image_token_id": "<|image|>"},
        "tokens": _GEMMA_TOKENS,
        "kind": "gemma4",
    }


SEEING = {
    "qwen3_5": _qwen("qwen3_5", _CONFIGS["qwen3_5"] | {"linear_conv_kernel_dim": 4, "rope_parameters": _GRID}, []),
    "qwen3_5_moe": _qwen(
        "qwen3_5_moe", _CONFIGS["qwen3_5_moe"] | {"linear_conv_kernel_dim": 4, "rope_parameters": _GRID}, []
    ),
    "qwen3_vl": _qwen("qwen3_vl", _WHOLE_GRID | {"num_hidden_layers": 3}, [0, 1]),
    "qwen3_vl_moe": _qwen("qwen3_vl_moe", _WHOLE_GRID | _EXPERTS, [0]),
    "gemma3": {
        "text": _CONFIGS["gemma3_text"] | {"model_type": "gemma3_text", "mm_tokens_per_image": 16},
        "eye": _EYE | {"model_type": "siglip_vision_model", "image_size": 128},
        "scaler": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 128, "width": 128}},
        "processor": {"image_seq_length": 16},
        "ids": {"image_token_index": "<|image|>"},
        "tokens": _GEMMA_TOKENS | {"boi_token": "<start_of_image>"},
    },
    "gemma4": _gemma4(use_bidirectional_attention="vision"),
    "gemma4-small": _gemma4(hidden_size_per_layer_input=8),
    "idefics3": {
        "text": {"model_type": "llama", "rope_theta": 100},
        "eye": _EYE | {"model_type": "idefics3", "image_size": 64},
        "scaler": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 128},
            "max_image_size": {"longest_edge": 64},
        },
        "processor": {"image_seq_len": 4},
        "ids": {"image_token_id": "<image>"},
        "tokens": {"fake_token": "<fake_token_around_image>", "end_token": "<end_of_utterance>"},
    },
}


def random_seeing_folder(parent, name, family="plain"):
    """mlx-vlm lays out its tensors, so they have the names of its conversions."""
    recipe = SEEING[name]
    kind, named = recipe.get("kind", name), recipe.get("tokens", {})
    code = pytest.importorskip(f"mlx_vlm.models.{kind}")
    markers = dict.fromkeys([*recipe["ids"].values(), *named.values()])
    folder = random_folder(parent, "llama", markers, family, seed=2).rename(parent / f"{name}-seeing")
    tokens = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    config = {"model_type": kind, "vocab_size": len(tokens), "vision_config": recipe["eye"]}
    config |= {field: tokens[marker] for field, marker in recipe["ids"].items()}
    config["text_config"] = {"model_type": kind, "vocab_size": len(tokens)} | _COMMON | recipe["text"]
    files = {"preprocessor_config.json": recipe["scaler"], "processor_config.json": recipe.get("processor")}
    files["tokenizer_config.json"] = json.loads((folder / "tokenizer_config.json").read_text())
    files["tokenizer_config.json"] |= {"tokenizer_class": "PreTrainedTokenizerFast", "extra_special_tokens": named}
    for file, content in files.items():
        if content:
            (folder / file).write_text(json.dumps(content))

    from mlx_vlm.utils import update_module_configs

    copy = json.loads(json.dumps(config))
    arguments = update_module_configs(code.ModelConfig.from_dict(copy), code, copy, ["text", "vision"])
    weights = _randomized(code.Model(arguments), seed=2)
    if kind == "gemma3":
        weights["language_model.lm_head.weight"] = weights["language_model.model.embed_tokens.weight"]
    return _write(folder, config, weights)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(config_of(folder) | changes))


def quantize(folder, bits):
    """Rewrite a model as `mlx_lm.convert` does."""
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.utils import load_model, quantize_model

    model, config = quantize_model(*load_model(folder), 32, bits)
    mx.eval(weights := dict(tree_flatten(model.parameters())))
    return _write(folder, config, weights)


def their_head(kind, config):
    """mlx-vlm's network for a head's config."""
    if kind == "mtp":
        code = pytest.importorskip("mlx_vlm.speculative.drafters.qwen3_5_mtp")
    else:
        code = pytest.importorskip(f"mlx_vlm.speculative.drafters.{'qwen3_dflash' if kind == 'dflash' else kind}")
    return code.Model(code.ModelConfig.from_dict(config))


def random_head(model, kind, own=None, **changes):
    """mlx-vlm lays out its tensors, so they have the published names. `own` are changes to `dflash_config`."""
    target = config_of(model).get("text_config") or config_of(model)
    if kind == "mtp":
        rope = {"type": "default", "mrope_section": [2, 1, 1], "rope_theta": 100000, "partial_rotary_factor": 0.25}
        text = target | {"linear_conv_kernel_dim": 4, "rope_parameters": rope, "mtp_num_hidden_layers": 1}
        config = {"model_type": "qwen3_5_mtp", "text_config": text}
    else:
        settings = {"mask_token_id": target["vocab_size"] - 1, "target_layer_ids": [0, 1]}
        if kind == "dflash2":
            settings |= {"block_size": BLOCK_SIZE, "conv_kernel_size": 2, "conv_group_size": 16}
            settings |= {"selector_rank": 8, "selector_top_k": 4}
        config = {"model_type": "qwen3", "vocab_size": target["vocab_size"], "num_target_layers": 2, **_COMMON}
        config |= {"block_size": BLOCK_SIZE, "dflash_config": settings | (own or {}), **changes}
    weights = _randomized(their_head(kind, config), seed=1)
    weights = {name.replace("_codebook.weight", "_codebook"): array for name, array in weights.items()}
    return _write(model.with_name(f"{model.name}-{kind}"), config, weights)


def with_own_head(model, head):
    """Rewrite both as their publisher stores them: in one file, with norms less one and the experts in one tensor."""
    import mlx.core as mx

    weights = mx.load(str(model / "model.safetensors"))
    weights |= {f"mtp.{name}": array for name, array in mx.load(str(head / "model.safetensors")).items()}
    mx.eval(weights)
    for name, array in list(weights.items()):
        if name.endswith("conv1d.weight"):
            weights[name] = array.moveaxis(1, 2)
        elif "norm" in name and "linear_attn" not in name:
            weights[name] = array - 1
        elif name.startswith("mtp.") and name.endswith("switch_mlp.down_proj.weight"):
            stem = name.removesuffix("switch_mlp.down_proj.weight")
            gate, up, down = (weights.pop(f"{stem}switch_mlp.{part}_proj.weight") for part in ("gate", "up", "down"))
            weights |= {f"{stem}experts.gate_up_proj": mx.concatenate([gate, up], -2), f"{stem}experts.down_proj": down}
    return _write(shutil.copytree(model, model.with_name(f"{model.name}-whole")), config_of(model), weights)
