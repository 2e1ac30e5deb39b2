"""One page of metrics: each child's series with its model as a label, and the router's own."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from lastword.router.pool import Model, Pool
from lastword.router.routes import ThePool
from lastword.server.http import offload

router = APIRouter()


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, pool: ThePool, model: str = "") -> Response:
    """It loads no model, and does not count as a use of one."""
    models = [pool.find(model)] if model else list(pool.models.values())
    children = [each.instance.child for each in models if each.instance and each.instance.is_ready]
    replies = await asyncio.gather(*(child.get("/metrics") for child in children))
    pages = {child.entry.name: page for child, (status, page) in zip(children, replies, strict=True) if status == 200}
    own = [*_of_pool(pool, models), *(() if model else request.app.state.metrics.registry.collect())]
    text = await offload.run(True, lambda: generate_latest(_Merged(own, pages)))
    return Response(text, media_type="text/plain; version=0.0.4")


def _of_pool(pool: Pool, models: Iterable[Model]) -> list[Metric]:
    loaded = GaugeMetricFamily("lastword_router_model_loaded", "1 while the model is loaded", labels=["model"])
    loads = CounterMetricFamily("lastword_router_loads", "Times that the model was loaded", labels=["model"])
    waiting = GaugeMetricFamily("lastword_router_waiting", "Requests that wait for it to load", labels=["model"])
    counts = Counter(pool.waiters.values())
    for model in models:
        loaded.add_metric([model.entry.name], pool.status(model) == "loaded")
        loads.add_metric([model.entry.name], model.num_loads)
        waiting.add_metric([model.entry.name], counts[model])
    return [loaded, loads, waiting]


class _Merged(Collector):
    def __init__(self, own: Iterable[Metric], pages: dict[str, bytes]) -> None:
        self._own, self._pages = own, pages

    def collect(self) -> Iterator[Metric]:
        """The format wants all series of one name together."""
        families = {(family.name, family.type): family for family in self._own}
        for model, page in self._pages.items():
            for family in text_string_to_metric_families(page.decode()):
                samples = [sample._replace(labels={"model": model, **sample.labels}) for sample in family.samples]
                family.samples = []
                families.setdefault((family.name, family.type), family).samples += samples
        return iter(families.values())
