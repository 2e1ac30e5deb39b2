"""One of mlx-lm's models, and one call of it over several sequences."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models.cache import ArraysCache, KVCache, RotatingKVCache, make_prompt_cache
from mlx_lm.utils import load_model

from lastword.core.errors import SetupError
from lastword.engines.mlx import idefics3
from lastword.engines.mlx.batch import RecurrenceBatch, accept_rows, batch_of, padded
from lastword.engines.mlx.media import Sight, rotated
from lastword.engines.mlx.memory import Attention, Layer, Recurrence
from lastword.models.mlx_folder import read_identity

_LAYERS_AT_ONCE = 4
"""How many layers the device is handed at a time. Each handover costs a command buffer."""


class Result(NamedTuple):
    """Its arrays are lazy. `last` and `layers` are by sequence and cell, padding included."""

    logits: mx.array
    last: mx.array
    """What the logits come from."""
    layers: list[mx.array]
    """Each layer's output."""


@dataclass
class _Call:
    wanted: mx.array | None
    """The cells that need logits, counted through the padded rows. None is all."""
    sight: Sight | None
    starts_early: bool
    last: Any = None
    layers: list[mx.array] = field(default_factory=list)


class _Streams:
    """Frees MLX's share of a thread as the thread ends. MLX itself does so later, which aborts a process that exits."""

    def __del__(self) -> None:
        mx.clear_streams()


_CALL: ContextVar[_Call] = ContextVar("call")
_THREAD = threading.local()


class Network:
    """The weights stay on disk until `load`, so that their size can be judged first."""

    def __init__(self, folder: Path, name: str, full_windows: bool = False) -> None:
        self.name, self._full_windows = name, full_windows
        identity = read_identity(folder)
        self.trained_length = identity.trained_length
        if identity.model_file:
            raise SetupError(f"{name}: it needs code from its own repository, which lastword never runs")
        classes = {}
        if identity.model_type == "idefics3":
            classes["get_model_classes"] = lambda config: (idefics3.Model, idefics3.Arguments)
        try:
            self._model: Any
            self._model, config = load_model(folder, lazy=True, trust_remote_code=False, **classes)
        except Exception as error:  # Its errors are those of every model's own code.
            raise SetupError(f"{name}: mlx-lm cannot load it: {first_line(error)}") from error
        self.config: dict[str, Any] = config | config.get("text_config", {})
        self._caches = make_prompt_cache(self._model)
        self.num_layers = len(self._model.layers)
        self.trunk = self._find_trunk()
        accept_rows(self._model)
        _intercept(self.trunk, _select_rows)
        for layer in self._model.layers:
            _intercept(layer, _keep_output)
        mixers = self._mixers()
        for mixer in mixers:
            _intercept(mixer, _keep_input)

        trial = self.new_memory()
        result = self.run([trial], [[0]], [0])
        self.num_logits, self.width, self.dtype = result.logits.shape[-1], result.last.shape[-1], result.last.dtype
        self.trial_memory = trial
        """After one token. Nothing is computed, but the shapes are known."""
        self.is_recurrent = any(isinstance(layer, Recurrence) for layer in trial)
        self.can_go_back = all(layer.can_cut(0) for layer in trial)
        masks_padding = all(map(_takes("mask"), mixers)) and self.can_go_back
        self.takes_batches = masks_padding and self._takes_rows()

    @property
    def num_bytes(self) -> int:
        return weight_bytes(self._model)

    def load(self) -> None:
        """All that the model holds, since an array that is still lazy belongs to the thread that made it."""
        try:
            mx.eval(self._model.state)
        except RuntimeError as error:
            raise SetupError(f"{self.name}: its weights cannot be read: {first_line(error)}") from error

    def accept_grids(self) -> None:
        """Let the cells of an image have positions in two dimensions."""
        for module in self._model.modules():
            if "rope" in module:
                _intercept(module.rope, partial(_rotate, self.config))

    def new_memory(self) -> list[Layer]:
        return [self._new_layer(cache) for cache in self._caches]

    def run(
        self,
        memories: Sequence[list[Layer]],
        rows: Sequence[Sequence[int]],
        wanted: Sequence[int],
        positions: Sequence[int] | None = None,
        sight: Sight | None = None,
        starts_early: bool = False,
    ) -> Result:
        """Feed a row of tokens to each memory. `wanted` are the cells that need logits, counted through padded rows.

        With a `sight` there is one row, which stands for its cells. With `starts_early` the device computes each
        layer's output while the graph of the later layers is built.
        """
        if not hasattr(_THREAD, "streams") and threading.current_thread().daemon:
            _THREAD.streams = _Streams()
        tokens, lengths = padded(rows), [len(row) for row in rows]
        is_causal = not (sight and sight.is_indivisible)
        caches = [batch_of(layers, lengths, positions, is_causal) for layers in zip(*memories, strict=True)]
        call = _Call(None if len(wanted) == tokens.size else mx.array(list(wanted) or [0]), sight, starts_early)
        given = {"input_embeddings": sight.rows[:1]} if sight else {}
        token = _CALL.set(call)
        try:
            logits = self._model(tokens, cache=caches, **given)
        finally:
            _CALL.reset(token)
        for cache in caches:
            cache.finish()
        return Result(logits.reshape(-1, logits.shape[-1]), call.last, call.layers)

    def embed(self, tokens: mx.array) -> mx.array:
        """This and `project` are for heads, which share the model's two largest matrices."""
        embedded: mx.array = self.trunk.embed_tokens(tokens) * getattr(self.trunk, "embed_scale", 1.0)
        return embedded

    def project(self, rows: mx.array) -> mx.array:
        text_model = getattr(self._model, "language_model", self._model)
        logits: mx.array = (text_model.get("lm_head") or self.trunk.embed_tokens.as_linear)(rows)
        return logits

    def _new_layer(self, cache: Any) -> Layer:
        if type(cache) is KVCache:
            return Attention()
        if type(cache) is RotatingKVCache and not cache.keep:
            return Attention(cache.max_size, self._full_windows)
        if type(cache) is ArraysCache:
            return Recurrence(list(cache.cache))
        raise SetupError(f"{self.name}: its {type(cache).__name__} is not supported on MLX; use a GGUF file of it")

    def _find_trunk(self) -> Any:
        """The module that holds the layers, and whose output the model turns into logits."""
        first = self._model.layers[0]
        for module in self._model.modules():
            listed = (each for part in module.values() if isinstance(part, list) for each in part)
            if module is not self._model and any(each is first for each in listed):
                return module
        raise SetupError(f"{self.name}: its architecture is not supported on MLX; use a GGUF file of it")

    def _mixers(self) -> list[Any]:
        """The parts of recurrent layers that are handed the state."""
        if not any(isinstance(cache, ArraysCache) for cache in self._caches):
            return []
        parts = (part for layer in self._model.layers for part in layer.values() if callable(part))
        return list(filter(_takes("cache"), parts))

    def _takes_rows(self) -> bool:
        """A model that does more with its keys than attend to them fails here, while its graph is laid out."""
        try:
            self.run([self.new_memory(), self.new_memory()], [[0], [0, 0]], [0])
        except (TypeError, AttributeError, ValueError):
            return False
        return True


