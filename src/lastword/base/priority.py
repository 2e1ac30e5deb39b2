"""Let a decode loop have the GIL before threads that compile or do other long work.

A thread that waits for the GIL gets it only after a few milliseconds, and a decode loop needs the GIL many times in a
step. So long work runs inside `background()`, and calls `give_way` often.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SLICE_SECONDS = 0.00025
"""How long background work may hold the GIL."""
_SLEEP_SECONDS = 0.0005
_MOST_SLEEPS = 6
"""After this many sleeps, background work runs for a slice even if a decode loop is still busy."""


class Claim:
    """One decode loop's claim to the GIL."""

    def __init__(self) -> None:
        self.urgent = False
        """Set between passes, when the device waits for the loop."""

    def begin(self) -> None:
        """Call this when the loop has requests to serve."""
        _claims.add(self)

    def end(self) -> None:
        _claims.discard(self)


class _Thread(threading.local):
    in_background = False
    slice_ends = 0.0


_claims: set[Claim] = set()
_thread = _Thread()


@contextmanager
def background() -> Iterator[None]:
    before, _thread.in_background = _thread.in_background, True
    try:
        yield
    finally:
        _thread.in_background = before


def is_competing() -> bool:
    """Whether this thread does background work while a loop is running."""
    return bool(_claims) and _thread.in_background


def give_way() -> None:
    """Release the GIL to a busy decode loop. Almost free outside `background()`, or while no loop is running."""
    if not _claims or not _thread.in_background or time.perf_counter() < _thread.slice_ends:
        return
    time.sleep(0)  # This hands the GIL to a waiting thread.
    for _ in range(_MOST_SLEEPS):
        if not any(claim.urgent for claim in _claims.copy()):
            break
        time.sleep(_SLEEP_SECONDS)
    _thread.slice_ends = time.perf_counter() + _SLICE_SECONDS
