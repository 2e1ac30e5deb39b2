"""The time that counts against a request's limits on work."""

from __future__ import annotations

import gc
import threading
import time

_WHOLE_HEAP = 2


class _Collecting(threading.local):
    seconds = 0.0


_collecting = _Collecting()


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if info["generation"] == _WHOLE_HEAP:
        _collecting.seconds += time.thread_time() if phase == "stop" else -time.thread_time()


gc.callbacks.append(_on_collection)


def work_time() -> float:
    """This thread's processor seconds, less full garbage collections, whose cost depends on the host program's heap."""
    return time.thread_time() - _collecting.seconds
