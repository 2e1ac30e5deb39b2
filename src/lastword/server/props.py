"""What a client can ask before it generates: the server's settings, slots and adapters, and the size of a prompt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import Request as HttpRequest

from lastword import __version__
from lastword.base.priority import background
from lastword.core.errors import NotSupportedError, UnavailableError
from lastword.core.images import MEDIA_MARKER
from lastword.core.request import Options, Request
from lastword.scheduler.jobs import Job
from lastword.server.http import admission
from lastword.server.http.routing import TheService, new_router
from lastword.service import Service
from lastword.wire.chat import ChatBody
from lastword.wire.fields import AdapterScale
from lastword.wire.many import Many

router = new_router()


@background()
def count_tokens(service: Service, read_request: Callable[[], Request]) -> int:
    prompt = service.prompt(read_request())
    return len(prompt.tokens) + len(service.vocabulary.encode(prompt.continued or ""))


@router.post("/v1/chat/completions/input_tokens")
@router.post("/chat/completions/input_tokens", include_in_schema=False)
def chat_input_tokens(body: ChatBody, service: TheService) -> dict[str, Any]:
    return {"object": "response.input_tokens", "input_tokens": count_tokens(service, body.request)}


@router.get("/props")
async def props(service: TheService) -> dict[str, Any]:
    vocabulary, facts = service.vocabulary, service.engine.facts
    shown = {
        "default_generation_settings": {"n_ctx": service.engine.context_size, "params": _params(service.defaults)},
        "total_slots": service.engine.load().slots,
        "model_alias": service.name,
        "model_path": facts.path or facts.name,
        "modalities": {"vision": facts.vision is not None, "audio": False},
        "confidence": service.engine.gives_logits,
        "media_marker": MEDIA_MARKER,
        "bos_token": vocabulary.text(vocabulary.bos),
        "eos_token": vocabulary.text(vocabulary.eos),
        "build_info": f"lastword-{__version__}",
    }
    if not facts.generates:
        return shown
    return shown | {
        "chat_template": service.prompter.template.source,
        "turn_format": service.prompter.format.model_dump(),
    }


def _params(options: Options) -> dict[str, Any]:
    return options.model_dump() | {"n_predict": options.max_tokens}


@router.get("/slots")
async def slots(service: TheService, http: HttpRequest, fail_on_no_slot: str | None = None) -> list[dict[str, Any]]:
    if not http.app.state.policy.shows_slots:
        raise NotSupportedError("this server was started with --no-slots; /metrics counts the slots in use")
    load = service.engine.load()
    if fail_on_no_slot is not None and load.slots and load.running >= load.slots:
        raise UnavailableError("no slot is free")
    return [_slot(number, load.jobs.get(number), service) for number in range(load.slots or 0)]


def _slot(number: int, job: Job | None, service: Service) -> dict[str, Any]:
    """Of another key's request, it shows only that the slot is busy."""
    slot = {"id": number, "n_ctx": service.engine.context_size, "is_processing": job is not None}
    if not job or job.task.request.owner != admission.current.get().owner:
        return slot
    decoder, transcript, params = job.decoder, job.decoder.transcript, _params(job.task.options)
    return slot | {
        "n_prompt_tokens": job.task.prompt_size,
        "n_prompt_tokens_cache": decoder.meter.cached_tokens,
        "params": {name: value for name, value in params.items() if isinstance(value, int | float)},
        "next_token": [
            {"has_next_token": not decoder.done, "n_remain": transcript.tokens_left, "n_decoded": transcript.generated}
        ],
    }


@router.get("/lora-adapters")
async def adapters(service: TheService) -> list[dict[str, Any]]:
    scaled = enumerate(zip(service.engine.facts.adapters, service.adapter_scales, strict=True))
    return [{"id": number, "path": str(adapter.path), "scale": scale} for number, (adapter, scale) in scaled]


@router.post("/lora-adapters")
async def scale_adapters(body: Many[AdapterScale], service: TheService) -> dict[str, bool]:
    """For the requests that come later."""
    service.adapter_scales = service.scales({adapter.id: adapter.scale for adapter in body})
    return {"success": True}
