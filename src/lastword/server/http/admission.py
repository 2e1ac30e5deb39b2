"""The HTTP requests in flight, and the queue places and memory that they take."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from lastword.core.errors import BusyError, DisconnectedError, LastwordError, UnavailableError
from lastword.core.events import Finished
from lastword.server.http.policy import Policy

_FULL_BODIES = 16
"""The bodies that are being read or prepared may together take this many times the limit of one."""
_SHUTTING_DOWN = "the server is shutting down"

current: ContextVar[Exchange] = ContextVar("exchange")


@dataclass(eq=False)
class Exchange:
    """One HTTP request and its response."""

    traffic: Traffic
    owner: bytes = b""
    body: bytes | None = None
    """None until the whole body has arrived."""
    has_large_body: bool = False
    status: int = 0
    streams: bool = False
    places: int = 0
    """The queue places that are reserved for the request until the engine has it."""
    held_bytes: int = 0
    stops: list[Callable[[LastwordError], None]] = field(default_factory=list)
    """Each function ends one of the request's generations."""
    choices: int = 0
    embedded_tokens: int = 0
    finished: list[tuple[int, Finished]] = field(default_factory=list)
    error: str = ""
    """Only the kind of the error, since a message may quote the prompt."""
    crash: Exception | None = None
    model: str = ""
    """The one that a router has chosen."""
    is_logged: bool = True
    """Of a router and its child, only one logs a request."""

    def stop(self, error: LastwordError) -> None:
        while self.stops:
            self.stops.pop()(error)


class Traffic:
    """Admits and tracks the exchanges in flight. Used on the event loop only."""

    def __init__(self, policy: Policy, num_waiting: Callable[[], int] = lambda: 0) -> None:
        """`num_waiting` counts the queue's places that an engine has taken over."""
        self.exchanges: set[Exchange] = set()
        self.preparing = 0
        self._held_bytes = 0
        self._closed = False
        self._num_waiting = num_waiting
        self._policy = policy

    @contextmanager
    def exchange(self) -> Iterator[Exchange]:
        """However a request ends, it leaves nothing behind."""
        self.exchanges.add(exchange := Exchange(self))
        token = current.set(exchange)
        try:
            yield exchange
        finally:
            exchange.stop(DisconnectedError("the response has ended"))
            self.release(exchange)
            self.exchanges.remove(exchange)
            current.reset(token)

    def hold(self, exchange: Exchange, size: int) -> None:
        """Count the bytes of an arriving body. It takes no queue place yet, so stalled uploads keep nobody out."""
        if self._held_bytes + size > _FULL_BODIES * self._policy.max_body_mib << 20:
            raise BusyError("too many large requests are being read")
        self._held_bytes += size
        exchange.held_bytes += size

    def reserve(self, exchange: Exchange, places: int) -> None:
        """An empty queue takes any one request, or else one with many choices could never run."""
        others = self.preparing - exchange.places + self._num_waiting()
        if others and others + places > self._policy.max_queue:
            raise BusyError(f"the queue is full: {others} of its {self._policy.max_queue} places are taken")
        self.preparing += places - exchange.places
        exchange.places = places

    def release(self, exchange: Exchange) -> None:
        self.preparing -= exchange.places
        self._held_bytes -= exchange.held_bytes
        exchange.places = exchange.held_bytes = 0

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError(_SHUTTING_DOWN)

    def close(self) -> None:
        """Fail every generation, and start no more."""
        self._closed = True
        for exchange in self.exchanges:
            exchange.stop(UnavailableError(_SHUTTING_DOWN))
