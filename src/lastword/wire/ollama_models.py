"""What Ollama's API says about models as a whole: their names, their lists, and how long they stay loaded.

The router uses this too, so it imports nothing that needs a model.
"""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from lastword import __version__
from lastword.core.errors import RequestError

VERSION = {"version": "0.14.0", "lastword": __version__}
"""The body of `/api/version`. Clients compare `version` with Ollama's releases, so it is the one whose API this is."""

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:{_TERM.pattern})+")
_SECONDS = re.compile(rf"[-+]?(?:{_NUMBER})")
_LONGEST = 2**63 / 1e9
"""Go's longest duration in seconds, which is what Ollama means by "for ever"."""
_INPUTS = {"/api/chat": ("messages",), "/api/generate": ("prompt", "images", "suffix")}


def model_name(body: Mapping[str, Any]) -> str:
    """`name` is the older field. Clients add the tag `latest` to a name that has none."""
    name = body.get("model") or body.get("name")
    return name.removesuffix(":latest") if isinstance(name, str) else ""


def keep_alive_seconds(given: Any) -> float | None:
    """From a number of seconds or a Go duration. None is "not given", and a negative time is infinite."""
    if given is None or given == "":
        return None
    text = given if isinstance(given, str) and len(given) < 100 else ""
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = given
    elif _SECONDS.fullmatch(text):
        seconds = float(text)
    elif _DURATION.fullmatch(text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
        seconds *= -1 if text.startswith("-") else 1
    else:
        raise RequestError('keep_alive: it must be a number of seconds, or a duration such as "5m" or "1h30m"')
    return float(seconds) if 0 <= seconds < _LONGEST else math.inf


def load_or_unload(path: str, body: Mapping[str, Any]) -> Literal["load", "unload"] | None:
    """A chat or a generation with no input only loads its model, or with a `keep_alive` of 0 unloads it."""
    if path not in _INPUTS or any(body.get(field) not in (None, "", []) for field in _INPUTS[path]):
        return None
    return "unload" if keep_alive_seconds(body.get("keep_alive")) == 0 else "load"


def load_reply(path: str, model: str, reason: Literal["load", "unload"]) -> dict[str, Any]:
    """One JSON object, whether or not a stream was asked for."""
    empty = {"message": {"role": "assistant", "content": ""}} if path == "/api/chat" else {"response": ""}
    return {"model": model, "created_at": timestamp(time.time()), **empty, "done": True, "done_reason": reason}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def tags_entry(
    name: str, path: str, size: int, modified: float, details: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """For `{"models": [...]}` of `/api/tags`. The digest tells models apart, and reads no weights."""
    format = "gguf" if path.lower().endswith(".gguf") else "safetensors"
    unknown = {"parent_model": "", "family": "", "families": [], "parameter_size": "", "quantization_level": ""}
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(modified),
        "size": size,
        "digest": hashlib.sha256(ascii((name, path, size, modified)).encode()).hexdigest(),
        "details": {"format": format, **unknown, **(details or {})},
    }


def ps_entry(
    listed: Mapping[str, Any], seconds_left: float = math.inf, context_length: int = 0, size_vram: int = 0
) -> dict[str, Any]:
    """For `{"models": [...]}` of `/api/ps`, from a loaded model's `tags_entry`."""
    same = {key: listed[key] for key in ("name", "model", "size", "digest", "details")}
    expires_at = timestamp(time.time() + min(seconds_left, _LONGEST))
    return same | {"expires_at": expires_at, "size_vram": size_vram, "context_length": context_length}
