"""Download the images that a client names, without letting it reach the server's own network."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

import aiohttp

from lastword import __version__
from lastword.core.errors import RequestError
from lastword.core.images import MOST_BYTES, TOO_LARGE, Image

SECONDS = 20
MOST_BYTES_TOGETHER = 2 * MOST_BYTES
_MOST_REDIRECTS = 5
_AT_ONCE = 8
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


def fetch_all(images: Sequence[Image]) -> list[bytes]:
    loop = asyncio.new_event_loop()  # `asyncio.run` would go on to wait for a name server that is silent.
    try:
        return loop.run_until_complete(_Downloads().all(images))
    finally:
        loop.close()


class _Downloads:
    def __init__(self) -> None:
        self._bytes_left = MOST_BYTES_TOGETHER

    async def all(self, images: Sequence[Image]) -> list[bytes]:
        connector = aiohttp.TCPConnector(limit=_AT_ONCE, socket_factory=_public_socket, happy_eyeballs_delay=None)
        headers = {"User-Agent": f"lastword/{__version__}", "Accept": "image/*", "Accept-Encoding": "identity"}
        async with aiohttp.ClientSession(connector=connector, headers=headers, auto_decompress=False) as session:
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._one(session, image)) for image in images]
            except* RequestError as failures:
                raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _one(self, session: aiohttp.ClientSession, image: Image) -> bytes:
        """No message repeats the URL, which might hold a password."""
        try:
            async with asyncio.timeout(SECONDS), session.get(str(image.source), max_redirects=_MOST_REDIRECTS) as reply:
                if reply.status != 200:
                    raise RequestError(f"{image.field}: its URL answered with status {reply.status}")
                return await self._body(reply, image.field)
        except TimeoutError:
            cause = f"it took over {SECONDS} seconds"
        except aiohttp.TooManyRedirects:
            cause = "it redirects too often"
        except aiohttp.ClientConnectorError as error:
            cause = _NOT_PUBLIC if _NOT_PUBLIC in str(error.os_error) else "its host cannot be reached"
        except (aiohttp.ClientError, ValueError) as error:
            cause = "it is no valid http or https URL" if isinstance(error, ValueError) else "the transfer failed"
        raise RequestError(f"{image.field}: its URL cannot be fetched: {cause}")

    async def _body(self, reply: aiohttp.ClientResponse, field: str) -> bytes:
        body = bytearray()
        async for piece in reply.content.iter_any():
            body += piece
            self._bytes_left -= len(piece)
            if max(len(body), reply.content_length or 0) > MOST_BYTES:
                raise RequestError(f"{field}: {TOO_LARGE}")
            if self._bytes_left < 0:
                raise RequestError(f"{field}: the URLs of one request may hold at most {MOST_BYTES_TOGETHER >> 20} MiB")
        return bytes(body)
