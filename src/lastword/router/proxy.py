"""Pass a request to its model's process, and the reply back."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from lastword.core.errors import DisconnectedError, LastwordError, RequestError
from lastword.router.child import ChildError
from lastword.router.pool import Instance, Model, Pool
from lastword.server.http import admission
from lastword.server.http.access import CLIENT_HEADER, OWNER_HEADER
from lastword.server.http.errors import error_in_stream

_ENDS_OF_EVENTS = {"text/event-stream": b"\n\n", "application/x-ndjson": b"\n"}
_PER_CONNECTION = (b"connection", b"keep-alive", b"transfer-encoding", b"date", b"server")
_SECONDS_TO_END = 2


def chosen(request: Request, name: object) -> Model:
    """The name may also be in the query, as it must for a GET."""
    pool: Pool = request.app.state.pool
    model = pool.find(name or request.query_params.get("model"))
    admission.current.get().model = model.entry.name
    return model


def check_autoload(request: Request, model: Model) -> None:
    pool: Pool = request.app.state.pool
    asked = request.query_params.get("autoload")
    autoloads = asked.lower() in ("true", "1") if asked else pool.autoloads
    if not (autoloads or model.restarts or pool.status(model) != "unloaded"):
        raise RequestError(f"model: {model.entry.name!r} is not loaded; POST /models/load, or add ?autoload=true")


@asynccontextmanager
async def while_wanted(receive: Receive) -> AsyncIterator[None]:
    """Interrupts its block with an error when the client leaves, or the time for shutting down is up."""
    exchange, causes = admission.current.get(), list[LastwordError]()

    def interrupt(cause: LastwordError) -> None:
        causes.append(cause)
        deadline.reschedule(0)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        exchange.stop(DisconnectedError("the client has disconnected"))

    exchange.traffic.check_open()
    try:
        async with asyncio.timeout(None) as deadline:
            exchange.stops.append(interrupt)
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
                exchange.stops.clear()
    except TimeoutError as error:
        raise (causes[0] if causes else error) from None


@asynccontextmanager
async def loaded(request: Request, model: Model, idle_seconds: float | None = None) -> AsyncIterator[Instance]:
    """A request has a place in the router's queue until it has its model."""
    exchange = admission.current.get()
    exchange.traffic.reserve(exchange, 1)
    async with while_wanted(request.receive), request.app.state.pool.use(model) as instance:
        exchange.traffic.release(exchange)
        if idle_seconds is not None:
            instance.idle_seconds = idle_seconds
        yield instance


class Relay(Response):
    def __init__(self, request: Request, model: Model, idle_seconds: float | None = None) -> None:
        super().__init__()
        check_autoload(request, model)
        self._request, self._model, self._idle_seconds = request, model, idle_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = admission.current.get()
        try:
            async with loaded(self._request, self._model, self._idle_seconds) as instance:
                last = await self._relay(instance, scope, send)
        except LastwordError as error:
            if not exchange.status:
                raise
            exchange.error, last = error.kind, error_in_stream(error, scope["path"])
        await send({"type": "http.response.body", "body": last})

    async def _relay(self, instance: Instance, scope: Scope, send: Send) -> bytes:
        """Sends all but the body's last part. No header of the client's is passed on, so none can be forged."""
        exchange, child = admission.current.get(), instance.child
        client = scope["client"][0] if scope.get("client") else "-"
        exchange.is_logged = False
        try:
            async with child.session.request(
                scope["method"],
                child.url + scope["path"],
                params=self._request.query_params.multi_items(),
                headers=child.headers | {OWNER_HEADER: exchange.owner.hex(), CLIENT_HEADER: client},
                data=io.BytesIO(exchange.body) if exchange.body else None,  # Bytes would be written in one go.
            ) as reply:
                ending = _ENDS_OF_EVENTS.get(reply.content_type)
                # Whole, so that a child that dies in the middle can still be answered for with a status.
                pending = bytearray(b"" if ending else await reply.read())
                if reply.status >= 500:
                    await self._request.app.state.pool.check(instance)
                lowered = ((name.lower(), value) for name, value in reply.raw_headers)
                headers = [header for header in lowered if header[0] not in _PER_CONNECTION]
                await send({"type": "http.response.start", "status": reply.status, "headers": headers})
                while ending and (part := await reply.content.readany()):
                    # Only whole events, or an error after half of one could not be read.
                    start = max(len(pending) - 1, 0)
                    pending += part
                    if (found := pending.rfind(ending, start)) >= 0:
                        end = found + len(ending)
                        await send({"type": "http.response.body", "body": bytes(pending[:end]), "more_body": True})
                        del pending[:end]
                return bytes(pending)
        except aiohttp.ClientError:
            exchange.is_logged = True
            with suppress(TimeoutError):  # So that the client's next request finds the pool up to date.
                await asyncio.wait_for(instance.has_left.wait(), _SECONDS_TO_END)
            cause = child.cause if instance.has_left.is_set() else "its process closed the connection"
            raise ChildError(f"{child.entry.name} stopped before it had answered: {cause}") from None
