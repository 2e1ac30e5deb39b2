"""The `Backend` on a libllama context."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from lastword.core.errors import LastwordError, SetupError
from lastword.engines.llama import parameters
from lastword.engines.llama.batch import Batch, Encoded, rows_at
from lastword.engines.llama.contexts import NO_ROOM, ThreadPools, recover
from lastword.engines.llama.log import take_error
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Abilities, Media, Output, PassError, Run, State
from lastword.scheduler.settings import Adapter, Settings

_ATTENTION_TILE = 64
"""From so many tokens on, attention on a CPU works in tiles, and so reads the cells of all interleaved sequences."""


def _load_adapter(model: LoadedModel, adapter: Adapter) -> Any:
    """The model frees it."""
    if not adapter.path.is_file():
        raise SetupError(f"--lora: {adapter.path}: no such file")
    if not (handle := llama_cpp.llama_adapter_lora_init(model.handle, bytes(adapter.path))):
        raise SetupError(f"--lora: {adapter.path}: {take_error()}")
    if llama_cpp.llama_adapter_get_alora_n_invocation_tokens(handle):
        raise SetupError(f"--lora: {adapter.path}: an adapter that waits for an invocation (aLoRA) is not supported")
    return handle


class LlamaBackend:
    def __init__(self, model: LoadedModel, settings: Settings, threads: ThreadPools | None = None) -> None:
        """`threads` are those of another back end, with which this one takes turns."""
        size = settings.pool_size(model.trained_length())
        self._adapters = [_load_adapter(model, adapter) for adapter in settings.adapters]
        self._window = parameters.sliding_window(model.handle, settings)
        self._recurrent = parameters.is_recurrent(model.handle)
        cuttable = not self._recurrent and not self._window
        self._saved_parts = 0 if cuttable else llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        params = parameters.for_generating(model.handle, settings, size)
        handle = llama_cpp.llama_init_from_model(model.handle, params)
        if not handle:
            raise SetupError(f"a context of {size} tokens cannot be made (see -c): {take_error()}")
        self.handle = handle
        self._own_threads = ThreadPools()
        self.threads = threads or self._own_threads
        self.threads.attach(handle)
        self._memory = llama_cpp.llama_get_memory(handle)
        if not self._memory or llama_cpp.llama_model_has_encoder(model.handle):
            self.close()
            raise SetupError(f"{model.facts.name}: only decoder models that generate text can be served")
        capacity = llama_cpp.llama_n_batch(handle)
        # On a CPU a larger pass is no faster, and it would keep streams and cancellations waiting.
        pass_size = min(capacity, max(llama_cpp.llama_n_ubatch(handle), settings.slots))
        self.abilities = Abilities(
            pool_size=size,
            longest_sequence=model.longest_sequence(size),
            pass_size=capacity if model.devices and not self._window else pass_size,
            most_outputs=params.n_outputs_max,
            cuttable=cuttable,
            rollback=llama_cpp.llama_n_rs_seq(handle) if self._recurrent else None,
            micro_batch_size=llama_cpp.llama_n_ubatch(handle),
            scratch_sequences=params.n_seq_max - settings.slots,
            mixed_pass_size=None if model.devices else _ATTENTION_TILE - 1,
        )
        self._num_sequences = settings.slots
        self._vocabulary_size = len(model.facts.vocabulary)
        self._hidden_size = llama_cpp.llama_model_n_embd_out(model.handle)
        self._layer_size = llama_cpp.llama_model_n_embd(model.handle)
        self._hidden: Callable[[], NDArray[np.float32]] | None = None
        self._outputs: list[int] = []
        self._logits = np.empty((0, self._vocabulary_size), np.float32)
        self._logits_address = 0
        self._fresh: set[int] = set()
        """The recurrent sequences that can still go back into the last pass."""
        self._media_ends: dict[int, int] = {}
        """libllama counts a rollback in positions, so a recurrent state cannot go back into an image."""
        self._lost: set[int] = set()
        """The sequences that a failed pass has spoiled, until they are cleared."""
        self._batch = Batch(capacity)

    def launch(self, runs: Sequence[Run]) -> bool:
        if self._lost and any(run.sequence in self._lost for run in runs):
            raise PassError("the forward pass failed: an earlier failure has spoiled its memory", self._lost)
        self._fresh = set()
        if media := runs[0].media:
            return self._launch_media(runs[0], media)
        tokens: list[int] = []
        positions: list[int] = []
        sequences: list[int] = []
        outputs: list[int] = []
        for run in runs:
            outputs += [len(tokens) + index for index in run.outputs]
            tokens += run.cells
            positions += range(run.position, run.position + len(run.cells))
            sequences += [run.sequence] * len(run.cells)
        batch, self._outputs = self._batch.filled(tokens, positions, sequences, outputs), outputs
        has_room = self._decode(batch, runs)
        if self._recurrent and has_room:
            self._fresh = self._able_to_go_back(runs)
        return has_room

    def _launch_media(self, run: Run, media: Media) -> bool:
        count, start = len(run.cells), run.position - media.offset
        encoded: Encoded = media.content
        part = slice(media.offset, media.offset + count)
        self._outputs = [count - 1] * len(run.outputs)
        self._batch.filled([0] * count, [0] * count, [run.sequence] * count, self._outputs)
        self._media_ends[run.sequence] = start + media.span.positions
        if media.span.is_indivisible:
            llama_cpp.llama_set_causal_attn(self.handle, False)
        try:
            return self._decode(self._batch.with_rows(encoded.rows[part], encoded.positions(start, part)), [run])
        finally:
            if media.span.is_indivisible:
                llama_cpp.llama_set_causal_attn(self.handle, True)

    def _decode(self, batch: Any, runs: Sequence[Run]) -> bool:
        status = llama_cpp.llama_decode(self.handle, batch) if self._windows_leave_room(self._batch.size) else NO_ROOM
        if status in (0, NO_ROOM):
            return not status
        self._lost.update(run.sequence for run in runs)
        # A pass of several sequences moves the recurrent states that lie between theirs. libllama notes the new places
        # before it copies, so after a failure any sequence may point to the state of another.
        if self._recurrent and len(runs) > 1:
            self._lost.update(each for each in range(self._num_sequences) if self._size(each))
        raise PassError(f"the forward pass failed: {recover(self.handle)}", self._lost)

    def _size(self, sequence: int) -> int:
        return int(llama_cpp.llama_memory_seq_pos_max(self._memory, sequence)) + 1

    def _able_to_go_back(self, runs: Sequence[Run]) -> set[int]:
        """A micro-batch of several sequences moves others' states and not their snapshots, and libllama cannot tell."""
        if len(runs) == 1:
            return {runs[0].sequence}
        sizes = [len(run.cells) for run in runs]
        shared = sizes[-2]
        last = {run.sequence for run in runs if len(run.cells) >= shared}
        rollback, micro_batch_size = self.abilities.rollback or 0, self.abilities.micro_batch_size or 0
        is_short = shared <= rollback + 1 and shared * len(last) <= micro_batch_size
        return last if is_short and sizes == sorted(sizes) else set()

    def _windows_leave_room(self, tokens: int) -> bool:
        """A pass over sliding windows has to fit in one piece.

        libllama would split it, and while it plans the later pieces it drops cells that the earlier ones still need.
        """
        window, pool_size = self._window, self.abilities.pool_size
        if not window or window * self._num_sequences + tokens <= pool_size:
            return True
        return sum(min(self._size(each), window) for each in range(self._num_sequences)) + tokens <= pool_size

    def collect(self) -> Output:
        pointer, count = llama_cpp.llama_get_logits(self.handle), len(self._outputs)
        # libllama keeps one buffer for as long as it is large enough, so the view of it can be kept too.
        if count > len(self._logits) or (count and ctypes.addressof(pointer.contents) != self._logits_address):
            self._logits = rows_at(pointer, count, self._vocabulary_size)
            self._logits_address = ctypes.addressof(pointer.contents)
        return Output(self._logits[:count], self._hidden() if self._hidden else None)

    def keep_hidden_rows(self, layers: Sequence[int] = (), outputs_only: bool = False) -> None:
        for layer in layers:
            llama_cpp.llama_set_embeddings_layer_inp(self.handle, layer, True)
        if not layers:
            llama_cpp.llama_set_embeddings_nextn(self.handle, True, outputs_only)
        self._hidden = partial(self._layer_inputs, layers) if layers else partial(self._last_layer, outputs_only)

    def leave_layers_on_device(self, layers: Sequence[int], reader: Any) -> None:
        """After `keep_hidden_rows`. If the context `reader` can read the rows in place, `Output.hidden` is None."""
        if any(first >= second for first, second in pairwise(layers)):  # libllama joins them in ascending order.
            return
        llama_cpp.llama_set_embeddings_layer_inp_dev(self.handle, True)
        if llama_cpp.llama_supports_embd_row(reader):
            self._hidden = None
        else:
            llama_cpp.llama_set_embeddings_layer_inp_dev(self.handle, False)

    def _layer_inputs(self, layers: Sequence[int]) -> NDArray[np.float32]:
        pointers = (llama_cpp.llama_get_embeddings_layer_inp(self.handle, layer) for layer in layers)
        return np.hstack([rows_at(pointer, self._batch.size, self._layer_size) for pointer in pointers])

    def _last_layer(self, outputs_only: bool) -> NDArray[np.float32]:
        pointer = llama_cpp.llama_get_embeddings_nextn(self.handle)
        if not outputs_only:
            return rows_at(pointer, self._batch.size, self._hidden_size)
        rows = np.zeros((self._batch.size, self._hidden_size), np.float32)
        if self._outputs:
            rows[self._outputs] = rows_at(pointer, len(self._outputs), self._hidden_size)
        return rows

    def scale_adapters(self, scales: Sequence[float]) -> None:
        count = len(self._adapters)
        handles = (llama_cpp.llama_adapter_lora_p_ctypes * count)(*self._adapters)
        if llama_cpp.llama_set_adapters_lora(self.handle, handles, count, (ctypes.c_float * count)(*scales)):
            raise LastwordError(f"the adapters cannot be applied: {take_error()}")

    def can_cut(self, sequence: int, position: int) -> bool:
        return not self._recurrent and self._window_reaches(sequence, position)

    def cut(self, sequence: int, position: int) -> bool:
        if self._recurrent and (sequence not in self._fresh or position <= self._media_ends.get(sequence, -1)):
            return False
        if not self._window_reaches(sequence, position):
            return False
        self._fresh.discard(sequence)
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, sequence, position, -1))

    def _window_reaches(self, sequence: int, position: int) -> bool:
        """Whether a sliding window still holds all that the token at `position` attends to."""
        oldest = llama_cpp.llama_memory_seq_pos_min(self._memory, sequence) if self._window else 0
        return 0 <= oldest < max(1, position - self._window + 2)

    def clear(self, sequence: int) -> None:
        self._media_ends.pop(sequence, None)
        self._lost.discard(sequence)
        self._fresh.discard(sequence)
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def share(self, source: int, target: int, position: int) -> bool:
        if source in self._lost:
            return False
        self._media_ends[target] = self._media_ends.get(source, -1)
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        llama_cpp.llama_memory_seq_rm(self._memory, target, position, -1)
        # A shared recurrent state would lose the source's pending rollback, and shared window cells are never reused.
        return self.abilities.cuttable or self._read(target, self.save(source if self._recurrent else target))

    def state_size(self, sequence: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size_ext(self.handle, sequence, self._saved_parts))

    def save(self, sequence: int) -> State:
        state = (ctypes.c_uint8 * self.state_size(sequence))()
        llama_cpp.llama_state_seq_get_data_ext(self.handle, state, len(state), sequence, self._saved_parts)
        return state

    def restore(self, sequence: int, state: State, position: int) -> bool:
        if sequence in self._lost:
            return False
        self._media_ends[sequence] = min(self._media_ends.get(sequence, -1), position)
        return self._read(sequence, state) and llama_cpp.llama_memory_seq_rm(self._memory, sequence, position, -1)

    def _read(self, sequence: int, state: State) -> bool:
        assert isinstance(state, ctypes.Array)
        self._fresh.discard(sequence)
        return bool(llama_cpp.llama_state_seq_set_data_ext(self.handle, state, len(state), sequence, self._saved_parts))

    def close(self) -> None:
        llama_cpp.llama_free(self.handle)
        self._own_threads.close()
