"""Which models are loaded, and who waits for one.

Everything runs on the event loop. Each change ends in `_advance`, which alone starts and stops processes.
"""

from __future__ import annotations

import asyncio
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from lastword.core.errors import LastwordError
from lastword.router.catalogue import Catalogue, Entry
from lastword.router.child import Child, Footprint
from lastword.router.memory import Memory, used

_SECONDS_BETWEEN_CHECKS = 1
_SECONDS_TO_MEASURE = 60
_SECONDS_TO_CLOSE = 1


@dataclass(eq=False)
class Model:
    entry: Entry
    instance: Instance | None = None
    is_asleep: bool = False
    failure: int | None = None
    """The exit code of its last process, unless that was asked to end."""
    restarts: bool = False
    """It has slept or died, so a request starts it even without autoload."""
    props: dict[str, Any] = field(default_factory=dict)
    listed: dict[str, Any] = field(default_factory=dict)
    """As its last process answered /props and /v1/models."""
    measurement: str = "unmeasured"
    needs: Footprint | None = None
    num_loads: int = 0
    preload: asyncio.Future[Instance] | None = None


@dataclass(eq=False)
class Instance:
    """A model's process, from its start to its end."""

    model: Model
    child: Child
    idle_seconds: float
    num_users: int = 0
    last_used: float = 0
    is_ready: bool = False
    is_leaving: bool = False
    """It takes no more requests, and stops after its last."""
    is_stopping: bool = False
    timer: asyncio.TimerHandle | None = None
    has_left: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_open(self) -> bool:
        return self.is_ready and not self.is_leaving

    @property
    def footprint(self) -> Footprint | None:
        return self.child.footprint or self.model.needs


