"""What a server and a router both put around their routes."""

from __future__ import annotations

from collections.abc import Sequence

from fastapi import APIRouter, FastAPI
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from lastword import __version__
from lastword.server.http.access import Access
from lastword.server.http.admission import Traffic
from lastword.server.http.checks import RequestChecks
from lastword.server.http.errors import ErrorBody, handle_errors
from lastword.server.http.log import RequestLog
from lastword.server.http.metrics import RequestCounts
from lastword.server.http.policy import Policy
from lastword.server.http.prefix import Prefix


def new_app(
    api_keys: Sequence[str], policy: Policy, traffic: Traffic, counts: RequestCounts, public: Sequence[APIRouter]
) -> FastAPI:
    """Every route needs a key, if there are any, except for the `public` ones."""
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
    app.state.policy, app.state.traffic, app.state.metrics = policy, traffic, counts
    handle_errors(app)
    for router in public:
        app.include_router(router)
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
