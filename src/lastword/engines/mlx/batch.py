"""The caches that a model is given for one pass. They stand for the memories of the pass's sequences.

The sequences go through the weights together, as rows that are padded on the right. Each attends to its own keys, so
no keys are ever copied into a batch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import mlx.core as mx
from mlx_lm.models import base
from mlx_lm.models.cache import ArraysCache

from lastword.engines.mlx.attention import fused_attention
from lastword.engines.mlx.memory import REACH, Attention, Recurrence, States, Step


class Rows:
    """In place of an array that would have a row for each sequence: those rows, each of its own length."""

    def __init__(self, items: Sequence[Any], lengths: Sequence[int]) -> None:
        self.items, self.lengths = items, lengths


def attend(queries: mx.array, keys: Any, values: Any, cache: Any, scale: float, mask: Any, sinks: Any = None) -> Any:
    """mlx-lm's `scaled_dot_product_attention`, which also takes `Rows`."""
    if isinstance(keys, mx.array):
        return fused_attention(queries, keys, values, scale, mask, sinks)
    if not isinstance(keys, Rows):  # A quantized cache, of another user of mlx-lm in this process.
        return base.scaled_dot_product_attention(queries, keys, values, cache, scale, mask, sinks)
    outputs = []
    for row, length in enumerate(keys.lengths):
        own = queries[row : row + 1, :, :length], keys.items[row], values.items[row]
        output = fused_attention(*own, scale, mask.items[row], sinks)
        padding = queries.shape[2] - length
        outputs.append(mx.pad(output, [(0, 0), (0, 0), (0, padding), (0, 0)]) if padding else output)
    return mx.concatenate(outputs)


def accept_rows(model: Any) -> None:
    """mlx-lm has no hook for attention, so its name is replaced in each file that the model's classes come from."""
    for name in {kind.__module__ for module in model.modules() for kind in type(module).__mro__}:
        file: Any = sys.modules[name]
        if getattr(file, "scaled_dot_product_attention", None) is base.scaled_dot_product_attention:
            file.scaled_dot_product_attention = attend


class AttentionBatch:
    """For a lone sequence it acts as any cache of mlx-lm's does, which suits every model."""

    def __init__(
        self,
        layers: Sequence[Attention],
        lengths: Sequence[int],
        positions: Sequence[int] | None = None,
        is_causal: bool = True,
    ) -> None:
        """`positions` are those of the rows' first cells. After an image they may lag behind the layers' sizes."""
        self._layers, self._lengths, self._is_causal = layers, lengths, is_causal
        positions = positions or [layer.size for layer in layers]
        self.offset = positions[0] if len(layers) == 1 else mx.array(list(positions))

    def make_mask(self, count: int, return_array: bool = False, window_size: int | None = None) -> Any:
        if not self._is_causal and count > 1:
            mask: Any = self._layers[0].mask(count, True, window_size)
            return mask | (mx.arange(mask.shape[-1]) >= mask.shape[-1] - count)
        pairs = zip(self._layers, self._lengths, strict=True)
        return self._joined([layer.mask(length, return_array, window_size) for layer, length in pairs])

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[Any, Any]:
        if len(self._layers) == 1:
            fetched = self._layers[0].append(keys, values)
            self.offset += keys.shape[2]
            return fetched
        rows = [
            layer.append(keys[row : row + 1, :, :length], values[row : row + 1, :, :length])
            for row, (layer, length) in enumerate(zip(self._layers, self._lengths, strict=True))
        ]
        return self._joined([keys for keys, _ in rows]), self._joined([values for _, values in rows])

    def _joined(self, items: Sequence[Any]) -> Any:
        return items[0] if len(items) == 1 else Rows(items, self._lengths)

    def finish(self) -> None:
        """It has written to the memories already."""


def _holding(states: States) -> Any:
    cache = ArraysCache(len(states))
    cache.cache = list(states)
    return cache


class RecurrenceBatch(ArraysCache):
    """A pass writes every recurrent state anew in any case, so these are stacked for it and parted again."""

    def __init__(self, layers: Sequence[Recurrence], lengths: Sequence[int]) -> None:
        super().__init__(0)
        del self.cache
        self._layers, self._lengths = layers, lengths
        self._mixing: tuple[Callable[..., object], mx.array] | None = None
        if len(set(lengths)) > 1:
            self.prepare(list(lengths))

    @cached_property
    def cache(self) -> Any:
        """Laid out when the model reaches this layer, by which time the device is at work on the earlier ones."""
        return [_stacked(states) for states in zip(*(layer.states for layer in self._layers), strict=True)]

    def remember(self, mixer: Callable[..., object], inputs: mx.array) -> None:
        """`mixer` is the part of the layer that has just turned `inputs` into these states."""
        self._mixing = mixer, inputs

    def finish(self) -> None:
        for row, (layer, length) in enumerate(zip(self._layers, self._lengths, strict=True)):
            layer.step = None
            if self._mixing and length <= REACH + 1:
                layer.step = Step(layer.size, layer.states, partial(_replay, *self._mixing, row))
            is_whole = len(self._layers) == 1
            layer.states = [state if is_whole or state is None else state[row : row + 1] for state in self.cache]
            layer.size += length


def _stacked(states: Sequence[mx.array | None]) -> mx.array | None:
    known = next((state for state in states if state is not None), None)
    if known is None or len(states) == 1:
        return known
    return mx.concatenate([mx.zeros_like(known) if state is None else state for state in states])


def _replay(mixer: Callable[..., object], inputs: mx.array, row: int, before: States, count: int) -> States:
    """Nothing reads the mixer's output, so only what leads to the states is computed."""
    cache = _holding(before)
    mixer(inputs[row : row + 1, :count], cache=cache)
    return list(cache.cache)


def batch_of(
    layers: Sequence[Any], lengths: Sequence[int], positions: Sequence[int] | None, is_causal: bool
) -> AttentionBatch | RecurrenceBatch:
    """`layers` are the sequences' memories of one layer, which is about to read so many cells of each."""
    if isinstance(layers[0], Attention):
        return AttentionBatch(layers, lengths, positions, is_causal)
    return RecurrenceBatch(layers, lengths)


def padded(rows: Sequence[Sequence[int]]) -> mx.array:
    width = max(map(len, rows))
    return mx.array([[*row, *[0] * (width - len(row))] for row in rows])