def weight_bytes(module: Any) -> int:
    weights: Any = tree_flatten(module.parameters())
    return sum(array.nbytes for _, array in weights)


def first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _takes(parameter: str) -> Callable[[Any], bool]:
    return lambda module: parameter in inspect.signature(module.__call__).parameters


def _intercept(module: Any, wrapper: Callable[..., Any]) -> None:
    """Calls of this one module go to `wrapper`, with the module's own code as the first argument."""
    kind = type(module)

    @wraps(kind.__call__)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return wrapper(partial(kind.__call__, self), *arguments, **keywords)

    module.__class__ = type(kind.__name__, (kind,), {"__call__": call})


def _select_rows(trunk: Callable[..., mx.array], *arguments: Any, **keywords: Any) -> mx.array:
    """A model makes logits of all that its trunk gives, so it is given only the rows that need them."""
    call = _CALL.get()
    call.last = rows = trunk(*arguments, **keywords)
    return rows if call.wanted is None else rows.reshape(-1, rows.shape[-1])[call.wanted][None]


def _keep_output(layer: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    call, output = _CALL.get(), layer(*arguments, **keywords)
    if call.sight and (depth := len(call.layers) + 1) < len(call.sight.rows):
        output += call.sight.rows[depth]
    call.layers.append(output[0] if isinstance(output, tuple) else output)
    if call.starts_early and len(call.layers) % _LAYERS_AT_ONCE == 1:
        mx.async_eval(call.layers[-1])
    return output


def _rotate(config: dict[str, Any], rope: Callable[..., mx.array], heads: mx.array, **keywords: Any) -> mx.array:
    sight = _CALL.get().sight
    return rope(heads, **keywords) if not sight or sight.places is None else rotated(rope, heads, sight.places, config)


def _keep_input(mixer: Callable[..., Any], inputs: mx.array, *arguments: Any, **keywords: Any) -> Any:
    for argument in (*arguments, *keywords.values()):
        if isinstance(argument, RecurrenceBatch):
            argument.remember(mixer, inputs)
    return mixer(inputs, *arguments, **keywords)
