"""Carry a request's events from the engine's thread to an HTTP response."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import Request as HttpRequest
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from lastword.core.errors import DisconnectedError, LastwordError
from lastword.core.events import Event, Failed, Finished, Reply, Token, join
from lastword.core.request import Request
from lastword.decoding.decoder import Decoder
from lastword.server.dialects.continuation import Continuation
from lastword.server.http import admission, offload
from lastword.service import Service

HEARTBEAT_SECONDS = 5.0
"""Clients hang up on a silent stream, and a queue or a long prompt can take minutes."""
KEEP_ALIVE = b": keep-alive\n\n"
_LINE_ENDS = {char.encode(): f"\\u{ord(char):04x}".encode() for char in "\x85\u2028\u2029"}
"""JSON may hold these raw, but some clients split a stream at them."""
_PORTION = 64
"""The most events in a batch."""
_FEW_EVENTS = 5000
"""So many are joined in a millisecond or two."""

_PREPARERS = ThreadPoolExecutor(8, "lastword-prepare")
"""Enough that a few hard schemas hold up no easy one, and few enough to leave the interpreter to the streams."""
_IMAGE_READERS = ThreadPoolExecutor(8, "lastword-images")
"""Requests with images may wait for a download or a decoder, so they hold up only each other."""


class _Post:
    """Carries events to the inboxes of one event loop. A pass has some for every stream, and wakes the loop once."""

    def __init__(self) -> None:
        self._queue: deque[tuple[_Inbox, int, list[Event]]] = deque()
        self._is_due = False

    def send(self, loop: asyncio.AbstractEventLoop, inbox: _Inbox, choice: int, events: list[Event]) -> None:
        self._queue.append((inbox, choice, events))
        if not self._is_due:
            self._is_due = True
            loop.call_soon_threadsafe(self._hand_out)

    def _hand_out(self) -> None:
        self._is_due = False
        while self._queue:
            inbox, choice, events = self._queue.popleft()
            inbox.put(choice, events)


_POSTS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Post] = WeakKeyDictionary()


class _Inbox:
    """Apart from its `Generation`, so that the jobs form no cycle with it and are freed as soon as the request ends."""

    def __init__(self) -> None:
        self._events: list[tuple[int, Event]] = []
        self._ready = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._post = _POSTS.setdefault(self._loop, _Post())

    def deliver(self, choice: int, events: list[Event]) -> None:
        """From any thread."""
        if not self._loop.is_closed():
            self._post.send(self._loop, self, choice, events)

    def put(self, choice: int, events: list[Event]) -> None:
        self._events += ((choice, event) for event in events)
        self._ready.set()

    async def take(self) -> list[tuple[int, Event]]:
        await self._ready.wait()
        self._ready.clear()
        batch, self._events = self._events, []
        return batch


class Generation:
    def __init__(self, service: Service, decoders: list[Decoder], echo: bool) -> None:
        self.choices = len(decoders)
        self.prompt_tokens = decoders[0].task.prompt_size
        self._inbox = _Inbox()
        self._backlog: deque[tuple[int, Event]] = deque()
        given = "" if echo else service.vocabulary.decode(decoders[0].task.continued).decode()
        self._continuations = [Continuation(given) for _ in decoders] if given else []
        self._visit = visit = admission.current.get()
        visit.traffic.check_open()
        self.cancel = service.start(decoders, self._inbox.deliver)
        visit.traffic.release(visit)
        visit.stops.append(self._fail)
        visit.choices += self.choices

    @staticmethod
    async def start(service: Service, request: Request, echo: bool = True) -> Generation:
        """Without `echo`, a reply leaves out the start of the answer that the client gave."""
        visit = admission.current.get()
        if visit.places:  # A request with several prompts is admitted once.
            visit.traffic.reserve(visit, request.choices)
        request = replace(request, owner=visit.owner)
        workers = _IMAGE_READERS if service.engine.facts.vision and request.images else _PREPARERS
        return Generation(service, await asyncio.wrap_future(workers.submit(service.prepare, request)), echo)

    def _fail(self, error: LastwordError) -> None:
        self.cancel()
        self._inbox.put(0, [Failed(error)])

    async def batches(self) -> AsyncIterator[list[tuple[int, Event]]]:
        """What has arrived since the last batch, with each event's choice, until all have ended or one fails."""
        unfinished = self.choices
        while unfinished:
            batch = await self._portion()
            for index, (choice, event) in enumerate(batch):
                if isinstance(event, Finished):
                    self._visit.finished.append((choice, event))
                    unfinished -= 1
                elif isinstance(event, Failed):
                    self._visit.error = event.error.kind
                    unfinished = 0
                if not unfinished:
                    del batch[index + 1 :]
            if self._continuations:
                batch = [(i, self._continuations[i].trim(event)) for i, event in batch]
            yield batch

    async def _portion(self) -> list[tuple[int, Event]]:
        """A slow reader lets events pile up. Writing them all in one turn of the event loop would stop the others."""
        if self._backlog:
            await asyncio.sleep(0)
        elif len(batch := await self._inbox.take()) <= _PORTION:
            return batch
        else:
            self._backlog += batch
        portion = [self._backlog.popleft() for _ in range(min(_PORTION, len(self._backlog)))]
        # A token stays with the text that it caused.
        if self._backlog and isinstance(portion[-1][1], Token):
            self._backlog.appendleft(portion.pop())
        return portion

    async def replies(self, http: HttpRequest) -> list[Reply]:
        """Each choice's whole reply. A client that leaves frees its slot."""
        events: list[list[Event]] = [[] for _ in range(self.choices)]
        gone = DisconnectedError("the client has disconnected")
        watcher = asyncio.create_task(when_gone(http, lambda: self._fail(gone)))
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
    """Server-sent events. However the response ends, the generation ends with it."""

    def __init__(
        self, messages: AsyncIterator[bytes], cancel: Callable[[], None], heartbeat: Callable[[], bytes] | None = None
    ) -> None:
        """A silent stream gets the dialect's `heartbeat`, or else a comment line."""
        super().__init__(messages, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})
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


def sse(data: Any, event: str | None = None) -> bytes:
    """Bytes are taken to be JSON already. A lazy list is written at once."""
    encoded = data if isinstance(data, bytes) else to_json(data, fallback=list)
    if not encoded.isascii():
        for raw, escaped in _LINE_ENDS.items():
            encoded = encoded.replace(raw, escaped)
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + encoded + b"\n\n"
