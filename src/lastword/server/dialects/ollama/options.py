"""What becomes of each key of `options`, and of `keep_alive`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from lastword.core.errors import RequestError
from lastword.core.request import without_nulls
from lastword.wire.fields import GenerationFields
from lastword.wire.ollama_models import keep_alive_seconds
from lastword.wire.thinking import ThinkingFields

_MOST_NAMED = 16
_NO_EFFECT = {
    "num_batch": "start the server with -b",
    "num_gpu": "start the server with -ngl",
    "main_gpu": "start the server with --main-gpu",
    "num_thread": "start the server with -t",
    "numa": "start the server with --numa",
    "use_mmap": "the server's flags say how weights are loaded",
    "use_mlock": "the server's flags say how weights are loaded",
    "f16_kv": "start the server with -ctk and -ctv",
    "low_vram": "--fit fits the model to the memory",
    "embedding_only": "start the server with --embeddings",
    "draft_num_predict": "a draft's length follows its measured cost",
    "num_keep": "the context is never shifted",
    **dict.fromkeys(("tfs_z", "penalize_newline", "logits_all", "vocab_only"), "Ollama has dropped it too"),
}
"""Ollama's options that get a note. `num_ctx` may get one, and all its others are in `HONOURED`."""
HONOURED = {*GenerationFields.model_fields, *ThinkingFields.model_fields, "num_predict"} - {"model", "stream"}
"""Ollama's samplers have llama-server's names. Our own fields count too, since its clients pass on no other key."""

Given = Annotated[dict[str, Any], BeforeValidator(lambda given: without_nulls(given or {}))]
KeepAlive = Annotated[Any, WithJsonSchema({"type": ["number", "string", "null"]})]


def notes_on_options(options: Mapping[str, Any], context_size: int) -> list[str]:
    """For the options that a route has not taken."""
    notes = [f"options.{name}: it has no effect here; {why}" for name, why in _NO_EFFECT.items() if name in options]
    if not isinstance(wanted := options.get("num_ctx", 0), int | float):
        raise RequestError("options.num_ctx: it must be a number")
    if wanted > context_size:
        notes.append(f"options.num_ctx: the context holds only {context_size} tokens; the server's -c sets that")
    others = (name[:40] for name in options if name not in _NO_EFFECT and name != "num_ctx")
    if unknown := list(islice(others, _MOST_NAMED)):
        notes.append(f"these options have no effect here: {', '.join(unknown)}")
    return notes


def notes_on_keep_alive(given: Any, is_routed: bool) -> list[str]:
    """A router has honoured it already."""
    if keep_alive_seconds(given) in (None, math.inf) or is_routed:
        return []
    return ["keep_alive: it has no effect, since a server with one model keeps that loaded; --models-dir honours it"]
