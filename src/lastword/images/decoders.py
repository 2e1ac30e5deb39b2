"""Decode images in other processes. A codec cannot be interrupted or given a memory limit, but a process can."""

from __future__ import annotations

import atexit
import hashlib
import os
import selectors
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
from PIL import Image

from lastword.core.caller import Caller, current_caller
from lastword.core.images import Picture
from lastword.images import formats
from lastword.images.formats import HEAD
from lastword.images.pixels import check_size, upright_rgb

MOST_MEMORY, MOST_SECONDS = 700 << 20, 60
_MOST_IDLE_MEMORY = 128 << 20
_AT_ONCE = 2
_POLL_SECONDS = 0.01


def picture_of(source: bytes | Image.Image) -> Picture:
    """This and the picture's `decode` raise `ValueError` with the cause."""
    if isinstance(source, bytes):
        caller = current_caller()
        return Picture(hashlib.sha256(source).digest(), lambda: _pool.decode(source, caller))
    check_size(source)
    try:
        pixels = upright_rgb(source)  # At once, since its owner may change it.
    except Exception as error:  # Pillow may only now read its file.
        raise ValueError(f"the image is damaged: {error}") from None
    return Picture(hashlib.sha256(repr(pixels.size).encode() + pixels.tobytes()).digest(), lambda: pixels)


class _Decoder:
    """One process. It ends by itself when its input is closed."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", formats.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent.
        )
        self._usage = psutil.Process(self._process.pid)

    @property
    def is_reusable(self) -> bool:
        with suppress(psutil.Error):
            return self._process.poll() is None and self._usage.memory_info().rss < _MOST_IDLE_MEMORY
        return False

    def decode(self, data: bytes, caller: Caller) -> Image.Image | str:
        """The pixels, or why the file has none. After an exception, the process must be closed."""
        files, replies = self._process.stdin, self._process.stdout
        assert files
        assert replies
        with suppress(BrokenPipeError, psutil.Error):
            files.writelines((HEAD.pack(0, 0, len(data)), data))
            files.flush()
            self._wait(replies.fileno(), MOST_MEMORY - len(data), caller)
            if head := replies.read(HEAD.size):
                width, height, size = HEAD.unpack(head)
                reply = replies.read(size)
                return Image.frombytes("RGB", (width, height), reply) if width else reply.decode()
        raise ValueError("the image's decoder has crashed")

    def _wait(self, replies: int, most_memory: int, caller: Caller) -> None:
        deadline = time.monotonic() + MOST_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(replies, selectors.EVENT_READ)
            while not selector.select(_POLL_SECONDS):
                caller.check()
                if self._usage.memory_info().rss > most_memory:
                    raise ValueError(f"it takes over {MOST_MEMORY >> 20} MiB to decode; make it smaller, or a JPEG")
                if time.monotonic() > deadline:
                    raise ValueError(f"it takes over {MOST_SECONDS} seconds to decode")

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._room = threading.Semaphore(_AT_ONCE)
        self._idle: list[_Decoder] = []

    def decode(self, data: bytes, caller: Caller) -> Image.Image:
        while not self._room.acquire(timeout=10 * _POLL_SECONDS):
            caller.check()
        try:
            caller.check()
            outcome = self._decode(data, caller)
        finally:
            self._room.release()
        caller.check()
        if isinstance(outcome, str):
            raise ValueError(outcome)
        return outcome

    def _decode(self, data: bytes, caller: Caller) -> Image.Image | str:
        decoder, is_kept = self._take(), False
        try:
            outcome = decoder.decode(data, caller)
            is_kept = decoder.is_reusable
            return outcome
        finally:
            if is_kept:
                self._idle.append(decoder)
            else:
                decoder.close()

    def _take(self) -> _Decoder:
        with suppress(IndexError):
            while not (decoder := self._idle.pop()).is_reusable:
                decoder.close()
            return decoder
        return _Decoder()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.reset)  # A fork must not share its parent's pipes.
