"""Write one log line for each request, and count the request in the metrics."""

from __future__ import annotations

import json
import logging
import time
import traceback
from collections.abc import Iterator
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lastword.server.http.admission import Exchange, Traffic
from lastword.server.http.metrics import RequestCounts

_LOG = logging.getLogger("lastword.requests")


class RequestLog:
    def __init__(self, app: ASGIApp, traffic: Traffic, metrics: RequestCounts, log_prompts: bool) -> None:
        self._app = app
        self._traffic = traffic
        self._metrics = metrics
        self._log_prompts = log_prompts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        with self._traffic.exchange() as exchange:

            async def observe(message: Message) -> None:
                if not exchange.status:
                    exchange.status = message["status"]
                    self._traffic.release(exchange)
                await send(message)

            try:
                return await self._app(scope, receive, observe)
            finally:
                seconds = time.perf_counter() - began
                self._metrics.count(getattr(scope.get("route"), "path", ""), exchange, seconds)
                level = logging.ERROR if exchange.crash else logging.INFO
                if (exchange.is_logged or exchange.crash) and _LOG.isEnabledFor(level):
                    line = " ".join(self._log_fields(scope, exchange, seconds))
                    _LOG.log(level, "%s%s", line, _trace(exchange.crash), extra={"model": exchange.model})

    def _log_fields(self, scope: Scope, exchange: Exchange, seconds: float) -> Iterator[str]:
        """Text from the client is escaped, so that it cannot forge a field or a line."""
        yield scope["client"][0] if scope.get("client") else "-"
        yield from (quote(scope["method"][:20]), quote(scope["path"][:200]), str(exchange.status), f"{seconds:.3f}s")
        if exchange.finished:
            firsts = [finished for choice, finished in exchange.finished if choice == 0]
            yield f"prompt={sum(finished.prompt_tokens for finished in firsts)}"
            yield f"cached={sum(finished.meter.cached_tokens for finished in firsts)}"
            yield f"completion={sum(finished.completion_tokens for _, finished in exchange.finished)}"
            yield f"finish={','.join(sorted({finished.reason for _, finished in exchange.finished}))}"
            if overruled := sum(each.overruled for _, finished in exchange.finished for each in finished.fields or ()):
                yield f"overruled={overruled}"
        if exchange.embedded_tokens:
            yield f"prompt={exchange.embedded_tokens}"
        if exchange.error or len(exchange.finished) < exchange.choices:
            yield f"error={exchange.error or 'disconnected'}"
        if exchange.crash:
            yield f"exception={type(exchange.crash).__name__}"
        if self._log_prompts and exchange.crash:
            yield f"message={json.dumps(str(exchange.crash))}"
        if self._log_prompts and exchange.body:
            yield f"body={json.dumps(exchange.body.decode(errors='replace'))}"


def _trace(crash: Exception | None) -> str:
    """Only the stack frames: an exception's message may quote the prompt."""
    return "\n" + "".join(traceback.format_tb(crash.__traceback__)).rstrip() if crash else ""


class LineFormatter(logging.Formatter):
    """Indents continuation lines and escapes control characters, so that a message cannot forge a record."""

    def __init__(self) -> None:
        super().__init__(datefmt="%Y-%m-%dT%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        label = f"[{model}] " if (model := getattr(record, "model", "")) else ""
        lines = f"{self.formatTime(record, self.datefmt)} {label}{super().format(record)}".split("\n")
        return "\n  ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = self.formatTime(record, "%Y-%m-%dT%H:%M:%S")
        label = {"model": model} if (model := getattr(record, "model", "")) else {}
        return json.dumps({"time": when, "level": record.levelname.lower(), **label, "message": super().format(record)})
