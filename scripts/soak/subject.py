"""The server that a soak starts, on loopback and with a key that nobody else has."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from lastword.cli.credentials import VARIABLES
from lastword.core.errors import LastwordError, SetupError

_LOOPBACK = "127.0.0.1"
_ADDRESS_VARIABLES = ("LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE", "LLAMA_ARG_API_PREFIX")
_REPLY_SECONDS = 600
_SETTLING_SECONDS = 5
_HELD = ("llamacpp:requests_processing", "llamacpp:requests_deferred", "lastword_requests_in_flight")


@dataclass(frozen=True)
class Subject:
    process: subprocess.Popen[str]
    port: int
    key: str
    log: Path

    def connect(self) -> HTTPConnection:
        return HTTPConnection(_LOOPBACK, self.port, timeout=_REPLY_SECONDS)

    def memory_mib(self) -> float:
        time.sleep(1.2)  # The server gives freed memory back once a second.
        return float(psutil.Process(self.process.pid).memory_info().rss) / (1 << 20)

    def leaks(self) -> int:
        """Slots, places in the queue and requests that are still held a while after the last client has gone."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        held = self._held()
        while held and time.monotonic() < deadline:
            time.sleep(0.05)
            held = self._held()
        return held

    def _held(self) -> int:
        try:
            with closing(self.connect()) as connection:
                connection.request("GET", "/metrics", headers={"Authorization": self.key})
                families = text_string_to_metric_families(connection.getresponse().read().decode())
        except (OSError, HTTPException):
            raise LastwordError(f"the server has stopped answering: {_last_line(self.log)}") from None
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return int(sum(values[name] for name in _HELD))


def _last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("lastword: ")


@contextmanager
def started(flags: Sequence[str]) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory() as folder:
        key, keys, log = secrets.token_hex(16), Path(folder, "keys"), Path(folder, "log")
        keys.write_text(key)
        own = ["--host", _LOOPBACK, "--port", "0", "--api-key-file", str(keys)]  # Last, so that they win.
        command = [sys.executable, "-m", "lastword", "serve", *flags, *own]
        environment = {
            name: value for name, value in os.environ.items() if name not in (*VARIABLES, *_ADDRESS_VARIABLES)
        }
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as process,
        ):
            try:
                address = next((line for line in process.stdout or () if line.startswith("listening:")), None)
                if not address:
                    raise SetupError(f"the server did not start: {_last_line(log)}")
                yield Subject(process, int(address.rpartition(":")[2]), key, log)
            finally:
                process.kill()
