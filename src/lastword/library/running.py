"""Prepare and run the requests of the Python API and of `lastword run`: one at a time, or many in order."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from dataclasses import replace
from typing import TypeVar

from lastword.core.caller import calling
from lastword.core.errors import LastwordError, UnavailableError
from lastword.core.events import Reply, join
from lastword.core.request import Request
from lastword.decoding.decoder import Decoder
from lastword.grammar.limits import room_to_recurse
from lastword.runs import AsyncRun, BlockingRun
from lastword.service import Service

READ_AHEAD = 64
"""Requests begun beyond those that fill the slots, so that one long answer does not leave the other slots idle."""
Item = TypeVar("Item")


def prepare(service: Service, request: Request) -> list[Decoder]:
    with service.lifetime, room_to_recurse:
        if failure := service.engine.failure:
            raise UnavailableError(failure)
        return service.prepare(request)


def check_shared(service: Service, shared: Request) -> None:
    """Raise once what every request of a batch would otherwise fail with."""
    with service.lifetime, room_to_recurse:
        service.check_shared(shared)


def _most_begun(service: Service) -> int:
    return (service.engine.load().slots or 0) + READ_AHEAD


def in_order(
    service: Service, items: Iterable[Item], request_for: Callable[[Item], Request]
) -> Generator[tuple[Item, Reply | LastwordError], None, None]:
    """Each item with its reply or its own failure. Items are read as there is room, so there may be any number."""
    most = _most_begun(service)
    begun: deque[tuple[Item, BlockingRun | LastwordError]] = deque()

    def oldest_is_done() -> bool:
        return isinstance(run := begun[0][1], LastwordError) or run.has_events

    def take_oldest() -> tuple[Item, Reply | LastwordError]:
        item, run = begun.popleft()
        try:
            return item, run if isinstance(run, LastwordError) else join(list(run.events()))
        except LastwordError as error:
            return item, error

    try:
        for item in items:
            try:
                begun.append((item, BlockingRun(service, prepare(service, replace(request_for(item), stream=False)))))
            except LastwordError as error:
                begun.append((item, error))
            while begun and (len(begun) >= most or oldest_is_done()):
                yield take_oldest()
        while begun:
            yield take_oldest()
    finally:
        for _, run in begun:
            if isinstance(run, BlockingRun):
                run.cancel()


async def start_async(service: Service, read_request: Callable[[], Request]) -> AsyncRun:
    """Reading and preparing a request can take a second, so another thread does both."""
    with calling() as caller:
        try:
            return AsyncRun(service, await asyncio.to_thread(lambda: prepare(service, read_request())))
        except asyncio.CancelledError:
            caller.leave()
            raise


async def reply_async(service: Service, read_request: Callable[[], Request]) -> Reply:
    run = await start_async(service, read_request)
    return join([event async for event in run.events()])


async def in_order_async(
    service: Service, readers: Iterable[Callable[[], Request]]
) -> AsyncGenerator[Reply | LastwordError, None]:
    """Each request's reply, or its own failure."""

    async def outcome(read_request: Callable[[], Request]) -> Reply | LastwordError:
        try:
            return await reply_async(service, read_request)
        except LastwordError as error:
            return error

    most = _most_begun(service)
    begun: deque[asyncio.Task[Reply | LastwordError]] = deque()
    try:
        for read_request in readers:
            begun.append(asyncio.create_task(outcome(read_request)))
            if len(begun) >= most:
                yield await begun.popleft()
        while begun:
            yield await begun.popleft()
    finally:
        for task in begun:
            task.cancel()
