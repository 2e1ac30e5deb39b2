"""Run a request on behalf of an HTTP client, and stream its reply."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace

from fastapi import Request as HttpRequest
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from lastword.core.errors import DisconnectedError
from lastword.core.events import Event, Failed, Finished, Reply, join
from lastword.core.request import Request
from lastword.decoding.decoder import Decoder
from lastword.runs import AsyncRun, Batch
from lastword.server.http import admission, offload
from lastword.server.http.continuation import Continuation
from lastword.service import Service

HEARTBEAT_SECONDS = 5.0
"""Clients hang up on a silent stream, and a queue or a long prompt can take minutes."""
KEEP_ALIVE = b": keep-alive\n\n"
_FEW_EVENTS = 5000
"""This many events are joined in a millisecond or two."""

_PREPARERS = ThreadPoolExecutor(8, "lastword-prepare")
"""Enough threads that a few hard schemas delay no easy one, and few enough to leave the GIL to the streams."""
_IMAGE_READERS = ThreadPoolExecutor(8, "lastword-images")
"""Requests with images may wait for a download or a decoder, so they hold up only each other."""


class Generation(AsyncRun):
    def __init__(self, service: Service, decoders: list[Decoder], echo: bool) -> None:
        self.choices = len(decoders)
        self.prompt_tokens = decoders[0].task.prompt_size
        given = "" if echo else service.vocabulary.decode(decoders[0].task.continued).decode()
        self._continuations = [Continuation(given) for _ in decoders] if given else []
        self._exchange = exchange = admission.current.get()
        exchange.traffic.check_open()
        super().__init__(service, decoders)
        exchange.traffic.release(exchange)
        exchange.stops.append(self.fail)
        exchange.choices += self.choices

    @staticmethod
    async def start(service: Service, request: Request, echo: bool = True) -> Generation:
        """Without `echo`, a reply leaves out the start of the answer that the client gave."""
        exchange = admission.current.get()
        if exchange.places:  # A request with several prompts is admitted once.
            exchange.traffic.reserve(exchange, request.choices)
        request = replace(request, owner=exchange.owner)
        workers = _IMAGE_READERS if service.engine.facts.vision and request.images else _PREPARERS
        decoders = await asyncio.wrap_future(workers.submit(copy_context().run, service.prepare, request))
        return Generation(service, decoders, echo)

    async def batches(self) -> AsyncGenerator[Batch, None]:
        """Also records each choice's end, for the log and the metrics."""
        async for batch in super().batches():
            for choice, event in batch:
                if isinstance(event, Finished):
                    self._exchange.finished.append((choice, event))
                elif isinstance(event, Failed):
                    self._exchange.error = event.error.kind
            yield [(i, self._continuations[i].trim(event)) for i, event in batch] if self._continuations else batch

    async def replies(self, http: HttpRequest) -> list[Reply]:
        """Each choice's whole reply. A client that leaves frees its slot."""
        events: list[list[Event]] = [[] for _ in range(self.choices)]
        gone = DisconnectedError("the client has disconnected")
        watcher = asyncio.create_task(when_gone(http, lambda: self.fail(gone)))
        try:
            async for batch in self.batches():
                for choice, event in batch:
                    if isinstance(event, Failed):
                        raise event.error
                    events[choice].append(event)
        finally:
            watcher.cancel()
            self.cancel()
        return await offload.run(sum(map(len, events)) > _FEW_EVENTS, lambda: list(map(join, events)))


async def when_gone(http: HttpRequest, act: Callable[[], None]) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    act()


class EventStream(StreamingResponse):
    """Server-sent events, or lines of JSON. However the response ends, the generation ends with it."""

    def __init__(
        self,
        messages: AsyncIterator[bytes],
        cancel: Callable[[], None],
        heartbeat: Callable[[], bytes] | None = None,
        media_type: str = "text/event-stream",
    ) -> None:
        """A silent stream gets the dialect's `heartbeat`, or else a comment line."""
        super().__init__(messages, media_type=media_type, headers={"Cache-Control": "no-cache"})
        self._cancel = cancel
        self._heartbeat = heartbeat or (lambda: KEEP_ALIVE)
        self._silent_since: float | None = None
        """None while something is being sent."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        admission.current.get().streams = True
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._cancel()

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        self._silent_since = time.monotonic()
        beating = asyncio.create_task(self._beat(send))
        try:
            async for text in self.body_iterator:
                if text:
                    self._silent_since = None
                    await send({"type": "http.response.body", "body": text, "more_body": True})
                    self._silent_since = time.monotonic()
        finally:
            beating.cancel()
        await send({"type": "http.response.body"})

    async def _beat(self, send: Send) -> None:
        while True:
            silence = 0.0 if self._silent_since is None else time.monotonic() - self._silent_since
            if silence >= HEARTBEAT_SECONDS:
                self._silent_since, silence = time.monotonic(), 0.0
                await send({"type": "http.response.body", "body": self._heartbeat(), "more_body": True})
            await asyncio.sleep(HEARTBEAT_SECONDS - silence)
