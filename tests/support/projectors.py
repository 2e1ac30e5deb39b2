"""Tiny projectors with random weights, for the tiny models, and pictures to show them."""

import base64
import io
from pathlib import Path

import gguf
import numpy as np
from PIL import Image

_WIDTH, _TEXT_WIDTH, _PATCH = 32, 64, 16
PROJECTOR_OF = {"qwen35": "qwen3vl_merger", "gemma3": "gemma3", "gemma4": "gemma4v"}
"""The first has positions in two dimensions. Gemma's cells all attend to each other; Gemma 4 varies their number."""


def random_projector(folder, architecture, text_width=_TEXT_WIDTH):
    kind, random = PROJECTOR_OF[architecture], np.random.default_rng(0)
    tensors = {}

    def add(name, *shape):
        tensors[name] = random.normal(size=shape) / np.prod(shape[1:]) ** 0.5

    def layer(name, rows, columns):
        add(f"{name}.weight", rows, columns)
        add(f"{name}.bias", rows)

    add("v.patch_embd.weight", _WIDTH, 3, _PATCH, _PATCH)
    add("v.patch_embd.bias", _WIDTH)
    add("v.position_embd.weight", 16 if architecture == "qwen35" else 64, _WIDTH)
    for name in ("v.blk.0.ln1", "v.blk.0.ln2", "v.post_ln"):
        tensors |= {f"{name}.weight": np.ones(_WIDTH), f"{name}.bias": np.zeros(_WIDTH)}
    layer("v.blk.0.attn_out", _WIDTH, _WIDTH)
    layer("v.blk.0.ffn_up", 2 * _WIDTH, _WIDTH)
    layer("v.blk.0.ffn_down", _WIDTH, 2 * _WIDTH)
    if architecture == "qwen35":
        add("v.patch_embd.weight.1", _WIDTH, 3, _PATCH, _PATCH)
        layer("v.blk.0.attn_qkv", 3 * _WIDTH, _WIDTH)
        layer("mm.0", 4 * _WIDTH, 4 * _WIDTH)
        layer("mm.2", text_width, 4 * _WIDTH)
    else:
        for name in "qkv":
            layer(f"v.blk.0.attn_{name}", _WIDTH, _WIDTH)
        add("mm.input_projection.weight", _WIDTH, text_width)
        tensors["mm.soft_emb_norm.weight"] = np.ones(_WIDTH)
    if architecture == "gemma4":
        add("v.position_embd.weight", 2, 4096, _WIDTH)
        add("mm.input_projection.weight", text_width, _WIDTH)

    writer = gguf.GGUFWriter(path := Path(folder) / f"mmproj-{kind}-{text_width}.gguf", "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", kind)
    counts = {"projection_dim": text_width, "patch_size": _PATCH, "embedding_length": _WIDTH, "block_count": 1}
    counts |= {"feed_forward_length": 2 * _WIDTH, "attention.head_count": 2}
    counts |= {"image_size": 64, "spatial_merge_size": 2} if architecture == "qwen35" else {"image_size": 128}
    for key, count in (counts | {"projector.scale_factor": 2}).items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def noise(seed, size=(160, 96)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data if isinstance(data, bytes) else saved(data)).decode()}"


def showing(*parts):
    """A user's message of texts and pictures."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return [{"role": "user", "content": content}]
