"""Errors in llama-server's shape, or on Anthropic's and Ollama's routes in theirs."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from lastword.core.errors import ContextError, LastwordError, MethodError, RequestError, explain
from lastword.server.http import admission
from lastword.server.http.encoding import json_line, sse
from lastword.server.http.foreign_routes import missing_route

_OLLAMA = "/api/"
_OVERFLOW_CODE = "context_length_exceeded"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_ANTHROPIC_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class LostResponseError(RequestError):
    """In OpenAI's words. Clients that see its code send the whole conversation again."""

    def __init__(self, id: str) -> None:
        super().__init__(f"Previous response with id {id[:100]!r} not found.")


class Problem(BaseModel):
    code: int | str | None = None
    message: str
    type: str


class ErrorBody(BaseModel):
    """What every route answers when it fails."""

    error: Problem


def error_body(error: LastwordError, path: str = "") -> dict[str, Any]:
    if path.startswith("/v1/messages"):
        return anthropic_error(error)
    if path.startswith(_OLLAMA):
        return {"error": _overflow(error) if isinstance(error, ContextError) else str(error)}
    body = {"code": error.status, "message": str(error), "type": error.kind}
    if isinstance(error, ContextError):
        body |= {"message": _overflow(error), "n_prompt_tokens": error.prompt_tokens, "n_ctx": error.context_size}
        if path.removeprefix("/v1").startswith("/responses"):
            body |= {"code": _OVERFLOW_CODE, "param": "input"}
    if isinstance(error, LostResponseError):
        body |= {"code": "previous_response_not_found", "param": "previous_response_id"}
    return {"error": body}


def error_in_stream(error: LastwordError, path: str) -> bytes:
    """What ends a stream that has begun: a line of JSON on Ollama's routes, and an event on the others."""
    body = error_body(error, path)
    if path.removeprefix("/v1").startswith("/responses"):
        body |= {"type": "error", "code": error.kind, "message": str(error), "param": None}
    return json_line(body) if path.startswith(_OLLAMA) else sse(body, "error")


def anthropic_error(error: LastwordError) -> dict[str, Any]:
    message = str(error)
    if isinstance(error, ContextError):  # Claude Code looks for these words, and then shortens its history.
        message = f"prompt is too long: {error.prompt_tokens} tokens > {error.context_size - 1} maximum"
    kind = _ANTHROPIC_KINDS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _overflow(error: ContextError) -> str:
    """Agents shorten their history when a message has llama-server's words, OpenAI's words or OpenAI's code."""
    subject = "by an estimate, the request" if error.estimated else "the request"
    return (
        f"messages: {subject} ({error.prompt_tokens} tokens) exceeds the available context size "
        f"({error.context_size} tokens). This model's maximum context length is {error.context_size} tokens "
        f"({_OVERFLOW_CODE})"
    )


def error_response(error: LastwordError, path: str) -> JSONResponse:
    admission.current.get().error = error.kind
    return JSONResponse(error_body(error, path), error.status, _HEADERS.get(error.status))


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(LastwordError)
    async def ours(request: Request, error: LastwordError) -> JSONResponse:
        return error_response(error, request.scope["path"])

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = [problem | {"loc": problem["loc"][1:] or ("body",)} for problem in error.errors()]
        return await ours(request, RequestError(explain(problems)))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> JSONResponse:
        if error.status_code == 404:
            return await ours(request, missing_route(request.scope["path"]))
        kind = MethodError if error.status_code == 405 else RequestError
        response = await ours(request, kind(error.detail))
        response.headers.update(error.headers or {})
        return response
