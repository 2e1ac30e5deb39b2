"""What libllama and libmtmd say. Their warnings and errors keep their level, and all else is logged at DEBUG."""

from __future__ import annotations

import ctypes
import logging
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import llama_cpp

from lastword.engines.llama import native

_LOG = logging.getLogger(__name__)
_LEVELS = {3: logging.WARNING, 4: logging.ERROR}
"""By ggml.h. llama-cpp-python's own table has older numbers."""
_CONTINUED = 5
_HARMLESS = (
    # A full pool, which the scheduler handles.
    r"failed to find a memory slot",
    r"failed to prepare [a-z ]+ ubatches",
    r"find_slot: n_tokens = \d+ > size",
    r"failed to find (\d+ )?available cells",
    r"error loading state: failed to restore kv cache",
    # What lastword has asked for. A pool may be longer than the trained length, and a sequence is not.
    r"possible training context overflow",
    r"using full-size SWA cache",
    r"model default pooling_type is",
    r"sharing with layer",
    r"overridden to \d+ to match the shared source cache",
    r"model has unused tensor",
    r"compute buffer size of .* does not match expectation",
    # What libllama adjusts by itself at each start of a sound model.
    r"control-looking token",
    r"setting token .* attribute to",
    r"special_eog_ids",
    r"removing it from EOG list",
    r"to 'true' for Gemma4",
    r"empty token at index",
    r"using special_pad_id instead",
    r"setting new yarn_attn_factor",
    r"padding V cache to",
    r"Flash Attention over K/V rows",
    r"the tensor API .* disabling",
    # Advice that comes with every projector of some families.
    r"audio input is in experimental stage",
    r"Qwen-VL models require at minimum|try adding --image-min-tokens|llama\.cpp/issues/16842",
    # A client's own settings, which would let it fill the log.
    r"DRY sequence breaker",
    # Progress dots, and the frames of banners.
    r"\A(\w+:)?[\s.*]*\Z",
)
_is_harmless = re.compile("|".join(_HARMLESS)).search

_errors: deque[str] = deque(maxlen=8)
_warnings: deque[str] = deque(maxlen=64)
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)
_held: ContextVar[list[str] | None] = ContextVar("held", default=None)
_thread = threading.local()


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _on_log(its_level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    if its_level == _CONTINUED:
        level = getattr(_thread, "level", logging.DEBUG)
    else:
        level = _LEVELS.get(its_level, logging.DEBUG)
    if level > logging.DEBUG and _is_harmless(line):
        level = logging.DEBUG
    if its_level != _CONTINUED:
        _thread.level = level
    if level == logging.ERROR:
        _errors.append(line)
    if (heard := _heard.get()) is not None:
        heard.append(line)
        return
    if level == logging.ERROR and (held := _held.get()) is not None:
        held.append(line)
        return
    if level == logging.WARNING:  # Some warnings come with every pass.
        if line in _warnings:
            level = logging.DEBUG
        else:
            _warnings.append(line)
    _LOG.log(level, "%s", line)


def _release(level: int) -> None:
    held = _held.get()
    while held:
        _LOG.log(level, "%s", held.pop(0))


@native.AbortCallback  # type: ignore[untyped-decorator]
def _on_abort(text: bytes) -> None:
    _release(logging.ERROR)
    unlogged = list(_errors) if _heard.get() is not None else []
    reason = "\n".join([*unlogged, text.decode(errors="replace")])
    print(reason, file=sys.stderr, flush=True)  # As libllama would: a program's handlers may never write the record.
    _LOG.critical("libllama ends the process: %s", reason)


def attach(set_log: Callable[..., None] = llama_cpp.llama_log_set) -> None:
    """Before each load."""
    _release(logging.ERROR)
    set_log(_on_log, ctypes.c_void_p())
    native.set_abort_callback(_on_abort)
    _errors.clear()
    _warnings.clear()


@contextmanager
def overheard() -> Iterator[list[str]]:
    """The lines that libllama writes on this thread meanwhile. They stay out of the log, unless it aborts."""
    lines: list[str] = []
    token = _heard.set(lines)
    try:
        yield lines
    finally:
        _heard.reset(token)


@contextmanager
def loading() -> Iterator[None]:
    """Errors wait for the next load or the end, so that a failed start says its cause once, through `take_error`."""
    token = _held.set([])
    try:
        yield
    finally:
        _release(logging.ERROR)
        _held.reset(token)


def take_error() -> str:
    """The first thing that libllama has complained of since the last call."""
    _release(logging.DEBUG)
    cause = _errors[0].partition(": ")[2] or _errors[0] if _errors else "libllama gives no reason"
    _errors.clear()
    return " ".join(cause.split())
