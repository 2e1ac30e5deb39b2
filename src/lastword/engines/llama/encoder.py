"""A libllama context that makes embeddings or ranks documents."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import llama_cpp
import numpy as np

from lastword.core.errors import LastwordError, SetupError
from lastword.engines.embedding import Vectors
from lastword.engines.llama import parameters
from lastword.engines.llama.batch import Batch, rows_at
from lastword.engines.llama.contexts import ThreadPools, recover
from lastword.engines.llama.log import take_error
from lastword.engines.llama.model import LoadedModel
from lastword.engines.llama.segments import Segments
from lastword.scheduler.settings import Settings

_POOLINGS = ("none", "mean", "cls", "last", "rank")
_MOST_INPUTS = 64
_USUAL_INPUT = 2048
_USUAL_CAUSAL_INPUT = 8192
_PLACEHOLDER = re.compile(r"\{(query|document)\}")


class LlamaEncoder:
    most_inputs = _MOST_INPUTS

    def __init__(self, model: LoadedModel, settings: Settings) -> None:
        self._model, self._vocabulary = model, model.facts.vocabulary
        own = model.metadata("{}.pooling_type")
        self.pooling: str = settings.embedding.pooling or _POOLINGS[int(own or 0)]
        # Only a causal model that keeps its last token can read an input in pieces. Memory grows with a piece's square.
        reads_in_pieces = self.pooling == "last" and model.metadata("{}.attention.causal").lower() != "false"
        if reads_in_pieces:
            longest = _USUAL_CAUSAL_INPUT if settings.context_size is None else settings.context_size
        else:
            longest = max(settings.micro_batch_size, _USUAL_INPUT)
        self.longest_input = model.longest_sequence(longest or model.trained_length())
        self.pass_size = max(settings.micro_batch_size, _MOST_INPUTS)
        capacity = max(self.longest_input, self.pass_size)

        params = parameters.for_context(settings, capacity)
        params.n_batch, params.n_ubatch = capacity, self.pass_size if reads_in_pieces else capacity
        if llama_cpp.llama_model_is_recurrent(model.handle) or llama_cpp.llama_model_is_hybrid(model.handle):
            self.most_inputs = 1  # libllama would cut inputs of different lengths into pieces.
        params.n_seq_max = self.most_inputs
        params.embeddings, params.pooling_type = True, _POOLINGS.index(self.pooling)
        if not (handle := llama_cpp.llama_init_from_model(model.handle, params)):
            raise SetupError(f"a context for embeddings of {capacity} tokens cannot be made: {take_error()}")
        self._handle, self._threads = handle, ThreadPools()
        self._threads.attach(handle)
        self._batch = Batch(capacity)
        self.width = 1 if self.pooling == "rank" else llama_cpp.llama_model_n_embd_out(model.handle)
        self._before, self._after = self._frame()
        self._segments = Segments.of(model) if self.pooling == "rank" else None
        template = llama_cpp.llama_model_chat_template(model.handle, b"rerank")
        self._pair_template = template.decode(errors="replace") if template else ""
        tail = _PLACEHOLDER.split(self._pair_template)[-1] if self.pooling == "rank" else ""
        self.ending = len(self._vocabulary.encode(self._vocabulary.marked(tail)) or self._after)

    def _frame(self) -> tuple[list[int], list[int]]:
        """What libllama puts before and after a text, which it shows for an empty one."""
        vocab, found = self._model.vocab, (llama_cpp.llama_token * 8)()
        markers = list(found[: llama_cpp.llama_tokenize(vocab, b"", 0, found, len(found), True, False)])
        starts = len(markers) > 1 or self._vocabulary.add_bos
        return (markers[:1], markers[1:]) if starts else ([], markers)

    def framed(self, tokens: list[int]) -> list[int]:
        return [*self._before, *tokens, *self._after]

    def paired(self, query: str, document: str) -> list[int]:
        vocabulary, vocab = self._vocabulary, self._model.vocab
        if self._pair_template:
            texts, parts = {"query": query, "document": document}, _PLACEHOLDER.split(self._pair_template)
            marked = (texts[part] if index % 2 else vocabulary.marked(part) for index, part in enumerate(parts))
            return vocabulary.encode("".join(marked))
        first, second = (vocabulary.encode_prompt(text, special=False) for text in (query, document))
        with self._model.lifetime:
            # RoBERTa ends the query and then separates it; BERT's one marker does both.
            is_separated = llama_cpp.llama_vocab_get_add_sep(vocab) and (
                llama_cpp.llama_vocab_get_add_eos(vocab) or not self._after
            )
            between = [llama_cpp.llama_vocab_sep(vocab)] if is_separated else []
        return [*self.framed(first), *between, *second, *self._after]

    def run(self, inputs: Sequence[Sequence[int]]) -> list[Vectors]:
        tokens = [token for each in inputs for token in each]
        positions = [position for each in inputs for position in range(len(each))]
        sequences = [number for number, each in enumerate(inputs) for _ in each]
        if memory := llama_cpp.llama_get_memory(self._handle):
            llama_cpp.llama_memory_clear(memory, False)
        batch = self._batch.filled(tokens, positions, sequences, range(len(tokens)))
        if self._segments:
            batch = self._batch.with_rows(np.concatenate([self._segments.embedded(each) for each in inputs]))
        if llama_cpp.llama_decode(self._handle, batch):
            raise LastwordError(recover(self._handle))
        if self.pooling != "none":
            pointers = (llama_cpp.llama_get_embeddings_seq(self._handle, number) for number in range(len(inputs)))
            return [rows_at(pointer, 1, self.width).copy() for pointer in pointers]
        rows = rows_at(llama_cpp.llama_get_embeddings(self._handle), len(tokens), self.width)
        return [np.array(rows[start:end]) for start, end in pairwise([0, *accumulate(map(len, inputs))])]

    def close(self) -> None:
        llama_cpp.llama_free(self._handle)
        self._threads.close()
