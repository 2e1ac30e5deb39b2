"""`lastword serve`."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import socket
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lastword import __version__
from lastword.cli import listening
from lastword.cli.credentials import api_keys, tls_context
from lastword.cli.flags.reading import Given
from lastword.cli.flags.table import SERVING
from lastword.cli.routing import child
from lastword.core.errors import SetupError
from lastword.server.http.log import JsonFormatter, LineFormatter
from lastword.server.http.policy import Policy
from lastword.server.http.server import Server

if TYPE_CHECKING:
    from lastword.service import Service

FLAG_GROUPS = SERVING
_LOG = logging.getLogger(__name__)
_BODY_WITH_IMAGES_MIB = 128
_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m PATH | -hf USER/REPO[:QUANT] | --models-dir FOLDER] [FLAG ...]"
    parser.add_argument("--routed", choices=("serve", "report", "measure"), help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    """What needs a model is imported late, since a router must stay small."""
    given: Given = args.given
    if "action.version" in given.values:
        print(f"lastword {__version__}")
        return 0
    if "action.list_devices" in given.values:
        from lastword.cli.loading import list_devices

        return list_devices(given)
    _start_log(**given.under("log"))
    keys = [child.attach()] if args.routed else api_keys(**given.under("keys"))
    if args.routed == "measure":
        return child.measure(given)
    tls, policy = tls_context(**given.under("tls")), replace(_policy(given), is_routed=bool(args.routed))
    if given.under("source"):
        given.remarks += [
            f"{given.origins[f'router.{name}']}: no effect, because -m or -hf names the one model"
            for name in given.under("router")
        ]
    with listening.bound(**given.under("address")) as listeners:
        listen = partial(_listen, listeners, "https" if tls else "http", policy.prefix)
        if not args.routed and _needs_a_router(given):
            from lastword.cli.routing import parent

            return parent.run(given, keys, _for_images(policy, given), tls, listeners, listen)

        from lastword.cli.loading import service_from_flags
        from lastword.server.app import create_app

        with service_from_flags(given) as service:
            policy = _for_images(policy, given) if service.engine.facts.vision else policy
            if args.routed == "report":
                child.report(service)
            server = Server(create_app(service, keys, policy), tls)
            server.take_over_collections()
            # uvicorn passes a signal on once it has drained. Closing the engine would wait for a pass of any length.
            signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
            signal.signal(signal.SIGINT, lambda *_: os._exit(130))
            _introduce(service, given)
            listen()
            server.run(listeners)
    return 0


def _needs_a_router(given: Given) -> bool:
    """A remote engine serves one model, so the cache's models are no default for it."""
    if given.under("source"):
        return bool(given.under("sleep"))
    return bool(given.under("router")) or given.values.get("remote.kind") not in ("vllm", "sglang")


def _for_images(policy: Policy, given: Given) -> Policy:
    return policy if "policy.max_body_mib" in given.values else replace(policy, max_body_mib=_BODY_WITH_IMAGES_MIB)


def _listen(listeners: list[socket.socket], scheme: str, prefix: str) -> None:
    for listener in listeners:
        listener.listen(2048)
    for listener in listeners:
        print(f"listening:   {listening.address(listener, scheme)}{prefix}", flush=True)


def _start_log(verbosity: int = 3, file: str | None = None, is_json: bool = False) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    try:
        handlers += [logging.FileHandler(file, encoding="utf-8")] if file else []
    except OSError as error:
        raise SetupError(f"--log-file: {file}: {error.strerror}") from None
    level = _LEVELS[min(verbosity, len(_LEVELS) - 1)]
    for handler in handlers:
        handler.setFormatter(JsonFormatter() if is_json else LineFormatter())
        handler.setLevel(level)
    logging.basicConfig(handlers=handlers)
    logging.getLogger("lastword").setLevel(level)


def _policy(given: Given) -> Policy:
    said = given.under("policy")
    said["hosts"] = (*given.values.get("address.hosts", ()), *said.get("hosts", ()))
    return Policy(**said)


def _introduce(service: Service, given: Given) -> None:
    facts = service.engine.facts
    for remark in given.remarks:
        _LOG.warning("%s", remark)
    if facts.back_end:
        _LOG.info("back end: %s", facts.back_end)
    print(f"model:       {service.name}, {service.engine.context_size} tokens of context")
    if facts.generates:
        print(f"turn format: {service.prompter.format.name}")
    if facts.vision:
        print("images:      yes")
    if facts.embedder:
        print(f"pooling:     {facts.embedder.encoder.pooling}")
