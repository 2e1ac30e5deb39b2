"""llama-server's routes for a router: those that it answers, and those that it passes on."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from lastword import __version__
from lastword.core.errors import NotSupportedError, RequestError
from lastword.router.child import Footprint
from lastword.router.fields import top_fields
from lastword.router.pool import Model, Pool
from lastword.router.proxy import Relay, check_autoload, chosen, loaded, while_wanted
from lastword.server.http import admission

_WITH_AND_WITHOUT_V1 = (
    *("/chat/completions", "/chat/completions/input_tokens", "/completions", "/responses", "/responses/input_tokens"),
    *("/embeddings", "/rerank", "/reranking"),
)
_POSTED = (
    *(prefix + path for path in _WITH_AND_WITHOUT_V1 for prefix in ("/v1", "")),
    *("/v1/messages", "/v1/messages/count_tokens", "/completion", "/embedding"),
    *("/apply-template", "/tokenize", "/detokenize", "/lora-adapters"),
)
"""Listed, so that a wrong path loads no model."""
_STARTED = int(time.time())

public_router = APIRouter()
router = APIRouter()


async def _pool(request: Request) -> Pool:
    pool: Pool = request.app.state.pool
    return pool


ThePool = Annotated[Pool, Depends(_pool)]


async def sent_fields() -> dict[str, Any]:
    return await top_fields(admission.current.get().body or b"")


@router.get("/slots")
@router.get("/lora-adapters")
async def relay(request: Request) -> Response:
    return Relay(request, chosen(request, (await sent_fields()).get("model")))


for _path in _POSTED:
    router.post(_path)(relay)


@public_router.get("/health")
@public_router.get("/v1/health", include_in_schema=False)
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/props")
async def props(request: Request, pool: ThePool, model: str = "") -> dict[str, Any]:
    if not model and not pool.catalogue.takes_any_name:
        return {
            "role": "router",
            "max_instances": pool.most_models,
            "models_autoload": pool.autoloads,
            "model_alias": "lastword",
            "model_path": "none",
            "default_generation_settings": {"params": {}, "n_ctx": 0},
            "build_info": f"lastword-{__version__}",
        }
    found = chosen(request, model)
    if not found.props or (pool.status(found) == "unloaded" and not pool.catalogue.takes_any_name):
        check_autoload(request, found)
        async with loaded(request, found):
            pass
    return found.props | {"is_sleeping": pool.status(found) != "loaded"}


@router.get("/v1/models")
@router.get("/models")
async def models(request: Request, pool: ThePool, reload: str = "") -> dict[str, Any]:
    if reload:
        pool.replace(await asyncio.to_thread(request.app.state.read_catalogue))
    return {"object": "list", "data": [_described(pool, model) for model in pool.models.values()]}


@router.get("/v1/models/{name:path}")
async def one_model(name: str, request: Request, pool: ThePool) -> dict[str, Any]:
    return _described(pool, pool.find(name)) if name else await models(request, pool)


def sees(model: Model) -> bool:
    return bool(model.props["modalities"]["vision"]) if model.props else model.entry.sees


def _described(pool: Pool, model: Model) -> dict[str, Any]:
    entry = model.entry
    status = {"value": pool.status(model), "args": ["lastword", "serve", *entry.arguments]}
    shown = {"id": entry.name, "object": "model", "created": _STARTED, "owned_by": "lastword"} | model.listed
    shown |= {
        "aliases": entry.aliases,
        "tags": entry.tags,
        "status": status | ({} if model.failure is None else {"failed": True, "exit_code": model.failure}),
        "architecture": {"input_modalities": ["text", *["image"] * sees(model)], "output_modalities": ["text"]},
        "source": entry.source,
        "can_remove": False,
    }
    if pool.memory:
        effective = _devices(model.instance.child.footprint if model.instance else None)
        shown["memory"] = {"status": model.measurement, "min": _devices(model.needs), "effective": effective}
    return shown


def _devices(footprint: Footprint | None) -> dict[str, Any] | None:
    if footprint is None:
        return None
    sizes = {name: dict(zip(("used", "free", "total"), each, strict=True)) for name, each in footprint.items()}
    return {"devices": [{"kind": "device", "name": name, **each} for name, each in sizes.items()]}


@router.post("/models/load")
async def load(request: Request, pool: ThePool) -> dict[str, bool]:
    """Returns at once. /models tells when the model is loaded, and a request for it waits until then."""
    model = chosen(request, (await sent_fields()).get("model"))
    if pool.status(model) in ("loading", "loaded"):
        raise RequestError("model is already running")
    pool.load(model)
    return {"success": True}


@router.post("/models/unload")
async def unload(request: Request, pool: ThePool) -> dict[str, bool]:
    model = chosen(request, (await sent_fields()).get("model"))
    if pool.status(model) == "unloaded":
        raise RequestError("model is not running")
    async with while_wanted(request.receive):
        await pool.unload(model)
    return {"success": True}


@router.api_route("/models", methods=["POST", "DELETE"], include_in_schema=False)
async def manage() -> None:
    raise NotSupportedError(
        "a request cannot download or delete a model; put its file into --models-dir, or name it with `hf-repo` in "
        "--models-preset, or remove it from there or with `hf cache rm`, and then GET /models?reload=1"
    )
