"""What an operator decides about the HTTP server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    origins: Sequence[str] = ()
    """Web pages, other than the server's own, that may call the server. `*` is any."""
    cors_methods: Sequence[str] = ("GET", "POST")
    cors_headers: Sequence[str] = ("*",)
    cors_credentials: bool = False
    hosts: Sequence[str] = ()
    """More host names under which the server answers on loopback. `*` is any."""
    max_body_mib: int = 16
    max_queue: int = 256
    timeout: float = 60
    """Seconds that a client may take to send its headers, to send its body, or to read pending output."""
    shutdown_timeout: float = 25
    log_prompts: bool = False
    prefix: str = ""
    """The path below which every route lies, with no slash at its end."""
    has_playground: bool = True
    shows_slots: bool = True
    tags: Sequence[str] = ()
    is_routed: bool = False
    """Whether a router stands in front, which lists, loads and unloads the models."""
