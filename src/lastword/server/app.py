"""The HTTP application."""

from __future__ import annotations

from collections.abc import Sequence

from fastapi import FastAPI

from lastword.server import helpers, playground, props
from lastword.server.dialects import ollama
from lastword.server.dialects.chat import routes as chat
from lastword.server.dialects.completions import routes as completions
from lastword.server.dialects.embeddings import routes as embeddings
from lastword.server.dialects.messages import routes as messages
from lastword.server.dialects.responses import routes as responses
from lastword.server.dialects.responses.memory import Memory
from lastword.server.http import metrics
from lastword.server.http.admission import Traffic
from lastword.server.http.application import new_app
from lastword.server.http.policy import Policy
from lastword.service import Service


def create_app(service: Service, api_keys: Sequence[str] = (), policy: Policy | None = None) -> FastAPI:
    """Every route needs a key, if there are any, unless it is for health or the playground."""
    policy = policy or Policy()
    traffic = Traffic(policy, lambda: service.engine.load().waiting)
    counts = metrics.Metrics(service.engine, traffic)
    public = [helpers.public_router, *([playground.router] if policy.has_playground else [])]
    app = new_app(api_keys, policy, traffic, counts, public)
    app.state.service, app.state.responses = service, Memory()
    for module in (chat, responses, messages, completions, embeddings, ollama, props, helpers, metrics):
        app.include_router(module.router)
    return app