class Pool:
    def __init__(self, catalogue: Catalogue, most_models: int = 4, margin_mib: int = 0, autoloads: bool = True) -> None:
        self.most_models, self.autoloads = most_models, autoloads
        self.memory = Memory(margin_mib) if margin_mib else None
        self.catalogue = catalogue
        self.models = {entry.name: Model(entry) for entry in catalogue.entries}
        self.instances: list[Instance] = []
        self.waiters: dict[asyncio.Future[Instance], Model] = {}
        """In the order of their arrival."""
        self._measuring: Child | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        connector, unlimited = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=unlimited) as self._session:
            try:
                for model in self.models.values():
                    if model.entry.loads_at_start:
                        self.load(model)
                self._advance()
                yield
            finally:
                self._is_closed = True
                children = [*(each.child for each in self.instances), *filter(None, [self._measuring])]
                for instance in self.instances:
                    instance.is_leaving = instance.is_stopping = True
                for end in (Child.stop, Child.kill):
                    for child in children:
                        end(child)
                    if self._tasks:
                        await asyncio.wait(self._tasks, timeout=_SECONDS_TO_CLOSE)

    def find(self, name: object) -> Model:
        return self.models[self.catalogue.find(name).name]

    def status(self, model: Model) -> str:
        instance = model.instance
        if instance and instance.is_ready and not instance.is_stopping:
            return "loaded"
        if model in self.waiters.values() or (instance and not instance.is_stopping):
            return "loading"
        return "sleeping" if model.is_asleep else "unloaded"

    @asynccontextmanager
    async def use(self, model: Model) -> AsyncIterator[Instance]:
        """Waits until the model is loaded, and keeps it so."""
        ticket = self._enqueue(model)
        try:
            yield await ticket
        finally:
            self._leave(ticket)

    def load(self, model: Model) -> None:
        model.preload = self._enqueue(model)
        model.preload.add_done_callback(self._leave)

    async def unload(self, model: Model) -> None:
        """Returns when its requests in flight have finished and its process has ended."""
        if instance := self._dismiss(model):
            await instance.has_left.wait()

    def replace(self, catalogue: Catalogue) -> None:
        """A model that has changed or gone is unloaded."""
        old, self.catalogue, self.models = self.models, catalogue, {}
        for entry in catalogue.entries:
            is_same = entry.name in old and old[entry.name].entry == entry
            self.models[entry.name] = old.pop(entry.name) if is_same else Model(entry)
        for model in old.values():
            self._dismiss(model)
        self._advance()

    async def check(self, instance: Instance) -> None:
        """A child whose engine has stopped stays up, and has to be replaced."""
        if instance.is_open and (await instance.child.get("/health"))[0] == 503 and instance.is_open:
            instance.child.log(logging.ERROR, "its engine has stopped; the next request starts it again")
            instance.is_leaving = instance.model.restarts = True
            self._advance()

    def _dismiss(self, model: Model) -> Instance | None:
        model.is_asleep = model.restarts = False
        if model.preload:
            model.preload.cancel()
        if instance := model.instance:
            instance.is_leaving = True
        self._advance()
        return instance

    def _enqueue(self, model: Model) -> asyncio.Future[Instance]:
        self.waiters[ticket := asyncio.get_running_loop().create_future()] = model
        self._advance()
        return ticket

    def _leave(self, ticket: asyncio.Future[Instance]) -> None:
        ticket.cancel()
        if not ticket.cancelled() and not ticket.exception():
            ticket.result().num_users -= 1
            self._rest(ticket.result())
        self._advance()

    def _admit(self, ticket: asyncio.Future[Instance], instance: Instance) -> None:
        del self.waiters[ticket]
        instance.num_users += 1
        instance.last_used = time.monotonic()
        if instance.timer:
            instance.timer.cancel()
        ticket.set_result(instance)

    def _rest(self, instance: Instance) -> None:
        if instance.num_users:  # It does not become more recent, or each reply would change the model to be drained.
            return
        instance.last_used = time.monotonic()
        if not instance.idle_seconds:
            instance.is_leaving = True
        elif instance.idle_seconds < math.inf:
            instance.timer = asyncio.get_running_loop().call_later(instance.idle_seconds, self._sleep, instance)

    def _sleep(self, instance: Instance) -> None:
        if instance.is_open:
            instance.is_leaving = instance.model.is_asleep = instance.model.restarts = True
            self._advance()

    def _advance(self) -> None:
        self.waiters = {ticket: model for ticket, model in self.waiters.items() if not ticket.done()}
        if self._is_closed:
            return
        for each in self.instances:
            if each.is_leaving and not each.num_users and (each.is_ready or each.model not in self.waiters.values()):
                self._stop(each)
        first, draining = None, None
        for ticket, model in list(self.waiters.items()):
            if model.instance and model.instance.is_open and model.instance is not draining:
                self._admit(ticket, model.instance)
            elif not model.instance and not first:
                first, draining = model, self._work_towards(model)
        if self.memory and not (self.waiters or self.instances or self._measuring):
            # A folder may have to be imported first, which takes long, so it waits until it is wanted.
            files = (model for model in self.models.values() if model.entry.path.endswith(".gguf"))
            if unmeasured := next((model for model in files if model.measurement == "unmeasured"), None):
                self._measure(unmeasured)

    def _work_towards(self, model: Model) -> Instance | None:
        """Take the next step to loading it. Returns the instance whose requests must finish first, if there is one."""
        if self._measuring or any(each.is_stopping or not each.is_ready for each in self.instances):
            return None  # --fit reads the free memory, so only one process may be changing that.
        in_the_way = self.instances if 0 < self.most_models <= len(self.instances) else []
        if self.memory and not in_the_way:
            if model.measurement == "unmeasured":
                self._measure(model)
                return None
            full = self.memory.too_full(model.needs, (each.footprint for each in self.instances))
            in_the_way = [each for each in self.instances if any(used(each.footprint, device) for device in full)]
        if not in_the_way:
            self._start(model)
            return None
        victim = min(in_the_way, key=lambda each: (each.num_users > 0, each.is_open, each.last_used))
        if not victim.num_users:
            self._stop(victim)
        return victim

    def _start(self, model: Model) -> None:
        model.instance = Instance(model, Child(model.entry, self._session), model.entry.idle_seconds)
        model.is_asleep, model.failure = False, None
        self.instances.append(model.instance)
        self._spawn(self._attend(model.instance))

    def _stop(self, instance: Instance) -> None:
        if not instance.is_stopping:
            instance.is_leaving = instance.is_stopping = True
            instance.child.stop()

    async def _attend(self, instance: Instance) -> None:
        model, child = instance.model, instance.child
        child.log(logging.INFO, "loading")
        self._spawn(self._watch(instance))
        await child.run("report" if self.memory else "serve")
        self.instances.remove(instance)
        model.instance, instance.is_leaving = None, True
        if instance.is_stopping:
            child.log(logging.INFO, "sleeping" if model.is_asleep else "unloaded")
        elif instance.is_ready:
            child.log(logging.ERROR, f"stopped: {child.cause}")
            model.failure, model.restarts = child.exit_code or 1, True
        else:
            child.log(logging.ERROR if (child.exit_code or 0) < 0 else logging.INFO, f"not loaded: {child.cause}")
            model.failure = child.exit_code or 1
            for ticket in self._tickets(model):
                ticket.set_exception(LastwordError(f"{model.entry.name} cannot be loaded: {child.cause}"))
        instance.has_left.set()
        self._advance()

    async def _watch(self, instance: Instance) -> None:
        model, child = instance.model, instance.child
        await child.has_spoken.wait()
        if not child.url:
            return
        (_, props), (_, listing) = await child.get("/props"), await child.get("/v1/models")
        if not (props and listing) or instance.is_stopping or child.has_ended.is_set():
            child.kill()
            return
        model.props, model.listed = json.loads(props), json.loads(listing)["data"][0]
        model.num_loads += 1
        model.restarts, instance.is_ready = False, True
        if model.measurement == "failed":  # It may have been downloaded or imported now.
            model.measurement = "unmeasured"
        for ticket in self._tickets(model):  # All of them, so that one load serves many.
            self._admit(ticket, instance)
        self._rest(instance)
        self._advance()
        while not child.has_ended.is_set():
            await self.check(instance)
            with suppress(TimeoutError):
                await asyncio.wait_for(child.has_ended.wait(), _SECONDS_BETWEEN_CHECKS)

    def _tickets(self, model: Model) -> list[asyncio.Future[Instance]]:
        return [ticket for ticket, wanted in self.waiters.items() if wanted is model and not ticket.done()]

    def _measure(self, model: Model) -> None:
        async def measure(child: Child) -> None:
            held = [each.footprint for each in self.instances]
            deadline = asyncio.get_running_loop().call_later(_SECONDS_TO_MEASURE, child.stop)
            await child.run("measure")
            deadline.cancel()
            model.needs, self._measuring = child.footprint, None
            model.measurement = "failed" if model.needs is None else "measured"
            if self.memory and model.needs:
                self.memory.note(model.needs, held)
            self._advance()

        model.measurement, self._measuring = "measuring", Child(model.entry, self._session)
        self._spawn(measure(self._measuring))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
