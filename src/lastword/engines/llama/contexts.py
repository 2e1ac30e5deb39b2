"""What every libllama context needs, whatever it computes."""

from __future__ import annotations

from typing import Any

import llama_cpp

from lastword.engines.llama import native
from lastword.engines.llama.log import take_error

NO_ROOM = 1
"""The one status of a pass, besides 0, that is no failure."""
_POLLING = 1
"""Idle threads look for work for a few milliseconds, about as OpenMP's do, and then sleep. ggml's default is 50."""


class ThreadPools:
    """Without a lasting pool, a build without OpenMP starts new threads for each part of a pass that is on the CPU.

    Contexts that take turns on one thread share pools, so that the idle threads of one do not slow down the next.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, int] = {}

    def attach(self, context: Any) -> None:
        sizes = llama_cpp.llama_n_threads(context), llama_cpp.llama_n_threads_batch(context)
        for size in set(sizes) - self._by_size.keys():
            self._by_size[size] = native.new_pool(native.PoolParameters(n_threads=size, poll=_POLLING, paused=True))
        native.attach_pools(context, *(self._by_size[size] for size in sizes))

    def close(self) -> None:
        """After the contexts."""
        while self._by_size:
            native.free_pool(self._by_size.popitem()[1])


def recover(context: Any) -> str:
    """Make a context fit for passes again after one has failed. Returns the cause."""
    llama_cpp.llama_synchronize(context)
    # After a failed allocation, ggml would place the next graph in the buffer that it has freed. Switching control
    # vectors off, as they always are, makes libllama reserve its buffers anew.
    llama_cpp.llama_set_adapter_cvec(context, None, 0, 0, -1, -1)
    return take_error()
