"""Embeddings from a model that generates."""

from __future__ import annotations

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from lastword.core.errors import NotSupportedError, SetupError
from lastword.engines.embedding import Vectors
from lastword.engines.mlx.network import Network
from lastword.scheduler.settings import Settings

_NO_RANKING = "reranking is not supported on MLX; use a GGUF file"


class MlxEncoder:
    most_inputs = 1

    def __init__(self, network: Network, frame: tuple[list[int], list[int]], longest: int, settings: Settings) -> None:
        """`frame` is what the tokenizer puts before and after a text."""
        self.pooling: str = settings.embedding.pooling or "last"  # Only that token has seen the whole text.
        if self.pooling == "rank":
            raise SetupError(f"--pooling rank: {_NO_RANKING}")
        self._network = network
        self.width: int = network.width
        self._before, self._after = frame
        self.longest_input, self.pass_size, self.ending = longest, settings.micro_batch_size, len(self._after)

    def framed(self, tokens: list[int]) -> list[int]:
        return [*self._before, *tokens, *self._after]

    def paired(self, query: str, document: str) -> list[int]:
        raise NotSupportedError(_NO_RANKING)

    def run(self, inputs: Sequence[Sequence[int]]) -> list[Vectors]:
        return [self._pooled(self._rows(tokens)) for tokens in inputs]

    def _rows(self, tokens: Sequence[int]) -> Vectors:
        memory = self._network.new_memory()
        pieces = (tokens[start : start + self.pass_size] for start in range(0, len(tokens), self.pass_size))
        return np.vstack([self._network.run([memory], [piece], []).last[0].astype(mx.float32) for piece in pieces])

    def _pooled(self, rows: Vectors) -> Vectors:
        if self.pooling == "mean":
            return np.mean(rows, axis=0, keepdims=True)  # type: ignore[no-any-return]
        return {"none": rows, "cls": rows[:1], "last": rows[-1:]}[self.pooling].copy()
