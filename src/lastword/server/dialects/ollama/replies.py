"""What the replies of Ollama's routes share."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from lastword.server.http.routing import new_router
from lastword.service import Service
from lastword.wire.ollama_models import model_name

Json = dict[str, Any]


class OllamaError(BaseModel):
    error: str


def ollama_router() -> APIRouter:
    router = new_router()
    router.responses = {status: {"model": OllamaError} for status in ("4XX", "5XX")}
    return router


def notes_on_name(asked: Any, service: Service) -> list[str]:
    """An alias may itself end in `:latest`."""
    return [] if asked in service.names else service.notes_on_model(model_name({"model": asked}))


def answering_name(asked: Any, service: Service) -> str:
    """Ollama repeats the client's spelling of the name, which here must not pass one model off as another."""
    return asked if asked and isinstance(asked, str) and not notes_on_name(asked, service) else service.name


def nanoseconds(seconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(1, round(seconds * 1e9))


def noted(notes: list[str]) -> Json:
    return {"lastword": {"notes": notes}} if notes else {}
