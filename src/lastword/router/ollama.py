"""Ollama's routes: the lists of models, loading and unloading, and `keep_alive`."""

from __future__ import annotations

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from lastword.router.memory import used
from lastword.router.pool import Instance, Model
from lastword.router.proxy import Relay, chosen, loaded, while_wanted
from lastword.router.routes import ThePool, sent_fields
from lastword.server.http.encoding import json_response
from lastword.wire import ollama_models

router = APIRouter(prefix="/api")


@router.get("/version")
async def version() -> dict[str, str]:
    return ollama_models.VERSION


@router.get("/tags")
async def tags(pool: ThePool) -> dict[str, Any]:
    return {"models": list(map(_tagged, pool.models.values()))}


@router.get("/ps")
async def running(pool: ThePool) -> dict[str, Any]:
    return {"models": [_running(each) for each in pool.instances if each.is_ready and not each.is_stopping]}


def _tagged(model: Model) -> dict[str, Any]:
    entry = model.entry
    return ollama_models.tags_entry(model.listed.get("id", entry.name), entry.path, entry.size, entry.modified)


def _running(instance: Instance) -> dict[str, Any]:
    left, footprint = instance.idle_seconds, instance.child.footprint or {}
    if instance.timer and not instance.timer.cancelled():
        left = instance.timer.when() - asyncio.get_running_loop().time()
    on_gpus = sum(used(footprint, device) for device in footprint)
    return ollama_models.ps_entry(_tagged(instance.model), left, instance.model.listed["meta"]["n_ctx"], on_gpus)


@router.post("/chat")
@router.post("/generate")
@router.post("/embed")
@router.post("/embeddings")
@router.post("/show")
async def relay(request: Request, pool: ThePool) -> Response:
    fields, path = await sent_fields(), request.scope["path"]
    name = fields.get("model") or fields.get("name")
    model, seconds = chosen(request, name), ollama_models.keep_alive_seconds(fields.get("keep_alive"))
    if not (wish := ollama_models.load_or_unload(path, fields)):
        return Relay(request, model, seconds)
    if wish == "load":
        async with loaded(request, model, seconds):
            pass
    else:
        async with while_wanted(request.receive):
            await pool.unload(model)
    return json_response(ollama_models.load_reply(path, name if isinstance(name, str) else model.entry.name, wish))
