"""`/api/tags`, `/api/ps`, `/api/show` and `/api/version`, for the server's one model."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lastword.core.errors import SetupError
from lastword.models.listing import shards_of
from lastword.server.dialects.ollama.replies import Json, noted, notes_on_name, ollama_router
from lastword.server.http.routing import TheService
from lastword.service import Service
from lastword.wire.ollama_models import VERSION, ps_entry, tags_entry

router = ollama_router()
_STARTED = time.time()
_SAMPLERS = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty")


class OllamaShowBody(BaseModel):
    model: Any = ""
    name: Any = ""


@router.get("/api/version")
async def ollama_version() -> dict[str, str]:
    return VERSION


@router.get("/api/tags")
def ollama_tags(service: TheService) -> Json:
    """Each alias is listed, since clients look for the name that they were given."""
    listed = _listed(service) | {"capabilities": _capabilities(service)}
    return {"models": [listed | {"name": name, "model": name} for name in service.names]}


@router.get("/api/ps")
def ollama_ps(service: TheService) -> Json:
    return {"models": [ps_entry(_listed(service), context_length=service.engine.context_size)]}


@router.post("/api/show")
def ollama_show(body: OllamaShowBody, service: TheService) -> Json:
    """Clients size their prompts by `context_length`, so it is the server's, and not the trained one."""
    facts, listed = service.engine.facts, _listed(service)
    details, context_size = listed["details"], service.engine.context_size
    family = details["family"] or "unknown"
    info = {"general.architecture": family, f"{family}.context_length": context_size}
    if width := facts.embedder.encoder.width if facts.embedder else details.get("embedding_length"):
        info[f"{family}.embedding_length"] = width
    parameters = {"num_ctx": context_size} | {name: getattr(service.defaults, name) for name in _SAMPLERS}
    return {
        "modified_at": listed["modified_at"],
        "details": details,
        "model_info": info,
        "capabilities": _capabilities(service),
        "template": service.prompter.template.source if facts.generates else "",
        "parameters": "\n".join(f"{name:30} {value}" for name, value in parameters.items()),
        "modelfile": "",
        **noted(notes_on_name(body.model or body.name, service)),
    }


def _capabilities(service: Service) -> list[str]:
    facts = service.engine.facts
    format = service.prompter.format if facts.generates else None
    has = {
        "completion": format,
        "tools": format and format.calls,
        "thinking": format and format.reasoning,
        "vision": facts.vision,
        "embedding": facts.embedder and facts.embedder.encoder.pooling not in ("none", "rank"),
    }
    return [name for name, part in has.items() if part]


def _listed(service: Service) -> Json:
    """A remote engine's model has no files here, and a local one's may have gone since the start."""
    size, modified, details = 0, _STARTED, {}
    if where := service.engine.facts.path:
        path = Path(where)
        with suppress(OSError, ValueError, SetupError):
            files = path.glob("*.safetensors") if path.is_dir() else map(path.with_name, shards_of(path.name))
            size, modified = sum(file.stat().st_size for file in files), path.stat().st_mtime
            details = _of_folder(path) if path.is_dir() else _of_gguf(path)
    families = [details["family"]] if details.get("family") else []
    details |= {"families": families, "context_length": service.engine.context_size}
    return tags_entry(service.name, where, size, modified, details)


def _of_gguf(path: Path) -> Json:
    from gguf import LlamaFileType  # Only a server with a GGUF file needs these libraries.

    from lastword.engines.llama import contents

    keys = ("general.architecture", "general.size_label", "general.file_type", "{}.embedding_length")
    family, size, kind, width = contents.values(path, keys)
    level = next((each.name.partition("_")[2] for each in LlamaFileType if each == kind), "")
    found = {"family": family, "parameter_size": size, "quantization_level": level, "embedding_length": width}
    return {"format": "gguf"} | {key: value for key, value in found.items() if value}


def _of_folder(path: Path) -> Json:
    return {"family": str(json.loads((path / "config.json").read_bytes()).get("model_type", ""))}
