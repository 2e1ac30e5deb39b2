"""What all routes share: how a body is read, and how they reach the service."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from lastword.server.http import admission, offload
from lastword.wire.whole_text import read_json

if TYPE_CHECKING:
    from lastword.service import Service
else:  # The router uses this module, and loads nothing of decoding.
    Service = object

MAX_VALUES = 200_000
"""The most JSON values in one body, plus one for each token of the context. Parsing them holds the GIL."""


class _JsonRequest(Request):
    sent: Any = None
    """The body as plain JSON."""
    validated: Any = None
    """The body as its route's model, if it was large. FastAPI takes such an instance as it is."""

    async def json(self) -> Any:
        return self.sent if self.validated is None else self.validated


def sent_json(http: Request) -> Any:
    assert isinstance(http, _JsonRequest)
    return http.sent


def parsed(body: bytes, most: int) -> Any:
    if _has_more_values(body, most):
        raise HTTPException(400, f"the body has more than {most} JSON values")
    try:
        return read_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        cause = "nests more than 200 levels deep" if "recursion" in str(error) else f"is not JSON: {error}"
        raise HTTPException(400, f"the body {cause}") from None


def _has_more_values(body: bytes, most: int) -> bool:
    """Counts the punctuation outside strings, which is far cheaper than building the values."""
    if len(body) <= most:
        return False
    parts = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * most)  # A key and a value have four.
    return sum(map(b"".join(parts[::2]).count, (b",", b"[", b"{"))) > most


class _JsonRoute(APIRoute):
    """Every body is JSON, whatever it is labelled: `curl -d` calls it a form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def as_json(request: Request) -> Response:
            headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
            request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            request = _JsonRequest(request.scope, request.receive)
            if self.body_field and (body := await request.body()):
                await self._read(request, body)
            return await handle(request)

        return as_json

    async def _read(self, request: _JsonRequest, body: bytes) -> None:
        most = MAX_VALUES + request.app.state.service.engine.context_size
        is_large = admission.current.get().has_large_body = offload.is_large_json(body)
        request.sent = await offload.run(is_large, lambda: parsed(body, most))
        if is_large and isinstance(request.sent, dict):
            request.validated = await offload.run(is_large, lambda: self._validated(request.sent))

    def _validated(self, sent: dict[str, Any]) -> Any:
        assert self.body_field
        body, problems = self.body_field.validate(sent, loc=("body",))
        if problems:
            raise RequestValidationError(problems)
        return body


def new_router() -> APIRouter:
    return APIRouter(route_class=_JsonRoute)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
