"""Download the images that a client names, without letting it reach the server's own network."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Sequence

import aiohttp

from lastword import __version__
from lastword.core.caller import current_caller
from lastword.core.errors import LastwordError
from lastword.core.images import MOST_BYTES, TOO_LARGE, Image

SECONDS = 20
MOST_BYTES_TOGETHER = 2 * MOST_BYTES
_MOST_REDIRECTS = 5
_AT_ONCE = 8
_POLL_SECONDS = 0.1
_NOT_PUBLIC = "only public addresses are fetched"
_TRANSLATED = ipaddress.ip_network("64:ff9b::/96")


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):  # It may be a way to spell an IPv4 address.
        if parsed in _TRANSLATED:
            parsed = ipaddress.IPv4Address(parsed.packed[-4:])
        else:
            parsed = parsed.ipv4_mapped or parsed.sixtofour or parsed
    is_local = parsed.is_multicast or parsed.is_reserved or getattr(parsed, "is_site_local", False)
    return parsed.is_global and not is_local


def _public_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """Every connection is made here, after its name was resolved, so neither a redirect nor DNS can go around it."""
    family, kind, protocol, _, address = target
    if not is_public(str(address[0])):
        raise PermissionError(_NOT_PUBLIC)
    return socket.socket(family, kind, protocol)


def fetch_all(images: Sequence[Image], fail: Callable[[Image, str], None]) -> dict[Image, bytes]:
    loop = asyncio.new_event_loop()  # `asyncio.run` would go on to wait for a name server that is silent.
    try:
        return loop.run_until_complete(_Downloads(fail).all(images))
    finally:
        loop.close()


class _Refusal(Exception):
    """Its message is the cause."""


class _Downloads:
    def __init__(self, fail: Callable[[Image, str], None]) -> None:
        self._fail = fail
        self._bodies: dict[Image, bytes] = {}
        self._bytes_left = MOST_BYTES_TOGETHER

    async def all(self, images: Sequence[Image]) -> dict[Image, bytes]:
        connector = aiohttp.TCPConnector(limit=_AT_ONCE, socket_factory=_public_socket, happy_eyeballs_delay=None)
        headers = {"User-Agent": f"lastword/{__version__}", "Accept": "image/*", "Accept-Encoding": "identity"}
        async with aiohttp.ClientSession(connector=connector, headers=headers, auto_decompress=False) as session:
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._one(session, image)) for image in images]
                    while (await asyncio.wait(tasks, timeout=_POLL_SECONDS))[1]:
                        current_caller().check()
            except* LastwordError as failures:
                raise failures.exceptions[0] from None
        return self._bodies

    async def _one(self, session: aiohttp.ClientSession, image: Image) -> None:
        try:
            self._bodies[image] = await self._fetch(session, image)
        except _Refusal as cause:
            self._fail(image, str(cause))

    async def _fetch(self, session: aiohttp.ClientSession, image: Image) -> bytes:
        """No message repeats the URL, which might hold a password."""
        try:
            async with asyncio.timeout(SECONDS), session.get(str(image.source), max_redirects=_MOST_REDIRECTS) as reply:
                if reply.status != 200:
                    raise _Refusal(f"its URL answered with status {reply.status}")
                return await self._body(reply)
        except TimeoutError:
            cause = f"it took over {SECONDS} seconds"
        except aiohttp.TooManyRedirects:
            cause = "it redirects too often"
        except aiohttp.ClientConnectorError as error:
            cause = _NOT_PUBLIC if _NOT_PUBLIC in str(error.os_error) else "its host cannot be reached"
        except (aiohttp.ClientError, ValueError) as error:
            cause = "it is no valid http or https URL" if isinstance(error, ValueError) else "the transfer failed"
        raise _Refusal(f"its URL cannot be fetched: {cause}")

    async def _body(self, reply: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for piece in reply.content.iter_any():
            body += piece
            self._bytes_left -= len(piece)
            if max(len(body), reply.content_length or 0) > MOST_BYTES:
                raise _Refusal(TOO_LARGE)
            if self._bytes_left < 0:
                raise _Refusal(f"the URLs of one request may hold at most {MOST_BYTES_TOGETHER >> 20} MiB")
        return bytes(body)
