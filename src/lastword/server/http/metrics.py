"""Prometheus metrics, under llama-server's names where llama-server has the same metric."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastapi import Request, Response
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder

from lastword.core.events import Finished
from lastword.server.http.admission import Exchange, Traffic
from lastword.server.http.routing import new_router

if TYPE_CHECKING:  # The router uses this module, and loads no engine.
    from lastword.engines import Engine

router = new_router()

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_TOTALS = {
    "prompt": ("llamacpp:prompt_tokens", "Prompt tokens that were not cached"),
    "cached": ("llamacpp:prompt_tokens_cached", "Prompt tokens that were cached"),
    "prompt_seconds": ("llamacpp:prompt_seconds", "Seconds spent on prompts"),
    "predicted": ("llamacpp:tokens_predicted", "Generated tokens"),
    "predicted_seconds": ("llamacpp:tokens_predicted_seconds", "Seconds spent generating, summed over choices"),
    "drafted": ("llamacpp:spec_decode_num_draft_tokens", "Drafted tokens"),
    "accepted": ("llamacpp:spec_decode_num_accepted_tokens", "Drafted tokens that the model agreed with"),
    "forced": ("lastword_forced_tokens", "Generated tokens that were not sampled but forced"),
}


class RequestCounts:
    def __init__(self, prefix: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._requests = Counter(f"{prefix}_requests", "HTTP requests", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            f"{prefix}_request_seconds", "From headers to the last byte", ["route"], registry=registry, buckets=_SECONDS
        )
        ProcessCollector(registry=registry)

    def count(self, route: str, exchange: Exchange, seconds: float) -> None:
        """`route` is never the client's own path, or a client could add series without end."""
        self._requests.labels(route, exchange.status).inc()
        self._seconds.labels(route).observe(seconds)


class Metrics(RequestCounts):
    def __init__(self, engine: Engine, traffic: Traffic) -> None:
        super().__init__("lastword")
        self._engine = engine
        self._traffic = traffic
        self._totals = dict.fromkeys(_TOTALS, 0.0)
        self._longest = 0
        self._choices = Counter("lastword_choices", "Choices, by how they ended", ["finish"], registry=self.registry)
        self.registry.register(self)

    def count(self, route: str, exchange: Exchange, seconds: float) -> None:
        super().count(route, exchange, seconds)
        for _, finished in exchange.finished:
            self._add(finished)
        if unfinished := exchange.choices - len(exchange.finished):
            self._choices.labels("error" if exchange.error not in ("", "disconnected") else "disconnected").inc(
                unfinished
            )

    def _add(self, finished: Finished) -> None:
        meter, totals = finished.meter, self._totals
        totals["prompt"] += finished.prompt_tokens - meter.cached_tokens
        totals["cached"] += meter.cached_tokens
        totals["prompt_seconds"] += meter.prompt_seconds
        totals["predicted"] += finished.completion_tokens
        totals["predicted_seconds"] += meter.decode_seconds
        totals["drafted"] += meter.drafted
        totals["accepted"] += meter.accepted
        totals["forced"] += finished.forced_tokens
        self._longest = max(self._longest, finished.prompt_tokens + finished.completion_tokens)
        self._choices.labels(finished.reason).inc()

    def collect(self) -> Iterator[Metric]:
        load, traffic, gauge = self._engine.load(), self._traffic, GaugeMetricFamily
        for key, (name, meaning) in _TOTALS.items():
            yield CounterMetricFamily(name, meaning, self._totals[key])
        yield CounterMetricFamily("llamacpp:n_decode", "Passes of the model", load.passes)
        if vision := self._engine.facts.vision:
            yield CounterMetricFamily("lastword_image_tiles_encoded", "Parts of images encoded", vision.num_encoded)
        for phase in ("prompt", "predicted"):
            tokens, seconds = self._totals[phase], self._totals[f"{phase}_seconds"]
            yield gauge(f"llamacpp:{phase}_tokens_seconds", "Tokens a second, on average", seconds and tokens / seconds)
        yield gauge("llamacpp:n_tokens_max", "Tokens in the longest prompt with its reply", self._longest)
        yield gauge("llamacpp:requests_processing", "Choices that hold a slot", load.running)
        yield gauge("llamacpp:requests_deferred", "Places taken in the queue", load.waiting + traffic.preparing)
        yield gauge("lastword_requests_in_flight", "HTTP requests, this one aside", len(traffic.exchanges) - 1)
        yield gauge("lastword_engine_up", "1 while the engine can serve", not self._engine.failure)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics.registry), media_type=media_type)
