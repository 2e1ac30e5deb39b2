"""A draft head on a libllama context of its own."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack, closing

import llama_cpp
import numpy as np

from lastword.core.errors import SetupError
from lastword.drafting.draft_model import shared_tokens
from lastword.drafting.drafts import Drafter
from lastword.drafting.heads.dflash import BlockShape, DFlashDrafter
from lastword.drafting.heads.mtp import MtpDrafter
from lastword.engines.llama import parameters
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.batch import rows_at
from lastword.engines.llama.contexts import NO_ROOM, recover
from lastword.engines.llama.log import take_error
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import HeadOutputs, HeadRun, Output
from lastword.scheduler.settings import Settings


def open_head(stack: ExitStack, model: LoadedModel, backend: LlamaBackend, settings: Settings) -> Drafter:
    """`stack` closes it."""
    file, size = settings.head, backend.abilities.pool_size
    assert file
    weights = model
    if file.path != model.path:
        weights = stack.enter_context(closing(LoadedModel(file.path, settings.for_draft(size))))
        shared_tokens(weights.facts.vocabulary, model.facts.vocabulary, str(file.path))
    head = stack.enter_context(closing(LlamaHead(weights, backend, settings, size)))
    if file.kind != "dflash":
        backend.keep_hidden_rows(outputs_only=not head.has_memory)
        return MtpDrafter(head, settings.slots, settings.draft_limit)
    if (mask_token := llama_cpp.llama_vocab_mask(weights.vocab)) < 0:
        raise SetupError(f"{file.path}: it names no mask token")
    backend.keep_hidden_rows(file.layers)
    backend.leave_layers_on_device(file.layers, head.handle)
    num_candidates = llama_cpp.llama_model_dflash_selector_top_k(weights.handle)
    return DFlashDrafter(head, settings.slots, BlockShape(settings.draft_reach + 1, mask_token, num_candidates))


class LlamaHead:
    def __init__(self, weights: LoadedModel, target: LlamaBackend, settings: Settings, pool_size: int) -> None:
        file = settings.head
        assert file
        params = parameters.for_head(settings, pool_size, target.handle)
        handle = llama_cpp.llama_init_from_model(weights.handle, params)
        if not handle:
            raise SetupError(f"{file.path}: the head's context cannot be made (see -c): {take_error()}")
        self.handle, self._memory = handle, llama_cpp.llama_get_memory(handle)
        target.threads.attach(handle)
        self._batch = llama_cpp.llama_batch_ext_init(handle)
        self._vocabulary_size = len(weights.facts.vocabulary)
        self._output_size = llama_cpp.llama_model_n_embd_out(weights.handle)
        self._is_block = file.kind == "dflash"
        self._gives_rows = not self._is_block or llama_cpp.llama_model_dflash_selector_top_k(weights.handle) > 0
        self.pass_size: int = llama_cpp.llama_n_ubatch(handle)
        self.row_size: int = llama_cpp.llama_model_n_embd(weights.handle) * len(file.layers) or self._output_size
        self.has_memory = file.kind != "assistant"
        window = parameters.sliding_window(weights.handle, settings) if self._is_block else 0
        self._reuses_cells = window > 0 and window * settings.slots + self.pass_size < llama_cpp.llama_n_ctx(handle)
        """Whether its sliding layers have fewer cells than the pool."""
        llama_cpp.llama_set_embeddings_nextn(handle, self._gives_rows, not self._is_block)
        if self._is_block:
            llama_cpp.llama_set_causal_attn(handle, weights.metadata("{}.attention.causal") == "true")

    def forward(self, runs: Sequence[HeadRun], outputs: HeadOutputs) -> Output | None:
        llama_cpp.llama_batch_ext_clear(self._batch)
        count = sum(map(self._add, runs))
        for index in range(count) if outputs == "all" else ():
            llama_cpp.llama_batch_ext_set_output_logits(self._batch, index, True)
        if status := llama_cpp.llama_process(self.handle, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            if status != NO_ROOM:
                recover(self.handle)
            return None
        logits, hidden = np.empty((0, self._vocabulary_size), np.float32), None
        if outputs == "all":
            logits = rows_at(llama_cpp.llama_get_logits(self.handle), count, self._vocabulary_size)
        if self._gives_rows and outputs != "none":
            hidden = rows_at(llama_cpp.llama_get_embeddings_nextn(self.handle), count, self._output_size)
        return Output(logits, hidden)

    def _add(self, run: HeadRun) -> int:
        """Returns how many cells that was. libllama copies each row at once."""
        batch, count = self._batch, run.size
        rows = [
            llama_cpp.llama_embd((ctypes.c_float * len(row)).from_buffer(row.data), 1, len(row)) for row in run.rows
        ]
        for offset in range(count):
            if run.places:
                index = llama_cpp.llama_batch_ext_add_embd_row(batch, run.sequence, run.places[offset])
            elif not run.tokens:
                index = llama_cpp.llama_batch_ext_add_embd(batch, run.sequence, rows[offset])
            else:
                index = llama_cpp.llama_batch_ext_add_token(batch, run.sequence, run.tokens[offset])
                if rows:
                    llama_cpp.llama_batch_ext_set_embd_state(batch, index, rows[offset])
            position = run.position + offset
            llama_cpp.llama_batch_ext_set_pos(batch, index, (ctypes.c_int32 * 4)(position, position, position, 0))
        return count

    def cut(self, sequence: int, position: int) -> None:
        if self.has_memory:
            llama_cpp.llama_memory_seq_rm(self._memory, sequence, position, -1)

    def share(self, source: int, target: int) -> None:
        if self.has_memory:
            llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        if self._reuses_cells:  # libllama never reuses a shared cell, so the target gets a window of its own.
            only_window = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
            state = (ctypes.c_uint8 * llama_cpp.llama_state_seq_get_size_ext(self.handle, target, only_window))()
            llama_cpp.llama_state_seq_get_data_ext(self.handle, state, len(state), target, only_window)
            if not llama_cpp.llama_state_seq_set_data_ext(self.handle, state, len(state), target, only_window):
                self.cut(target, 0)

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self._batch)
        llama_cpp.llama_free(self.handle)
