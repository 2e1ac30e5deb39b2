"""The thread that relays every job, and keeps an eye on the engine's health."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress

from lastword.core.errors import LastwordError, SetupError, UnavailableError
from lastword.core.events import Failed
from lastword.engines import ModelFacts
from lastword.engines.remote import EngineError, Remote
from lastword.engines.remote.probe import probe
from lastword.engines.remote.protocols import Protocol
from lastword.engines.remote.relay import Relay
from lastword.engines.remote.upstream import Upstream
from lastword.scheduler.jobs import Job, Load

_LOG = logging.getLogger(__name__)
HEALTH_SECONDS, RECOVERY_SECONDS = 3.0, 0.5
"""Between two checks, while the engine is well and while it is not."""
_SWEEP_SECONDS = 0.05
_SHUT_DOWN = "the engine has been shut down"


class RemoteEngine:
    gives_logits = has_cheap_branches = False

    def __init__(self, facts: ModelFacts, remote: Remote) -> None:
        self.facts = facts
        self.failure: str | None = None
        self._remote = remote
        self._refuses = False
        """A request is tried even while the engine is down, unless it came back unfit or we are closing."""
        self._relays: dict[Relay, asyncio.Task[None]] = {}
        self._lock = threading.Lock()
        self._in_doubt = asyncio.Event()
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        started: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=(started,), name="lastword-engine", daemon=True)
        self._thread.start()
        try:
            started.result()
        except (EngineError, SetupError) as error:
            raise SetupError(f"{remote.url}: {error}") from None

    def submit(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._protocol.check(job.task)
        with self._lock:
            if self._refuses:
                raise UnavailableError(self.failure)
            self._loop.call_soon_threadsafe(self._start, jobs)

    def load(self) -> Load:
        begun = [relay.has_begun for relay in self._relays.copy() if not relay.job.cancelled]
        return Load(sum(begun), len(begun) - sum(begun))

    def close(self) -> None:
        with self._lock:
            if self.failure != _SHUT_DOWN:
                self.failure, self._refuses = _SHUT_DOWN, True
                self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self, started: Future[None]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(started))

    async def _serve(self, started: Future[None]) -> None:
        async with aclosing(Upstream(self._remote)) as self._upstream:
            try:
                await self._probe()
            except Exception as error:
                started.set_exception(error)
                return
            started.set_result(None)
            chores = [asyncio.create_task(self._watch()), asyncio.create_task(self._sweep())]
            await self._closing.wait()
            tasks = [*chores, *self._relays.values()]
            for relay in self._relays:
                relay.job.deliver([Failed(UnavailableError(_SHUT_DOWN))])
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _probe(self) -> None:
        self._protocol: Protocol = await probe(self._upstream, self._remote, self.facts)
        self.context_size = self._protocol.context_size

    def _start(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            relay = Relay(job, self._upstream, self._protocol)
            self._relays[relay] = asyncio.create_task(self._relay(relay))

    async def _relay(self, relay: Relay) -> None:
        """One job's failure is its own."""
        try:
            await relay.run()
        except LastwordError as error:
            if isinstance(error, EngineError):
                self._in_doubt.set()
            relay.job.deliver([Failed(error)])
        except Exception as error:
            _LOG.exception("a request failed")
            relay.job.deliver([Failed(LastwordError(f"decoding failed: {error!r}"))])
        finally:
            self._relays.pop(relay, None)

    async def _sweep(self) -> None:
        """A job is cancelled by a flag, which its relay cannot see while it waits for the engine."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for relay in [relay for relay in self._relays if relay.job.cancelled]:
                self._relays.pop(relay).cancel()

    async def _watch(self) -> None:
        while True:
            # Not `wait_for`, which on Python 3.11 loses a cancellation that comes just as the event is set.
            with suppress(TimeoutError):
                async with asyncio.timeout(RECOVERY_SECONDS if self.failure else HEALTH_SECONDS):
                    await self._in_doubt.wait()
            self._in_doubt.clear()
            try:
                await self._upstream.check_health()
                if self.failure:  # It may have come back with other flags or another model.
                    await self._probe()
            except (EngineError, SetupError) as error:
                self._set_health(str(error), refuses=self._refuses or isinstance(error, SetupError))
            else:
                self._set_health(None, refuses=False)

    def _set_health(self, failure: str | None, refuses: bool) -> None:
        with self._lock:
            if self.failure not in (failure, _SHUT_DOWN):
                _LOG.warning("%s: %s", self._remote.url, failure or "the engine is back")
                self.failure, self._refuses = failure, refuses
