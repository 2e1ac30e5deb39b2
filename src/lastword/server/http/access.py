"""Who may call the server."""

from __future__ import annotations

import hashlib
import hmac
import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from lastword.core.errors import AuthenticationError, ForbiddenError
from lastword.server.http import admission
from lastword.server.http.policy import Policy

OWNER_HEADER, CLIENT_HEADER = "lastword-owner", "lastword-client"
"""What a router tells its child: the digest of the client's key, and the client's address."""

_PORT = re.compile(r":[0-9]*$")
_BEARER = re.compile(r"^bearer +", re.IGNORECASE)
_PRIVATE_SUFFIXES = (".localhost", ".internal")
"""Nobody can register these domains, and containers reach their host under `.internal`."""


class Access:
    def __init__(self, keys: Sequence[str], policy: Policy, public: Sequence[BaseRoute]) -> None:
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._hosts = {name.lower() for name in ("localhost", socket.gethostname(), *policy.hosts)}
        self._origins = set(policy.origins)
        self._public = () if policy.is_routed else public
        self._is_routed = policy.is_routed

    def check(self, scope: Scope) -> bytes:
        """Returns a digest of the caller's key. The digest tells clients apart even if no key is required."""
        headers = Headers(scope=scope)
        host = headers.get("host", "localhost").lower()
        if _on_loopback(scope) and not self._is_own_host(name := _PORT.sub("", host).removesuffix(".")):
            raise ForbiddenError(f"Host: {name[:100]!r} is not a name of this server; --allowed-hosts can add it")
        origin = headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}") and not self._origins & {origin, "*"}:
            raise ForbiddenError(f"Origin: {origin!r:.100} may not use this server; --cors-origins can allow it")
        given = _BEARER.sub("", headers.get("authorization", headers.get("x-api-key", "")))
        digest = hashlib.sha256(given.encode("latin-1")).digest()
        if self._digests and not self._is_valid_key(digest) and not self._is_public(scope):
            raise AuthenticationError("the API key is missing or wrong")
        return _routed_owner(scope, headers) if self._is_routed and self._digests else digest

    def _is_own_host(self, name: str) -> bool:
        """Against DNS rebinding: a page that points its own domain at loopback gets the server's origin."""
        return bool(self._hosts & {name, "*"} or name.endswith(_PRIVATE_SUFFIXES) or _address(name))

    def _is_valid_key(self, digest: bytes) -> bool:
        """All digests have one length and all are compared, so timing reveals nothing about a key."""
        return sum(hmac.compare_digest(digest, known) for known in self._digests) > 0

    def _is_public(self, scope: Scope) -> bool:
        return any(route.matches(scope)[0] is not Match.NONE for route in self._public)


def _routed_owner(scope: Scope, headers: Headers) -> bytes:
    """Only the router has its child's key, so these headers are the router's. Its own requests name no client."""
    admission.current.get().is_logged = CLIENT_HEADER in headers
    scope["client"] = headers.get(CLIENT_HEADER, "-"), 0
    return bytes.fromhex(headers.get(OWNER_HEADER, ""))


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _on_loopback(scope: Scope) -> bool:
    """Judged by the connection, since a server on all addresses is on loopback too."""
    address = _address(scope["server"][0]) if scope.get("server") else None
    return bool(address and address.is_loopback)
