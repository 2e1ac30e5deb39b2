"""The bridge from an engine's thread to callers, with a service that delivers what the test says."""

import asyncio
import gc
import threading
import weakref

import pytest

from lastword.core.errors import UnavailableError
from lastword.core.events import Candidate, Content, Failed, Finished, Meter, Token
from lastword.core.lifetime import Lifetime
from lastword.runs import AsyncRun, BlockingRun

END = Finished("stop", 1, 1, 0, 0, False, False, None, (), Meter())
TOKEN = Token(Candidate(0, b"a", 0.0), "sampled", "content", b"a")


class FakeService:
    def __init__(self):
        self.lifetime = Lifetime(lambda: None)
        self.delivers, self.cancelled = [], False

    def start(self, decoders, deliver):
        self.delivers.append(deliver)
        return lambda: setattr(self, "cancelled", True)


def test_a_blocking_reader_gets_the_events_before_a_failure():
    service = FakeService()
    events = BlockingRun(service, [None]).events()
    threading.Timer(0.01, service.delivers[0], [0, [Content("a"), Failed(UnavailableError("gone"))]]).start()
    assert next(events) == Content("a")
    with pytest.raises(UnavailableError, match="gone"):
        next(events)
    assert service.cancelled


def test_a_pass_wakes_the_loop_once_for_all_its_streams(monkeypatch):
    async def main():
        service, loop, wakeups = FakeService(), asyncio.get_running_loop(), []
        readers = [asyncio.ensure_future(anext(AsyncRun(service, [None]).batches())) for _ in range(8)]
        await asyncio.sleep(0)
        monkeypatch.setattr(loop, "call_soon_threadsafe", lambda wake: wakeups.append(loop.call_soon(wake)))
        for deliver in service.delivers:
            deliver(0, [END])
        monkeypatch.undo()
        assert await asyncio.gather(*readers) == [[(0, END)]] * 8
        assert len(wakeups) == 1

    asyncio.run(main())


def test_batches_keep_a_token_with_its_text_and_end_with_the_last_choice():
    async def main():
        service = FakeService()
        run = AsyncRun(service, [None, None])
        service.delivers[0](0, [END])
        service.delivers[0](1, [TOKEN, Content("a")] * 50 + [END])
        run.fail(UnavailableError("too late"))
        return [batch async for batch in run.batches()]

    batches = asyncio.run(main())
    assert [(len(batch), batch[-1]) for batch in batches] == [(63, (1, Content("a"))), (39, (1, END))]


def test_a_run_is_in_no_cycle_and_may_outlive_its_loop():
    async def main():
        return AsyncRun(service, [None])

    service = FakeService()
    gc.disable()
    try:
        run = weakref.ref(asyncio.run(main()))
        service.delivers[0](0, [END])
        assert run() is None
    finally:
        gc.enable()
