"""`/v1/embeddings`, llama-server's `/embedding`, and `/v1/rerank`."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Callable
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic_core import to_json

from lastword.base.priority import give_way
from lastword.core.errors import DisconnectedError, LastwordError, NotSupportedError, RequestError
from lastword.engines.embedding import Embedder, Vectors, normalised
from lastword.server.dialects.embeddings.request import EmbeddingsBody, RerankBody
from lastword.server.http import admission, offload
from lastword.server.http.encoding import json_response
from lastword.server.http.generation import when_gone
from lastword.server.http.routing import TheService, new_router, sent_json
from lastword.service import Service

router = new_router()
_FEW_NUMBERS = 20_000
"""This many numbers are written in a millisecond or two."""
_MOST_UNPOOLED_TOKENS = 16_384


def _embedder(service: Service, ranks: bool) -> Embedder:
    embedder = service.engine.facts.embedder
    if ranks and not (embedder and embedder.encoder.pooling == "rank"):
        raise NotSupportedError("this server does not rank documents; start one with a reranking model and --reranking")
    if not embedder:
        raise NotSupportedError("this server makes no embeddings; start it with --embeddings")
    if not ranks and embedder.encoder.pooling == "rank":
        raise NotSupportedError("this server's model ranks documents, and makes no embeddings; use /v1/rerank")
    return embedder


def pooling_embedder(service: Service) -> Embedder:
    embedder = _embedder(service, ranks=False)
    if embedder.encoder.pooling == "none":
        raise RequestError("this route needs one vector for each input; pass --pooling mean, or use /embedding")
    return embedder


async def computed(
    body: EmbeddingsBody | RerankBody, embedder: Embedder, service: Service, http: HttpRequest
) -> tuple[list[Vectors], dict[str, Any]]:
    """Each input's vectors, and the fields of a reply that go around them."""
    exchange = admission.current.get()
    is_long = len(exchange.body or b"") > offload.FEW_VALUES
    inputs = await offload.run(is_long, lambda: body.tokens(service.vocabulary, embedder.encoder))
    count = exchange.embedded_tokens = sum(map(len, inputs))
    if embedder.encoder.pooling == "none" and count > _MOST_UNPOOLED_TOKENS:
        raise RequestError(f"input: without pooling, a request may have {_MOST_UNPOOLED_TOKENS} tokens, not {count}")
    exchange.traffic.check_open()
    outcome, reasons = asyncio.wrap_future(embedder.submit(inputs)), []

    def stop(error: LastwordError) -> None:
        reasons.append(error)
        outcome.cancel()

    exchange.stops.append(stop)
    watcher = asyncio.create_task(when_gone(http, lambda: stop(DisconnectedError("the client has disconnected"))))
    try:
        await asyncio.wait([outcome])
    finally:
        watcher.cancel()
    if outcome.cancelled():
        raise reasons[0]
    frame = {"object": "list", "model": service.name, "usage": {"prompt_tokens": count, "total_tokens": count}}
    notes = [*service.notes_on_model(str(body.model)), *body.notes()]
    return outcome.result(), frame | ({"lastword": {"notes": notes}} if notes else {})


def finished(vectors: Vectors, body: EmbeddingsBody, embedder: Embedder) -> Vectors:
    norm = embedder.norm if body.embd_normalize is None else body.embd_normalize
    return normalised(vectors[:, : body.dimensions], -1 if embedder.encoder.pooling == "none" else norm)


async def written(results: list[Vectors], item: Callable[[int, Vectors], Any]) -> bytes:
    """The results as a JSON array. Pydantic's encoder writes numbers several times as fast as Python's."""

    def encoded(index: int) -> bytes:
        give_way()
        return to_json(item(index, results[index]))

    is_large = sum(vectors.size for vectors in results) > _FEW_NUMBERS
    return await offload.run(is_large, lambda: b"[" + b",".join(map(encoded, range(len(results)))) + b"]")


@router.post("/v1/embeddings")
async def embeddings(body: EmbeddingsBody, service: TheService, http: HttpRequest) -> Response:
    if "input" not in sent_json(http):  # To llama-server, `content` asks for its own form.
        return await native_embeddings(body, service, http)
    embedder = pooling_embedder(service)
    results, frame = await computed(body, embedder, service, http)

    def item(index: int, vectors: Vectors) -> dict[str, Any]:
        [vector] = finished(vectors, body, embedder)
        packed = body.encoding_format == "base64"
        numbers = base64.b64encode(vector.astype("<f4").tobytes()).decode() if packed else vector.tolist()
        return {"object": "embedding", "index": index, "embedding": numbers}

    text = b'{"data":' + await written(results, item) + b"," + to_json(frame)[1:]
    return Response(text, media_type="application/json")


@router.post("/embedding")
@router.post("/embeddings", include_in_schema=False)
async def native_embeddings(body: EmbeddingsBody, service: TheService, http: HttpRequest) -> Response:
    embedder = _embedder(service, ranks=False)
    results, _ = await computed(body, embedder, service, http)

    def item(index: int, vectors: Vectors) -> dict[str, Any]:
        return {"index": index, "embedding": finished(vectors, body, embedder).tolist()}

    return Response(await written(results, item), media_type="application/json")


@router.post("/v1/rerank")
@router.post("/rerank", include_in_schema=False)
@router.post("/reranking", include_in_schema=False)
@router.post("/v1/reranking", include_in_schema=False)
async def rerank(body: RerankBody, service: TheService, http: HttpRequest) -> Response:
    results, frame = await computed(body, _embedder(service, ranks=True), service, http)
    scores = [float(vectors[0, 0]) for vectors in results]
    ranked: list[dict[str, Any]] = []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: body.top_n]:
        text = {"text": body.candidates[index]} if body.return_documents else {}
        if body.texts:
            ranked.append({"index": index, "score": scores[index]} | text)
        else:
            document = {"document": text} if text else {}
            ranked.append({"index": index, "relevance_score": scores[index], **document})
    return await offload.on_body(lambda: json_response(ranked if body.texts else frame | {"results": ranked}))
