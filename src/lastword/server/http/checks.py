"""The checks that every request must pass before it is routed, cheapest first."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lastword.core.caller import calling
from lastword.core.errors import DisconnectedError, LastwordError, TooLargeError, TooSlowError
from lastword.server.http import admission
from lastword.server.http.access import Access
from lastword.server.http.admission import Exchange
from lastword.server.http.errors import error_in_stream, error_response
from lastword.server.http.policy import Policy


class RequestChecks:
    def __init__(self, app: ASGIApp, access: Access, policy: Policy) -> None:
        self._app = app
        self._access = access
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = admission.current.get()
        try:
            exchange.owner = self._access.check(scope)
            if scope["method"] == "POST":
                exchange.body = await self._read(exchange, scope, receive)
                exchange.traffic.reserve(exchange, 1)
                await self._answer(exchange.body, scope, receive, send)
            else:
                await self._app(scope, receive, send)
        except LastwordError as error:
            await self._refuse(exchange, error, scope, receive, send)
        except Exception as crash:
            exchange.crash = crash
            await self._refuse(
                exchange, LastwordError("an internal error; the server's log has it"), scope, receive, send
            )

    async def _answer(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        """After the body, the only message is a disconnect, which stops the work on the request's images."""
        with calling() as caller:
            watcher = asyncio.ensure_future(receive())
            watcher.add_done_callback(lambda _: caller.leave())
            try:
                await self._app(scope, _replaying(body, receive), send)
            finally:
                watcher.cancel()

    async def _read(self, exchange: Exchange, scope: Scope, receive: Receive) -> bytes:
        body, more = bytearray(), True
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        try:
            async with asyncio.timeout(self._policy.timeout):
                while more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise DisconnectedError("the client has disconnected")
                    part, more = message.get("body", b""), message.get("more_body", False)
                    self._check_size(len(body) + len(part))
                    exchange.traffic.hold(exchange, len(part))
                    body += part
        except TimeoutError:
            raise TooSlowError(f"the body did not arrive within {self._policy.timeout:g} seconds") from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._policy.max_body_mib << 20:
            raise TooLargeError(f"the body is larger than {self._policy.max_body_mib} MiB")

    async def _refuse(
        self, exchange: Exchange, error: LastwordError, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if exchange.status:
            exchange.error = error.kind
            if exchange.streams:
                await send({"type": "http.response.body", "body": error_in_stream(error, scope["path"])})
            return
        response = error_response(error, scope["path"])
        await send({"type": "http.response.start", "status": error.status, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        # Closing a socket with unread data resets it, and the client would never see the response.
        if exchange.body is None and Headers(scope=scope).get("connection", "").lower() == "close":
            with suppress(TimeoutError):
                async with asyncio.timeout(self._policy.timeout):
                    while (await receive()).get("more_body"):
                        pass
        await send({"type": "http.response.body"})


def _replaying(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
