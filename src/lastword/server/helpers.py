"""llama-server's routes that generate nothing."""

from __future__ import annotations

import time
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, Field, StrictInt

from lastword.base.priority import background, give_way
from lastword.core.errors import NotFoundError, RequestError, UnavailableError
from lastword.server.http.encoding import json_response, lazy_list
from lastword.server.http.routing import TheService, new_router
from lastword.wire.chat import ChatBody
from lastword.wire.many import Many

MAX_TOKENIZED = 1 << 21
"""Characters: some half a million tokens of prose."""

public_router = new_router()
router = new_router()
_STARTED = int(time.time())


class TokenizeBody(BaseModel):
    content: str = Field(default="", max_length=MAX_TOKENIZED)
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(BaseModel):
    tokens: Many[StrictInt] = []


@public_router.get("/health")
@public_router.get("/v1/health", include_in_schema=False)
async def health(service: TheService) -> dict[str, str]:
    if failure := service.engine.failure:
        raise UnavailableError(failure)
    return {"status": "ok"}


@router.get("/v1/models")
@router.get("/models", include_in_schema=False)
async def models(service: TheService, http: HttpRequest) -> dict[str, Any]:
    meta: dict[str, Any] = {"n_ctx": service.engine.context_size, "n_vocab": len(service.vocabulary)}
    if service.engine.facts.generates:
        meta["turn_format"] = service.prompter.format.name
    model = {"id": service.name, "object": "model", "created": _STARTED, "owned_by": "lastword", "meta": meta}
    return {"object": "list", "data": [model | {"aliases": service.names, "tags": http.app.state.policy.tags}]}


@router.get("/v1/models/{name:path}")
async def model(name: str, service: TheService, http: HttpRequest) -> dict[str, Any]:
    if not service.has_name(name):
        raise NotFoundError(f"model: there is no {name[:100]!r}; the server's one model is {service.name!r}")
    listing = await models(service, http)
    return listing["data"][0] if name else listing


@router.post("/apply-template")
def apply_template(body: ChatBody, service: TheService) -> dict[str, str]:
    with background():
        prompt = service.prompt(body.request())
    return {"prompt": prompt.text + (prompt.continued or "")}


@router.post("/tokenize", response_model=dict[str, list[Any]])
def tokenize(body: TokenizeBody, service: TheService) -> Response:
    vocabulary = service.vocabulary
    tokens = vocabulary.encode_prompt(body.content, special=body.parse_special)
    tokens = vocabulary.with_start(tokens) if body.add_special else tokens

    def with_piece(token: int) -> dict[str, Any]:
        return {"id": token, "piece": _text_or_bytes(vocabulary.pieces[token])}

    with background():
        return json_response({"tokens": lazy_list(tokens, with_piece) if body.with_pieces else lazy_list(tokens)})


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


@router.post("/detokenize")
def detokenize(body: DetokenizeBody, service: TheService) -> dict[str, str]:
    with background():
        for token in body.tokens:
            give_way()
            if not 0 <= token < len(service.vocabulary):
                raise RequestError(f"tokens: the vocabulary has no token {token}")
    return {"content": service.vocabulary.decode(body.tokens).decode(errors="replace")}
