"""The `Backend` on MLX. The device starts on a pass while the rest of its graph is built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from lastword.core.cells import Span
from lastword.engines.mlx.media import index_at, sight_of
from lastword.engines.mlx.memory import REACH, Attention, Layer, bytes_of
from lastword.engines.mlx.network import Network, first_line
from lastword.memory.backend import Abilities, Output, PassError, Run, State
from lastword.scheduler.settings import Settings

_MOST_PADDING = 32
"""Cells. A run that would need more, such as a prompt, goes through the weights apart from the shorter ones."""
_MOST_OUTPUTS = 128
_MOST_CACHED = 1 / 32
"""MLX's freed buffers, as a share of the memory in use."""
_PASSES_BETWEEN_RELEASES = 32
"""The pass after a release allocates all its buffers anew."""


class _Group(NamedTuple):
    """What the model was called for once."""

    indexes: list[int]
    """Of its runs, in the pass."""
    logits: mx.array | None
    hidden: mx.array | None


@dataclass(frozen=True)
class _Saved:
    layers: dict[int, Layer]
    spans: list[Span]
    num_bytes: int

    def __len__(self) -> int:
        return self.num_bytes


def groups_of(lengths: Sequence[int], together: bool = True) -> Iterator[list[int]]:
    """The indexes of runs that are alike enough in length to share a call."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (not together or sum(lengths[index] - lengths[each] for each in group) > _MOST_PADDING):
            yield sorted(group)
            group = []
        group.append(index)
    yield sorted(group)


class MlxBackend:
    def __init__(self, network: Network, settings: Settings) -> None:
        self._network = network
        self._memories = [network.new_memory() for _ in range(settings.slots)]
        self._spans: list[list[Span]] = [[] for _ in range(settings.slots)]
        """Those that each sequence holds whole. Its memory counts cells, and the scheduler counts positions."""
        self._uncuttable = [
            index
            for index, layer in enumerate(self._memories[0])
            if not (isinstance(layer, Attention) and layer.keeps_all)
        ]
        size = settings.pool_size(network.trained_length)
        self.abilities = Abilities(
            pool_size=size,
            longest_sequence=min(size, settings.slot_context or size, network.trained_length),
            pass_size=max(min(settings.batch_size, settings.micro_batch_size), settings.slots),
            most_outputs=max(_MOST_OUTPUTS, 2 * settings.slots),
            cuttable=not self._uncuttable,
            rollback=REACH * network.can_go_back if network.is_recurrent else None,
            has_one_pool=False,
        )
        self._hidden_layers: Sequence[int] | None = None
        self._no_logits = np.empty((0, network.num_logits), np.float32)
        self._runs: Sequence[Run] = ()
        self._groups: list[_Group] = []
        self._pending: list[mx.array] = []
        self._passes_since_release = 0

    def launch(self, runs: Sequence[Run]) -> bool:
        lengths = [len(run.cells) for run in runs]
        if sum(memory[0].size for memory in self._memories) + sum(lengths) > self.abilities.pool_size:
            return False
        self._runs = runs
        with self._containing_failure():
            self._groups = [self._lay_out(indexes) for indexes in groups_of(lengths, self._network.takes_batches)]
            self._pending += [array for group in self._groups for array in group[1:] if array is not None]
            self._pending += [array for run in runs for array in self._arrays(run.sequence)]
            mx.async_eval(self._pending)
        return True

    def _arrays(self, sequence: int) -> list[mx.array]:
        return [array for layer in self._memories[sequence] for array in layer.arrays()]

    @contextmanager
    def _containing_failure(self) -> Iterator[None]:
        """A failed pass leaves its own sequences half written, until they are cleared."""
        try:
            yield
        except Exception as error:  # MLX's, or those of any model's own code.
            self._groups, self._pending = [], []
            with suppress(RuntimeError):  # Work that is still queued may fail too, and must not fail the next pass.
                mx.synchronize()
            mx.clear_cache()
            lost = (run.sequence for run in self._runs)
            raise PassError(f"MLX could not run the model: {first_line(error)}", lost) from error

    def _lay_out(self, indexes: list[int]) -> _Group:
        runs = [self._runs[index] for index in indexes]
        width = max(len(run.cells) for run in runs)
        wanted = [row * width + index for row, run in enumerate(runs) for index in run.outputs]
        memories, rows = [self._memories[run.sequence] for run in runs], [run.cells for run in runs]
        if media := runs[0].media:
            rows = [[0] * width]
            if media.offset + width == media.span.size:
                self._spans[runs[0].sequence].append(media.span._replace(encode=None))
        sight = sight_of(runs[0], self._network.dtype)
        # A prompt gains little by an early start, which would keep every layer's output, even where nothing needs it.
        starts_early = bool(wanted) and width <= REACH + 1
        result = self._network.run(memories, rows, wanted, [run.position for run in runs], sight, starts_early)
        if starts_early:
            self._pending += result.layers  # MLX reports a failure through the arrays of the evaluation that failed.
        hidden = None
        if self._hidden_layers is not None:
            parts = [result.layers[layer - 1] for layer in self._hidden_layers] or [result.last]
            hidden = mx.concatenate(parts, axis=-1).astype(mx.float32)
        return _Group(indexes, result.logits.astype(mx.float32) if wanted else None, hidden)

    def collect(self) -> Output:
        with self._containing_failure():
            mx.eval(self._pending)
        runs, groups, self._groups, self._pending = self._runs, self._groups, [], []
        logits: dict[int, NDArray[np.float32]] = {}
        hidden: dict[int, NDArray[np.float32]] = {}
        for group in groups:
            rows = self._no_logits if group.logits is None else np.asarray(group.logits)
            for row, index in enumerate(group.indexes):
                count = len(runs[index].outputs)
                logits[index], rows = rows[:count], rows[count:]
                if group.hidden is not None:
                    hidden[index] = np.asarray(group.hidden)[row, : len(runs[index].cells)]
        self._release_buffers(after_prompt=any(len(run.cells) > REACH + 1 for run in runs))
        return Output(_in_order(logits), _in_order(hidden) if hidden else None)

    def _release_buffers(self, after_prompt: bool) -> None:
        """MLX keeps a freed buffer for another of its size. A prompt's sizes and a shorter context's never recur."""
        self._passes_since_release += 1
        is_due = self._passes_since_release >= _PASSES_BETWEEN_RELEASES
        if after_prompt or (is_due and mx.get_cache_memory() > _MOST_CACHED * mx.get_active_memory()):
            mx.clear_cache()
            self._passes_since_release = 0

    def keep_hidden_rows(self, layers: Sequence[int] = (), outputs_only: bool = False) -> None:
        assert all(layers), "the first layer's input is not kept"
        self._hidden_layers = layers

    def scale_adapters(self, scales: Sequence[float]) -> None:
        assert not scales, "this back end has no adapters"

    def can_cut(self, sequence: int, position: int) -> bool:
        size = index_at(self._spans[sequence], position)
        return not self._network.is_recurrent and all(layer.can_cut(size) for layer in self._memories[sequence])

    def cut(self, sequence: int, position: int) -> bool:
        size = index_at(self._spans[sequence], position)
        if not all(layer.can_cut(size) for layer in self._memories[sequence]):
            return False
        for layer in self._memories[sequence]:
            layer.cut(size)
        self._spans[sequence] = _before(self._spans[sequence], size)
        return True

    def clear(self, sequence: int) -> None:
        self._memories[sequence], self._spans[sequence] = self._network.new_memory(), []

    def share(self, source: int, target: int, position: int) -> bool:
        """The copy takes memory only from its first pass on, and that is where room is made."""
        size = index_at(self._spans[source], position)
        mx.async_eval(self._arrays(source))  # Lazy work that both hold would be lost with a failed pass of either.
        self._memories[target] = [layer.copy(size) for layer in self._memories[source]]
        self._spans[target] = _before(self._spans[source], size)
        return True

    def state_size(self, sequence: int) -> int:
        return bytes_of(list(self._to_save(sequence).values()))

    def save(self, sequence: int) -> State:
        layers = self._to_save(sequence)
        mx.async_eval([layer.arrays() for layer in layers.values()])
        return _Saved(layers, list(self._spans[sequence]), bytes_of(list(layers.values())))

    def _to_save(self, sequence: int) -> dict[int, Layer]:
        memory = self._memories[sequence]
        return {index: memory[index].detached() for index in self._uncuttable or range(len(memory))}

    def restore(self, sequence: int, state: State, position: int) -> bool:
        assert isinstance(state, _Saved)
        memory, size = self._memories[sequence], index_at(state.spans, position)
        for index, layer in enumerate(memory):
            if index in state.layers:
                memory[index] = state.layers[index].copy(size)
            else:
                layer.cut(size)
        self._spans[sequence] = _before(state.spans, size)
        return True

    def close(self) -> None:
        self._memories, self._groups, self._pending = [], [], []
        del self._network


def _before(spans: Sequence[Span], size: int) -> list[Span]:
    return [span for span in spans if span.end <= size]


def _in_order(parts: dict[int, NDArray[np.float32]]) -> NDArray[np.float32]:
    return parts[0] if len(parts) == 1 else np.concatenate([parts[index] for index in range(len(parts))])
