"""`/api/embed`, and the older `/api/embeddings`."""

from __future__ import annotations

import time
from typing import Any, Literal

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import Field, PrivateAttr, field_validator
from pydantic_core import to_json

from lastword.engines.embedding import Encoder
from lastword.server.dialects.embeddings import routes as embedding
from lastword.server.dialects.embeddings.request import MAX_INPUTS, EmbeddingsBody
from lastword.server.dialects.ollama.options import Given, KeepAlive, notes_on_keep_alive, notes_on_options
from lastword.server.dialects.ollama.replies import (
    Json,
    answering_name,
    nanoseconds,
    noted,
    notes_on_name,
    ollama_router,
)
from lastword.server.http.routing import TheService
from lastword.service import Service
from lastword.wire.fields import as_a_list
from lastword.wire.many import Many

router = ollama_router()


def _as_texts(given: Any) -> Any:
    return [] if given == "" else as_a_list(given)


class OllamaEmbedBody(EmbeddingsBody):
    input: Many[str] = Field(default=[], max_length=MAX_INPUTS)  # type: ignore[assignment]
    truncate: bool = True
    embd_normalize: int = Field(default=2, ge=-1, le=100)
    encoding_format: Literal["float"] = "float"
    options: Given = {}
    keep_alive: KeepAlive = None
    _cut: list[str] = PrivateAttr(default_factory=list)

    _one_input_or_many = field_validator("input", mode="before")(_as_texts)

    @field_validator("dimensions", mode="before")
    @classmethod
    def _zero_is_all(cls, given: Any) -> Any:
        return given or None

    def _fitted(self, tokens: list[int], field: str, encoder: Encoder) -> list[int]:
        if len(fitted := super()._fitted(tokens, field, encoder)) < len(tokens):
            self._cut.append(f"{field}: it was cut to {len(fitted)} tokens")
        return fitted

    def notes(self) -> list[str]:
        more = f"; likewise {len(self._cut) - 1} more" if len(self._cut) > 1 else ""
        return [*super().notes(), *(first + more for first in self._cut[:1])]


class OllamaEmbeddingsBody(OllamaEmbedBody):
    input: Many[str] = Field(default=[], max_length=1, validation_alias="prompt")
    truncate: bool = False
    embd_normalize: int = Field(default=-1, ge=-1, le=100)


async def _embedded(body: OllamaEmbedBody, service: Service, http: HttpRequest) -> tuple[bytes, int, Json]:
    """The vectors as a JSON array, the number of tokens, and any notes. No input only loads the model."""
    embedder = embedding.pooling_embedder(service)
    notes = notes_on_name(body.model, service) + notes_on_options(body.options, embedder.encoder.longest_input)
    notes += notes_on_keep_alive(body.keep_alive, http.app.state.policy.is_routed)
    if not body.input:
        return b"[]", 0, noted(notes + body.notes())
    results, frame = await embedding.computed(body, embedder, service, http)
    array = await embedding.written(results, lambda _, each: embedding.finished(each, body, embedder)[0].tolist())
    return array, frame["usage"]["prompt_tokens"], noted(notes + body.notes())


@router.post("/api/embed")
async def ollama_embed(body: OllamaEmbedBody, service: TheService, http: HttpRequest) -> Response:
    began = time.perf_counter()
    array, count, notes = await _embedded(body, service, http)
    rest = {"model": answering_name(body.model, service), "prompt_eval_count": count}
    rest |= {"total_duration": nanoseconds(time.perf_counter() - began), "load_duration": 0} | notes
    return Response(b'{"embeddings":' + array + b"," + to_json(rest)[1:], media_type="application/json")


@router.post("/api/embeddings")
async def ollama_embeddings(body: OllamaEmbeddingsBody, service: TheService, http: HttpRequest) -> Response:
    array, _, notes = await _embedded(body, service, http)
    rest = b"," + to_json(notes)[1:] if notes else b"}"
    return Response(b'{"embedding":' + (array[1:-1] or b"[]") + rest, media_type="application/json")
