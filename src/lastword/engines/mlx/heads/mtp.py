"""The MTP head of Qwen3.5 and its kin: one of the model's own attention layers, over a token and a hidden row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models import qwen3_5

from lastword.drafting.drafts import Drafter
from lastword.drafting.heads.mtp import MtpDrafter
from lastword.engines.mlx.batch import AttentionBatch, accept_rows, padded
from lastword.engines.mlx.heads.head import Memory, MlxHead, Weights
from lastword.engines.mlx.memory import Attention
from lastword.engines.mlx.network import Network
from lastword.memory.backend import HeadRun
from lastword.scheduler.settings import HeadFile, Settings

PREFIX = "mtp."
"""Of the head's tensors, where they lie among the model's."""
_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


class _Mtp(nn.Module):
    def __init__(self, config: dict[str, Any], num_layers: int) -> None:
        super().__init__()
        shape = replace(qwen3_5.TextModelArgs.from_dict(config), full_attention_interval=1)
        width, epsilon = shape.hidden_size, shape.rms_norm_eps
        self.pre_fc_norm_embedding = nn.RMSNorm(width, epsilon)
        self.pre_fc_norm_hidden = nn.RMSNorm(width, epsilon)
        self.fc = nn.Linear(2 * width, width, bias=False)
        self.layers = [qwen3_5.DecoderLayer(shape, 0) for _ in range(num_layers)]
        self.norm = nn.RMSNorm(width, epsilon)

    def __call__(self, embedded: mx.array, rows: mx.array, caches: list[AttentionBatch]) -> Any:
        rows = self.fc(mx.concatenate([self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(rows)], axis=-1))
        for layer, cache in zip(self.layers, caches, strict=True):
            rows = layer(rows, cache.make_mask(rows.shape[1]), cache)
        return self.norm(rows)


class MtpHead(MlxHead):
    def __init__(self, folder: Path, weights: Weights, target: Network, settings: Settings) -> None:
        module = _Mtp(target.config, int(target.config.get("mtp_num_hidden_layers") or 1))
        accept_rows(module)
        super().__init__(HeadFile("mtp", folder), module, weights, target, settings)

    def drafter(self, settings: Settings) -> Drafter:
        return MtpDrafter(self, settings.slots, settings.draft_limit)

    def _new_memory(self) -> Memory:
        return [Attention() for _ in self._module.layers]

    def _read(self, memories: list[Memory], runs: Sequence[HeadRun]) -> mx.array:
        lengths = [len(run.tokens) for run in runs]
        caches = [AttentionBatch(layers, lengths) for layers in zip(*memories, strict=True)]
        embedded = self._target.embed(padded([run.tokens for run in runs]))
        rows: mx.array = self._module(embedded, self._padded_rows(runs), caches)
        return rows

    def _guess(self, memories: list[Memory], runs: Sequence[HeadRun]) -> tuple[mx.array, mx.array]:
        rows = self._read(memories, runs)
        return self._target.project(rows), rows


def own_weights(weights: Weights) -> Weights:
    """The head among a model's tensors, under the names and in the form that a converted head has."""
    own = {name.partition(PREFIX)[2]: array for name, array in weights.items() if PREFIX in name}
    # The publisher's norms are stored less one. A conversion adds that, and turns the convolutions' axes too.
    if any(name.endswith("conv1d.weight") and array.shape[-1] != 1 for name, array in weights.items()):
        own = {name: array + 1 if "norm" in name else array for name, array in own.items()}
    for experts in {name.partition(".experts.")[0] for name in own if ".experts." in name}:
        if f"{experts}.experts.gate_up_proj" in own:
            stacks = [*mx.split(own.pop(f"{experts}.experts.gate_up_proj"), 2, axis=-2)]
            stacks.append(own.pop(f"{experts}.experts.down_proj"))
        else:
            count = sum(name.startswith(f"{experts}.experts.") and name.endswith("up_proj.weight") for name in own)
            names = [[f"{experts}.experts.{index}.{part}.weight" for index in range(count)] for part in _PROJECTIONS]
            stacks = [mx.stack([own.pop(name) for name in each]) for each in names]
        own |= {f"{experts}.switch_mlp.{part}.weight": each for part, each in zip(_PROJECTIONS, stacks, strict=True)}
    return own
