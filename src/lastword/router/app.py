"""The router's HTTP application."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fastapi import FastAPI

from lastword.router import metrics, ollama, routes
from lastword.router.catalogue import Catalogue
from lastword.router.pool import Pool
from lastword.server import playground
from lastword.server.http.admission import Traffic
from lastword.server.http.application import new_app
from lastword.server.http.metrics import RequestCounts
from lastword.server.http.policy import Policy


def create_app(pool: Pool, read_catalogue: Callable[[], Catalogue], api_keys: Sequence[str], policy: Policy) -> FastAPI:
    public = [routes.public_router, *([playground.router] if policy.has_playground else [])]
    app = new_app(api_keys, policy, Traffic(policy), RequestCounts("lastword_router"), public)
    app.state.pool, app.state.read_catalogue = pool, read_catalogue
    for module in (routes, ollama, metrics):
        app.include_router(module.router)
    return app
