"""Run the router."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
import ssl
from collections.abc import Callable, Sequence
from functools import partial

from lastword.cli.flags.reading import Given
from lastword.cli.routing import entries
from lastword.core.errors import SetupError
from lastword.router.app import create_app
from lastword.router.pool import Pool
from lastword.server.http.policy import Policy
from lastword.server.http.server import Server

_LOG = logging.getLogger(__name__)


def run(
    given: Given,
    keys: Sequence[str],
    policy: Policy,
    tls: ssl.SSLContext | None,
    listeners: list[socket.socket],
    listen: Callable[[], None],
) -> int:
    has_model, said = bool(given.under("source")), given.under("router")
    read_catalogue = partial(entries.one_model if has_model else entries.all_models, given)
    catalogue, places = read_catalogue(), [said.pop("folder", None), said.pop("preset", None)]
    if not catalogue.entries and not any(places):
        raise SetupError("no model given: pass -m PATH or -hf USER/REPO[:QUANT], or for several --models-dir FOLDER")
    pool = Pool(catalogue, **({} if has_model else said))
    if 0 < pool.most_models < (count := sum(entry.loads_at_start for entry in catalogue.entries)):
        raise SetupError(f"--models-max: it is {pool.most_models}, and {count} models have load-on-startup")
    for remark in given.remarks:
        _LOG.warning("%s", remark)
    server = Server(create_app(pool, read_catalogue, keys, policy), tls)
    signals: list[int] = []

    async def serve() -> None:
        async with pool.running():
            if has_model:  # As without a router, a model that cannot be loaded ends the start.
                async with pool.use(pool.find(None)):
                    pass
            print(f"models:      {', '.join(pool.models) or 'none'}")
            for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn passes a signal on once it has drained.
                signal.signal(number, lambda number, _: signals.append(number))
            server.take_over_collections()
            listen()
            server.should_exit = bool(signals)
            await server.serve(listeners)

    asyncio.run(serve())
    return 130 if signal.SIGINT in signals else 0
