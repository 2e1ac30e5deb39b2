"""A GGUF file, loaded by libllama."""

from __future__ import annotations

import ctypes
from functools import partial
from pathlib import Path

import llama_cpp

from lastword.core.errors import SetupError
from lastword.core.lifetime import Lifetime
from lastword.core.vocabulary import Vocabulary, is_marker
from lastword.engines import ModelFacts
from lastword.engines.llama import devices, parameters
from lastword.engines.llama.log import take_error
from lastword.engines.llama.tokenizer import Tokenizer
from lastword.scheduler.settings import DEFAULT_CONTEXT, Settings

_SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repeat_penalty",
    "penalty_last_n": "repeat_last_n",
    "xtc_probability": "xtc_probability",
    "xtc_threshold": "xtc_threshold",
    "mirostat": "mirostat",
    "mirostat_tau": "mirostat_tau",
    "mirostat_eta": "mirostat_eta",
}


class ModelHandle:
    """A model in libllama's hands, and what its file says of it."""

    def __init__(self, path: Path, settings: Settings, **changes: object) -> None:
        """`changes` are to libllama's parameters."""
        devices.start(settings.rpc_servers, settings.numa)
        self.path, self._settings = path, settings
        self._params = parameters.for_model(settings.placement, settings.metadata)
        self._params.load_mtp = bool(settings.head and settings.head.path == path)
        for name, value in changes.items():
            setattr(self._params, name, value)
        handle = llama_cpp.llama_model_load_from_file(bytes(path), self._params)
        if not handle:
            raise SetupError(f"{path}: the model cannot be loaded: {take_error()}")
        self.handle = handle
        self.lifetime = Lifetime(partial(llama_cpp.llama_model_free, handle))

    def metadata(self, key: str) -> str:
        """A short value, or "" if the file has none. `{}` in the key stands for the architecture."""
        if "{}" in key:
            key = key.replace("{}", self.metadata("general.architecture"))
        if key in (overrides := dict(self._settings.metadata)):
            return str(overrides[key])
        buffer = ctypes.create_string_buffer(64)
        llama_cpp.llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def trained_length(self) -> int:
        """Without the weights, libllama leaves its own count at 0."""
        own: int = llama_cpp.llama_model_n_ctx_train(self.handle)
        return own or int(self.metadata("{}.context_length") or DEFAULT_CONTEXT)

    def longest_sequence(self, pool_size: int) -> int:
        """Rotary scaling extends the trained length. Some files count that in already, and some do not."""
        rope, trained = self._settings.rope, self.trained_length()
        original = rope.original_context or float(self.metadata("{}.rope.scaling.original_context_length") or 0)
        if (rope.scaling or self.metadata("{}.rope.scaling.type")) == "none":
            extended = 0.0
        elif rope.frequency_scale:
            extended = (original or trained) / rope.frequency_scale
        else:
            extended = original * float(self.metadata("{}.rope.scaling.factor") or 0)
        if rope.frequency_base:  # How far another base reaches is for whoever set it to say, with -c.
            extended = pool_size
        return min(pool_size, self._settings.slot_context or pool_size, max(trained, round(extended)))

    def close(self) -> None:
        """A thread that is tokenizing keeps the memory until it is done."""
        self.lifetime.close()


class LoadedModel(ModelHandle):
    def __init__(self, path: Path, settings: Settings | None = None, weights: bool = True) -> None:
        settings = settings or Settings()
        super().__init__(path, settings, vocab_only=not weights)
        self.devices = devices.chosen(settings.placement) if settings.placement.gpu_layers else []
        self.vocab = llama_cpp.llama_model_get_vocab(self.handle)
        if not self.vocab or llama_cpp.llama_vocab_type(self.vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            self.close()
            raise SetupError(f"{path}: the model has no tokenizer")
        vocabulary, sampling = self._vocabulary(), self._sampling()
        self.facts = ModelFacts(path.name, vocabulary, self._template(), sampling, self._suppressed(), str(path))

    def _template(self) -> str | None:
        """Where a model has a second template for tools, that one does both jobs."""
        found = (llama_cpp.llama_model_chat_template(self.handle, name) for name in (b"tool_use", None))
        return next((source.decode(errors="replace") for source in found if source), None)

    def _sampling(self) -> dict[str, float]:
        found = {option: self.metadata(f"general.sampling.{key}") for key, option in _SAMPLING.items()}
        return {option: float(value) for option, value in found.items() if value}

    def _vocabulary(self) -> Vocabulary:
        vocab, buffer = self.vocab, ctypes.create_string_buffer(1 << 14)
        assert vocab
        pieces, markers, ends = [], [], []
        for token in range(llama_cpp.llama_vocab_n_tokens(vocab)):
            size = llama_cpp.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True)
            pieces.append(piece := ctypes.string_at(buffer, max(size, 0)))
            kind = llama_cpp.llama_vocab_get_attr(vocab, token)
            if kind & llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED:
                special = is_marker(piece.decode(errors="replace"))
            else:
                special = not kind & (llama_cpp.LLAMA_TOKEN_ATTR_NORMAL | llama_cpp.LLAMA_TOKEN_ATTR_BYTE)
            if special or not piece:
                markers.append(token)
            if llama_cpp.llama_vocab_is_eog(vocab, token):
                ends.append(token)
        bos, eos = (
            token if token >= 0 else None
            for token in (llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab))
        )
        add_bos = llama_cpp.llama_vocab_get_add_bos(vocab)
        tokenize = Tokenizer(vocab, pieces, self.metadata("tokenizer.ggml.pre"), self.lifetime)
        return Vocabulary(pieces, markers, tokenize, ends=ends, bos=bos, eos=eos, add_bos=add_bos)

    def _suppressed(self) -> tuple[int, ...]:
        count = ctypes.c_int32()
        tokens = llama_cpp.llama_vocab_get_suppress_tokens(self.vocab, ctypes.byref(count))
        return tuple(tokens[index] for index in range(count.value))
