"""One `lastword serve` process: its start, its output, and its end."""

from __future__ import annotations

import asyncio
import json
import logging
import secrets
import subprocess
import sys
from contextlib import suppress
from typing import Any, Literal

import aiohttp

from lastword.core.errors import LastwordError
from lastword.router.catalogue import Entry

Role = Literal["serve", "report", "measure"]
"""`report` serves, and first tells the memory that it takes. `measure` only tells what it would take."""
Footprint = dict[str, list[int]]
"""For each GPU, the bytes that a model needs, those that are free, and all."""

_LOG = logging.getLogger(__name__)
_LONGEST_LINE = 1 << 31
"""With --log-prompts, a line holds a whole body."""
_SECONDS_TO_ANSWER = aiohttp.ClientTimeout(10)


class ChildError(LastwordError):
    status = 502
    kind = "engine_error"


class Child:
    def __init__(self, entry: Entry, session: aiohttp.ClientSession) -> None:
        self.entry, self.session = entry, session
        self.url = ""
        self.footprint: Footprint | None = None
        self.exit_code: int | None = None
        self.has_spoken, self.has_ended = asyncio.Event(), asyncio.Event()
        """The first is set when it listens, or has ended."""
        self._secret = secrets.token_hex(32)
        self.headers = {"authorization": f"Bearer {self._secret}"}
        self._process: asyncio.subprocess.Process | None = None
        self._is_dismissed = False
        self._last_words = ""

    @property
    def cause(self) -> str:
        """Of its end, in one line."""
        if self.exit_code is not None and self.exit_code < 0:
            return f"its process was ended by signal {-self.exit_code}. {self._last_words}".rstrip(". ")
        return self._last_words or f"its process ended with status {self.exit_code}"

    async def run(self, role: Role) -> None:
        """Until the process has ended."""
        try:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "lastword", "serve", *self.entry.arguments),
                *("--host", "127.0.0.1", "--port", "0", "--log-jsonl", "--routed", role),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.entry.environment,
                limit=_LONGEST_LINE,
                # Ctrl+C must reach the router alone, which lets the requests finish.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            assert process.stdin
            process.stdin.write(f"{self._secret}\n".encode())
            if self._is_dismissed:
                self.stop()
            await asyncio.gather(self._read_output(process), self._read_log(process))
            self.exit_code = await process.wait()
            process.stdin.close()
        except (OSError, ValueError) as error:
            self._last_words = f"its process cannot be started: {error}"
        finally:
            self.has_spoken.set()
            self.has_ended.set()

    def stop(self) -> None:
        """A child ends at once when its input closes. After a signal, it first writes its last lines to the log."""
        self._is_dismissed = True
        if (process := self._process) and process.stdin:
            asyncio.get_running_loop().call_later(self.entry.stop_seconds, self.kill)
            with suppress(ProcessLookupError):
                process.terminate() if self.url else process.stdin.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            if self._process:
                self._process.kill()

    async def get(self, path: str) -> tuple[int, bytes]:
        """For the router's own questions. The status is 0 if there is no answer."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self.session.get(self.url + path, headers=self.headers, timeout=_SECONDS_TO_ANSWER) as reply:
                return reply.status, await reply.read()
        return 0, b""

    def log(self, level: int, message: str) -> None:
        _LOG.log(level, "%s", message, extra={"model": self.entry.name})

    async def _read_output(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        async for line in process.stdout:
            label, _, text = line.decode(errors="replace").strip().partition(":")
            if label == "listening":
                self.url = text.strip()
                self.has_spoken.set()
            elif label == "memory":
                self.footprint = json.loads(text)
            elif label:
                self.log(logging.INFO, f"{label}: {text.strip()}")

    async def _read_log(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        async for line in process.stderr:
            record: Any = None
            with suppress(ValueError):
                record = json.loads(line)
            if isinstance(record, dict) and "message" in record:
                self.log(logging.getLevelNamesMapping().get(record["level"].upper(), logging.ERROR), record["message"])
            elif text := line.decode(errors="replace").rstrip():
                self._last_words = text.removeprefix("lastword: ")
                self.log(logging.ERROR, self._last_words)
