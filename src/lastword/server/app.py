"""The HTTP application."""

from __future__ import annotations

from collections.abc import Sequence

from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from lastword import __version__
from lastword.server import helpers, playground, props
from lastword.server.dialects import ollama
from lastword.server.dialects.chat import routes as chat
from lastword.server.dialects.completions import routes as completions
from lastword.server.dialects.embeddings import routes as embeddings
from lastword.server.dialects.messages import routes as messages
from lastword.server.dialects.responses import routes as responses
from lastword.server.dialects.responses.memory import Memory
from lastword.server.http import metrics
from lastword.server.http.access import Access
from lastword.server.http.admission import Traffic
from lastword.server.http.checks import RequestChecks
from lastword.server.http.errors import ErrorBody, handle_errors
from lastword.server.http.log import RequestLog
from lastword.server.http.policy import Policy
from lastword.server.http.prefix import Prefix
from lastword.service import Service


def create_app(service: Service, api_keys: Sequence[str] = (), policy: Policy | None = None) -> FastAPI:
    """Every route needs a key, if there are any, unless it is for health or the playground."""
    policy = policy or Policy()
    traffic = Traffic(service.engine, policy)
    counts = metrics.Metrics(service.engine, traffic)
    public = [helpers.public_router, *([playground.router] if policy.has_playground else [])]
    access = Access(api_keys, policy, [route for router in public for route in router.routes])
    app = FastAPI(
        title="lastword",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": policy.prefix}] if policy.prefix else None,
        redirect_slashes=not policy.prefix,  # The redirection would lose the prefix.
        responses={status: {"model": ErrorBody} for status in ("4XX", "5XX")},
        middleware=[
            Middleware(RequestLog, traffic, counts, policy.log_prompts),
            *([_cors(policy)] if policy.origins else []),
            *([Middleware(Prefix, policy.prefix)] if policy.prefix else []),
            Middleware(RequestChecks, access, policy),
        ],
    )
    app.state.service, app.state.policy, app.state.traffic, app.state.metrics = service, policy, traffic, counts
    app.state.responses = Memory()
    handle_errors(app)
    for router in public:
        app.include_router(router)
    for module in (chat, responses, messages, completions, embeddings, ollama, props, helpers, metrics):
        app.include_router(module.router)
    return app


def _cors(policy: Policy) -> Middleware:
    return Middleware(
        CORSMiddleware,
        allow_origins=policy.origins,
        allow_methods=policy.cors_methods,
        allow_headers=policy.cors_headers,
        allow_credentials=policy.cors_credentials,
        allow_private_network=True,
        expose_headers=["Retry-After"],
    )
