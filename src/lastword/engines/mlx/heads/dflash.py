"""DFlash and DFlash2. The model's hidden rows become keys and values, and a block of masks attends to those.

The attributes of the modules have the names of the checkpoints' tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.qwen3 import MLP
from mlx_lm.models.rope_utils import initialize_rope

from lastword.drafting.drafts import Drafter
from lastword.drafting.heads.dflash import BlockShape, DFlashDrafter
from lastword.engines.mlx.attention import fused_attention
from lastword.engines.mlx.batch import AttentionBatch, padded
from lastword.engines.mlx.heads.dflash_config import DFlashConfig
from lastword.engines.mlx.heads.head import Memory, MlxHead, Weights
from lastword.engines.mlx.memory import Attention
from lastword.engines.mlx.network import Network
from lastword.memory.backend import HeadRun
from lastword.scheduler.settings import HeadFile, Settings

_Linear = partial(nn.Linear, bias=False)


class _BlockAttention(nn.Module):
    def __init__(self, config: DFlashConfig, index: int) -> None:
        super().__init__()
        width, size = config.hidden_size, config.head_dim
        self._head_size, self._is_causal = size, config.is_causal
        self.q_proj = _Linear(width, config.num_attention_heads * size)
        self.k_proj = _Linear(width, config.num_key_value_heads * size)
        self.v_proj = _Linear(width, config.num_key_value_heads * size)
        self.o_proj = _Linear(config.num_attention_heads * size, width)
        self.q_norm, self.k_norm = nn.RMSNorm(size, config.rms_norm_eps), nn.RMSNorm(size, config.rms_norm_eps)
        if config.attention_sink_bias:
            self.attention_sink_bias = mx.zeros(config.num_attention_heads)
        if index not in config.no_rope_layers:
            traditional, longest = not config.rope_is_neox_style, config.max_position_embeddings
            self.rope = initialize_rope(size, config.rope_theta, traditional, config.rope_scaling, longest)

    def _heads(self, rows: mx.array) -> mx.array:
        return rows.reshape(*rows.shape[:2], -1, self._head_size).swapaxes(1, 2)

    def _placed(self, heads: mx.array, offsets: mx.array) -> Any:
        return self.rope(heads, offset=offsets) if "rope" in self else heads

    def keys_and_values(self, rows: mx.array, offsets: mx.array) -> tuple[mx.array, mx.array]:
        return self._placed(self.k_norm(self._heads(self.k_proj(rows))), offsets), self._heads(self.v_proj(rows))

    def __call__(self, blocks: mx.array, memories: Sequence[Attention], offsets: mx.array) -> Any:
        queries = self._placed(self.q_norm(self._heads(self.q_proj(blocks))), offsets)
        keys, values = self.keys_and_values(blocks, offsets)
        count, outputs = blocks.shape[1], []
        for row, memory in enumerate(memories):
            # The block is written behind the memory and cut off again, which copies nothing.
            size, seen = memory.size, memory.append(keys[row : row + 1], values[row : row + 1])
            memory.cut(size)
            mask = create_causal_mask(count, seen[0].shape[2] - count, memory.window) if self._is_causal else None
            scale, sinks = self._head_size**-0.5, self.get("attention_sink_bias")
            outputs.append(fused_attention(queries[row : row + 1], *seen, scale, mask, sinks))
        return self.o_proj(mx.concatenate(outputs).swapaxes(1, 2).flatten(2))


class _Blend(nn.Module):
    """DFlash2 blends each place of a block with those before it, on the way into a sublayer and on the way out."""

    def __init__(self, config: DFlashConfig) -> None:
        super().__init__()
        width, taps = config.hidden_size, config.conv_kernel_size
        self._group_size = config.conv_group_size
        self.base_kernel = mx.zeros((2, taps, width))
        self.kernel_projection = _Linear(width, 2 * taps * (width // self._group_size))

    def __call__(self, sublayer: Callable[[mx.array], mx.array], blocks: mx.array) -> mx.array:
        """The weights have a fixed part for each channel, and one for each group of channels that the input sets."""
        by_group = self.kernel_projection(blocks).reshape(*blocks.shape[:2], *self.base_kernel.shape[:2], -1)
        weights = self.base_kernel.astype(blocks.dtype) + mx.repeat(by_group, self._group_size, axis=-1)
        return _blended(sublayer(_blended(blocks, weights[:, :, 0])), weights[:, :, 1])


def _blended(blocks: mx.array, weights: mx.array) -> mx.array:
    """`weights` are by block, place, distance and channel."""
    size, taps = weights.shape[1:3]
    history = mx.pad(blocks, [(0, 0), (taps - 1, 0), (0, 0)])
    earlier = mx.stack([history[:, start : start + size] for start in reversed(range(taps))], axis=2)
    return (weights * earlier).sum(axis=2)


class _Layer(nn.Module):
    def __init__(self, config: DFlashConfig, index: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = _BlockAttention(config, index)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config.hidden_size, config.intermediate_size)
        if config.conv_kernel_size:
            self.attention_conv, self.mlp_conv = _Blend(config), _Blend(config)

    def __call__(self, blocks: mx.array, memories: Sequence[Attention], offsets: mx.array) -> Any:
        attend: Any = partial(self.self_attn, memories=memories, offsets=offsets)
        mlp: Any = self.mlp
        if "mlp_conv" in self:
            attend, mlp = partial(self.attention_conv, attend), partial(self.mlp_conv, mlp)
        blocks = blocks + attend(self.input_layernorm(blocks))
        return blocks + mlp(self.post_attention_layernorm(blocks))


class _Selector(nn.Module):
    def __init__(self, config: DFlashConfig) -> None:
        super().__init__()
        self._count = config.selector_top_k
        self.predecessor_codebook = nn.Embedding(config.vocab_size, config.selector_rank)
        self.successor_codebook = nn.Embedding(config.vocab_size, config.selector_rank)
        self.hidden_projection = _Linear(config.hidden_size, config.selector_rank)

    def __call__(self, tokens: mx.array, rows: mx.array, logits: mx.array) -> mx.array:
        """For each place: its candidates, and then their scores after each candidate of the place before."""
        candidates = mx.argpartition(logits, -self._count, axis=-1)[..., -self._count :].astype(tokens.dtype)
        known = mx.broadcast_to(tokens[:, :1, None], (len(tokens), 2, self._count))
        before = mx.concatenate([known, candidates[:, 1:-1]], axis=1)
        wishes = self.predecessor_codebook(before) * self.hidden_projection(rows)[:, :, None]
        links = wishes @ self.successor_codebook(candidates).swapaxes(-1, -2)
        scores = mx.take_along_axis(logits, candidates, axis=-1)[:, :, None] + links
        return mx.concatenate([candidates.astype(mx.float32), scores.flatten(2).astype(mx.float32)], axis=-1)


class _DFlash(nn.Module):
    def __init__(self, config: DFlashConfig, has_embeddings: bool) -> None:
        super().__init__()
        width = config.hidden_size
        self.fc = _Linear(len(config.target_layer_ids) * width, width)
        self.hidden_norm = nn.RMSNorm(width, config.rms_norm_eps)
        self.layers = [_Layer(config, index) for index in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(width, config.rms_norm_eps)
        if has_embeddings:
            self.embed_tokens = nn.Embedding(config.vocab_size, width)
        if config.selector_top_k:
            self.candidate_selector = _Selector(config)


class DFlashHead(MlxHead):
    def __init__(self, folder: Path, config: DFlashConfig, weights: Weights, target: Network, settings: Settings):
        self._config = config
        weights = {_own_name(name): array for name, array in weights.items()}
        file = HeadFile("dflash", folder, tuple(layer + 1 for layer in config.target_layer_ids), config.block_size)
        super().__init__(file, _DFlash(config, "embed_tokens.weight" in weights), weights, target, settings)

    def drafter(self, settings: Settings) -> Drafter:
        shape = BlockShape(settings.draft_reach + 1, self._config.mask_token_id, self._config.selector_top_k)
        return DFlashDrafter(self, settings.slots, shape)

    def _new_memory(self) -> Memory:
        """It keeps what its windows have passed, so that it can follow any cut."""
        return [Attention(window, keeps_all=True) for window in self._config.windows()]

    def _read(self, memories: list[Memory], runs: Sequence[HeadRun]) -> None:
        module, lengths = self._module, [len(run.rows) for run in runs]
        rows, offsets = module.hidden_norm(module.fc(self._padded_rows(runs))), mx.array([run.position for run in runs])
        for layer, own in zip(module.layers, zip(*memories, strict=True), strict=True):
            AttentionBatch(own, lengths).update_and_fetch(*layer.self_attn.keys_and_values(rows, offsets))

    def _guess(self, memories: list[Memory], runs: Sequence[HeadRun]) -> tuple[mx.array, mx.array | None]:
        module, config = self._module, self._config
        tokens, offsets = padded([run.tokens for run in runs]), mx.array([run.position for run in runs])
        blocks = module.get("embed_tokens", self._target.embed)(tokens) * config.input_embedding_scale
        for layer, own in zip(module.layers, zip(*memories, strict=True), strict=True):
            blocks = layer(blocks, own, offsets)
        rows = module.norm(blocks)
        logits = self._target.project(rows) * config.output_multiplier
        if cap := config.final_logit_softcapping:
            logits = mx.tanh(logits / cap) * cap
        return logits, module.candidate_selector(tokens, rows, logits) if config.selector_top_k else None


def _own_name(name: str) -> str:
    return name.removeprefix("model.") + ".weight" * name.endswith("_codebook")
