"""What the heads on MLX have in common: a memory for each slot, and weights that load as a model's do."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx.utils import tree_map
from mlx_lm.utils import infer_quant_config

from lastword.core.errors import SetupError
from lastword.drafting.drafts import Drafter
from lastword.engines.mlx.backend import groups_of
from lastword.engines.mlx.memory import Attention, Layer
from lastword.engines.mlx.network import Network, first_line, weight_bytes
from lastword.memory.backend import HeadOutputs, HeadRun, Output
from lastword.scheduler.settings import HeadFile, Settings

Weights = dict[str, mx.array]
Memory = list[Attention]

_LEAST_BITS = 4
_LEAST_GROUP_SIZE = 32
"""Of MLX's affine quantization. A model in another mode may have smaller groups."""


def read_weights(folder: Path) -> Weights:
    """Their values stay on disk for now."""
    weights: Weights = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            weights |= mx.load(path)  # type: ignore[arg-type]
        except (RuntimeError, ValueError) as error:
            raise SetupError(f"{path}: {first_line(error)}") from error
    return weights


def _quantize(module: Any, group_size: int, bits: int) -> None:
    """The model checks every guess, so this changes no reply. The routers of experts are small, and stay exact."""

    def suits(path: str, part: Any) -> bool:
        return hasattr(part, "to_quantized") and not part.weight.shape[-1] % group_size and not path.endswith("gate")

    nn.quantize(module, group_size, bits, class_predicate=suits)


class MlxHead:
    has_memory = True

    def __init__(self, file: HeadFile, module: Any, weights: Weights, target: Network, settings: Settings) -> None:
        def quantization(path: str, part: Any) -> Any:
            return f"{path}.scales" in weights and infer_quant_config(path, part, weights)

        try:
            nn.quantize(module, class_predicate=quantization)
            module.load_weights(list(weights.items()))
        except ValueError as error:
            raise SetupError(f"{file.path}: its weights are not those of this head: {first_line(error)}") from error
        if (packing := target.config.get("quantization")) and not any(name.endswith(".scales") for name in weights):
            _quantize(module, max(packing["group_size"], _LEAST_GROUP_SIZE), max(packing["bits"], _LEAST_BITS))
        module.eval()
        self.file, self._module, self._target = file, module, target
        self.pass_size = max(settings.micro_batch_size, file.block_size)
        self.row_size = target.width * (len(file.layers) or 1)
        self.num_bytes = weight_bytes(module)
        self._memories = [self._new_memory() for _ in range(settings.slots)]
        trial = self._new_memory()
        self._read([trial], [HeadRun(0, 0, [0], [np.zeros(self.row_size, np.float32)])])
        self.trial_memory: list[Layer] = list(trial)

    def drafter(self, settings: Settings) -> Drafter:
        raise NotImplementedError

    def _new_memory(self) -> Memory:
        raise NotImplementedError

    def _read(self, memories: list[Memory], runs: Sequence[HeadRun]) -> object:
        """Add the runs to the memories."""
        raise NotImplementedError

    def _guess(self, memories: list[Memory], runs: Sequence[HeadRun]) -> tuple[mx.array, mx.array | None]:
        """Logits and rows for all cells of runs that are equally long."""
        raise NotImplementedError

    def load(self) -> None:
        """A tensor at a time, so that the unquantized weights are never all in memory."""
        tree_map(mx.eval, self._module.state)
        mx.clear_cache()

    def forward(self, runs: Sequence[HeadRun], outputs: HeadOutputs) -> Output | None:
        memories = [self._memories[run.sequence] for run in runs]
        assert all(run.position == memory[0].size for run, memory in zip(runs, memories, strict=True))
        no_logits = np.empty((0, self._target.num_logits), np.float32)
        if outputs == "none":
            for group in groups_of([len(run.rows) for run in runs]):
                self._read([memories[index] for index in group], [runs[index] for index in group])
            mx.async_eval([layer.arrays() for memory in memories for layer in memory])
            return Output(no_logits)
        logits, rows = (
            array if array is None else array.reshape(-1, array.shape[-1]).astype(mx.float32)
            for array in self._guess(memories, runs)
        )
        logits = logits if outputs == "all" else None
        mx.eval(logits, rows)
        return Output(no_logits if logits is None else np.asarray(logits), None if rows is None else np.asarray(rows))

    def _padded_rows(self, runs: Sequence[HeadRun]) -> mx.array:
        rows = np.zeros((len(runs), max(len(run.rows) for run in runs), self.row_size), np.float32)
        for index, run in enumerate(runs):
            rows[index, : len(run.rows)] = run.rows
        return mx.array(rows).astype(self._target.dtype)

    def cut(self, sequence: int, position: int) -> None:
        if not position:
            self._memories[sequence] = self._new_memory()
        for layer in self._memories[sequence]:
            layer.cut(position)

    def share(self, source: int, target: int) -> None:
        self._memories[target] = [layer.copy(layer.size) for layer in self._memories[source]]

    def close(self) -> None:
        self._memories = []
        del self._module, self._target
