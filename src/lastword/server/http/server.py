"""uvicorn, with a bound on every wait."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import platform
import socket
import ssl
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from lastword.server.http.admission import Traffic
from lastword.server.http.policy import Policy

_SECONDS_FOR_ERRORS = 2
"""After the time for shutting down is up, clients have this long to read why they get no answer."""
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TICKS_PER_SECOND = 10
_FULL_COLLECTION_IDLE, _FULL_COLLECTION_BUSY = 10, 1000
"""A full garbage collection is due after this many collections of the middle generation."""


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, tls: ssl.SSLContext | None = None) -> None:
        self._policy: Policy = app.state.policy
        self._traffic: Traffic = app.state.traffic
        self._collects = False
        protocol: Any = partial(_Connection, self._policy.timeout)
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,  # Or any local client could choose its address in the log.
            timeout_keep_alive=75,  # Longer than clients and proxies keep a connection, so they close it first.
            timeout_graceful_shutdown=round(self._policy.shutdown_timeout) + _SECONDS_FOR_ERRORS,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)

    def take_over_collections(self) -> None:
        """A full garbage collection stalls every stream, so put it off until the server is idle, if possible."""
        gc.freeze()  # The vocabulary is large and permanent, so collections need not walk it.
        gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_BUSY)
        self._collects = True

    async def on_tick(self, counter: int) -> bool:
        if self._collects and not self._traffic.exchanges and gc.get_count()[2] > _FULL_COLLECTION_IDLE:
            gc.collect()
        # glibc keeps the freed pages between live blocks unless it is asked, so memory would creep up under load.
        if _GLIBC and counter % _TICKS_PER_SECOND == 0:
            await asyncio.to_thread(_GLIBC.malloc_trim, 0)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._policy.shutdown_timeout, self._traffic.close)
        await super().shutdown(sockets)


class _Connection(AutoHTTPProtocol):  # type: ignore[valid-type, misc]
    """Drops a client that stalls in its headers or stops reading. An ASGI application cannot see either case.

    A stream writes its next batch only once the last has drained, so the timeout also bounds what can pile up.
    """

    def __init__(self, timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._timeout = timeout
        self._deadlines: dict[str, asyncio.TimerHandle] = {}

    def _wait_for(self, what: str, waiting: bool) -> None:
        if waiting and what not in self._deadlines:
            self._deadlines[what] = self.loop.call_later(self._timeout, self.transport.abort)
        elif not waiting and what in self._deadlines:
            self._deadlines.pop(what).cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        # Then `pause_writing` reports what the kernel did not take. At 0, a TLS transport would pause for good.
        transport.set_write_buffer_limits(high=1, low=0)
        self._wait_for("request", True)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._wait_for("request", self.cycle is None or self.cycle.response_complete)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._wait_for("reader", True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait_for("reader", False)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for deadline in self._deadlines.values():
            deadline.cancel()
