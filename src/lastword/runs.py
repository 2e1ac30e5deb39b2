"""Carry a request's events from the engine's thread to a caller: a thread that blocks, or a task on an event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from weakref import WeakKeyDictionary

from lastword.core.errors import LastwordError
from lastword.core.events import Event, Failed, Finished, Token
from lastword.decoding.decoder import Decoder
from lastword.service import Service

Batch = list[tuple[int, Event]]
"""Events, each with the index of its choice."""
_BATCH_SIZE = 64
"""A slow reader lets events pile up. Handling them all in one turn of an event loop would stall its other tasks."""


class _Run:
    """A request that the engine has been given. The caller must `cancel` it when it stops reading."""

    def __init__(self, service: Service, decoders: list[Decoder], wake: Callable[[], None]) -> None:
        pending = deque[tuple[int, Event]]()

        # It must not refer to `self`: in a reference cycle, the decoders would outlive the request.
        def deliver(choice: int, events: list[Event]) -> None:
            pending.extend([(choice, event) for event in events])
            wake()

        self._pending, self._deliver, self._unfinished = pending, deliver, len(decoders)
        with service.lifetime:
            self.cancel = service.start(decoders, deliver)

    @property
    def has_events(self) -> bool:
        return bool(self._pending)

    def fail(self, error: LastwordError) -> None:
        """Stop the engine's work, and end the events with this error."""
        self.cancel()
        self._deliver(0, [Failed(error)])

    def _take(self) -> Batch:
        """The oldest events. The run ends with its last choice's `Finished`, or with any `Failed`."""
        count = len(self._pending)
        if count > _BATCH_SIZE:  # A token stays in one batch with the text that it caused.
            count = _BATCH_SIZE - 1 if isinstance(self._pending[_BATCH_SIZE - 1][1], Token) else _BATCH_SIZE
        batch: Batch = []
        while self._unfinished and len(batch) < count:
            choice, event = self._pending.popleft()
            batch.append((choice, event))
            if isinstance(event, Finished):
                self._unfinished -= 1
            elif isinstance(event, Failed):
                self._unfinished = 0
        return batch


class BlockingRun(_Run):
    def __init__(self, service: Service, decoders: list[Decoder]) -> None:
        self._lifetime = service.lifetime
        self._wakeups = SimpleQueue[None]()  # Unlike an `Event`, it is safe if a signal handler closes the model.
        super().__init__(service, decoders, partial(self._wakeups.put, None))

    def events(self) -> Generator[Event, None, None]:
        """For a request with one choice. A failure is raised, and a reader that leaves frees the slot."""
        try:
            while self._unfinished:
                self._lifetime.check_process()
                while not self.has_events:
                    self._wakeups.get()
                yield from _until_failure(self._take())
        finally:
            self.cancel()


class AsyncRun(_Run):
    def __init__(self, service: Service, decoders: list[Decoder]) -> None:
        loop, self._ready = asyncio.get_running_loop(), asyncio.Event()
        super().__init__(service, decoders, partial(_WAKERS.setdefault(loop, _Waker()).wake, loop, self._ready))

    async def batches(self) -> AsyncGenerator[Batch, None]:
        """Each batch holds what has arrived since the previous one. The last may end with a `Failed`."""
        while self._unfinished:
            if self.has_events:
                await asyncio.sleep(0)
            while not self.has_events:
                await self._ready.wait()
                self._ready.clear()
            yield self._take()

    async def events(self) -> AsyncGenerator[Event, None]:
        """As `BlockingRun.events`. Cancelling the reader's task frees the slot too."""
        try:
            async for batch in self.batches():
                for event in _until_failure(batch):
                    yield event
        finally:
            self.cancel()


def _until_failure(batch: Batch) -> Generator[Event, None, None]:
    for _, event in batch:
        if isinstance(event, Failed):
            raise event.error
        yield event


class _Waker:
    """Wakes the readers on one event loop. A pass has events for every stream, and costs the loop one wake-up."""

    def __init__(self) -> None:
        self._readers = deque[asyncio.Event]()
        self._is_scheduled = False

    def wake(self, loop: asyncio.AbstractEventLoop, ready: asyncio.Event) -> None:
        """Any thread may call this."""
        if loop.is_closed():
            return
        self._readers.append(ready)
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # The loop has closed since the check above.
                loop.call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        self._is_scheduled = False
        while self._readers:
            self._readers.popleft().set()


_WAKERS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker] = WeakKeyDictionary()
