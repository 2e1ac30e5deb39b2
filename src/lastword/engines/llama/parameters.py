"""`Settings` as libllama's parameters."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import llama_cpp

from lastword.engines.llama import devices
from lastword.engines.processor import default_threads
from lastword.scheduler.settings import CACHE_TYPES, Metadata, Override, Placement, Settings

EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_DENSE = r"\.ffn_(up|down|gate)\."
_MOST_LAYERS = 1024
_SPLIT_MODES = ("none", "layer", "row", "tensor")
_LAZY_MODES = ("off", "auto", "on")
_SCALINGS = {None: -1, "none": 0, "linear": 1, "yarn": 2}
_METADATA_FIELDS = {int: (0, "val_i64"), float: (1, "val_f64"), bool: (2, "val_bool"), str: (3, "val_str")}
_LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
_MANY_OUTPUTS = 256
"""Each row of logits takes up to a megabyte, so beyond this many the sequences share them."""


class _BufferOverride(ctypes.Structure):
    _fields_ = [("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p)]


def all_overrides(placement: Placement) -> list[Override]:
    """The first that matches a tensor counts."""
    found = list(placement.overrides)
    for layers, pattern in ((placement.cpu_expert_layers, EXPERTS), (placement.cpu_dense_layers, _DENSE)):
        if layers >= _MOST_LAYERS:
            found.append(Override(pattern, "CPU"))
        elif layers:
            found.append(Override(rf"blk\.({'|'.join(map(str, range(layers)))}){pattern}", "CPU"))
    return found


def for_model(placement: Placement, metadata: Sequence[Metadata]) -> Any:
    """The result keeps alive the arrays that it points to, and has to outlive the model."""
    params = llama_cpp.llama_model_default_params()
    used = [device.handle for device in devices.chosen(placement)]
    overrides = [
        _BufferOverride(pattern.encode(), devices.buffer_type(name)) for pattern, name in all_overrides(placement)
    ]
    # Each list ends with a zeroed item.
    params.devices = ctypes.cast((ctypes.c_void_p * (len(used) + 1))(*used), ctypes.c_void_p)
    params.tensor_buft_overrides = ctypes.cast((_BufferOverride * (len(overrides) + 1))(*overrides), ctypes.c_void_p)
    params.kv_overrides = _metadata(metadata)
    params.tensor_split = (ctypes.c_float * llama_cpp.llama_max_devices())(*placement.shares)
    params.n_gpu_layers, params.split_mode = placement.gpu_layers, _SPLIT_MODES.index(placement.split_mode)
    params.main_gpu = 0 if placement.split_mode == "none" else placement.main_gpu  # `chosen` has picked it.
    params.load_mode, params.lazy_mode = _LOAD_MODES[placement.load_mode], _LAZY_MODES.index(placement.lazy_mode)
    params.use_extra_bufts, params.no_host = placement.repacks, placement.avoids_host_buffers
    params.check_tensors = placement.checks_tensors
    return params


def _metadata(items: Sequence[Metadata]) -> Any:
    values = dict(items)
    array = (llama_cpp.llama_model_kv_override * (len(values) + 1))()
    for entry, (key, value) in zip(array, values.items(), strict=False):
        entry.key = key.encode()
        entry.tag, name = _METADATA_FIELDS[type(value)]
        setattr(entry.value, name, value.encode() if isinstance(value, str) else value)
    return array


def for_context(settings: Settings, size: int) -> Any:
    """What a context has in common, whatever it computes."""
    params = llama_cpp.llama_context_default_params()
    params.n_ctx, params.n_seq_max, params.kv_unified = size, settings.slots, True
    params.n_batch, params.n_ubatch = max(settings.batch_size, settings.slots), settings.micro_batch_size
    params.n_threads = settings.threads or default_threads()
    params.n_threads_batch = settings.batch_threads or params.n_threads
    params.flash_attn_type = {"auto": -1, "off": 0, "on": 1}[settings.flash_attention]
    params.type_k, params.type_v = CACHE_TYPES[settings.key_type], CACHE_TYPES[settings.value_type]
    params.swa_full, params.no_perf = settings.full_windows, True
    params.offload_kqv, params.op_offload = settings.offloads_cache, settings.offloads_operations
    params.moe_cache_size, params.moe_cache_cpu_share = settings.expert_cache_mib << 20, settings.expert_cache_cpu_share
    rope = settings.rope
    params.rope_scaling_type, params.yarn_orig_ctx = _SCALINGS[rope.scaling], rope.original_context
    params.rope_freq_base, params.rope_freq_scale = rope.frequency_base, rope.frequency_scale
    params.yarn_ext_factor, params.yarn_attn_factor = rope.extrapolation, rope.attention_factor
    params.yarn_beta_fast, params.yarn_beta_slow = rope.beta_fast, rope.beta_slow
    return params


def is_recurrent(model: Any) -> bool:
    return bool(llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model))


def sliding_window(model: Any, settings: Settings) -> int:
    return 0 if settings.full_windows else int(llama_cpp.llama_model_n_swa(model))


def for_generating(model: Any, settings: Settings, size: int) -> Any:
    params = for_context(settings, size)
    # Each further sequence of any other memory takes a state or a window of its own.
    if not (is_recurrent(model) or sliding_window(model, settings)):
        most = min(llama_cpp.llama_max_parallel_sequences(), params.n_batch, params.n_ubatch, size)
        params.n_seq_max = max(min(settings.slots + settings.scratch_sequences, most), settings.slots)
    outputs = settings.slots + (2 * settings.draft_limit if settings.draft_reach else 0)
    if settings.head:
        outputs = max(outputs, min(settings.slots * (settings.draft_reach + 1), _MANY_OUTPUTS))
    params.n_outputs_max = min(outputs + params.n_seq_max - settings.slots, params.n_batch, size)
    # libllama aborts unless a micro-batch is longer than the runs that it can take back.
    params.n_rs_seq = max(min(settings.draft_reach, min(params.n_ubatch, params.n_batch, size) - 2), 0)
    return params


def for_head(settings: Settings, size: int, target: Any) -> Any:
    """The head holds what the target holds, and a draft for each slot."""
    assert settings.head
    block_size = settings.draft_reach + 1
    params = for_context(settings.for_draft(size), size + settings.slots * (settings.draft_limit + 1))
    params.ctx_other = target
    # Each pass is one micro-batch, since a block's tokens all attend to each other.
    params.n_batch = params.n_ubatch = max(params.n_ubatch, block_size, settings.slots)
    if settings.head.kind == "dflash":
        params.n_outputs_max = max(min(settings.slots * block_size, params.n_batch), settings.slots)
    else:
        params.ctx_type, params.n_outputs_max = llama_cpp.LLAMA_CONTEXT_TYPE_MTP, settings.slots
    if settings.head.kind == "mtp":  # It has one layer, and libllama does not tell whether that has the model's window.
        params.swa_full = True
    return params
