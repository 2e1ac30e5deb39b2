"""Whether anyone still waits for a request that is being prepared. The thread that prepares it needs this context."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lastword.core.errors import DisconnectedError


class Caller:
    def __init__(self) -> None:
        self._has_left = threading.Event()

    def leave(self) -> None:
        self._has_left.set()

    def check(self) -> None:
        """Long work calls this often."""
        if self._has_left.is_set():
            raise DisconnectedError("the client has disconnected")


_current: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """Outside `calling`, one that never leaves."""
    return _current.get(None) or Caller()


@contextmanager
def calling() -> Iterator[Caller]:
    token = _current.set(caller := Caller())
    try:
        yield caller
    finally:
        _current.reset(token)
