"""Carry out one order, and judge what comes back."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException

from scripts.soak.orders import Order

FAULTS = ("server errors", "invalid answers", "wrong statuses", "broken replies")
_PAUSE = 0.05
"""A client that leaves while it waits stays this long."""

Outcome = tuple[str, str]
"""A name to count, and for a fault an account of it."""


def carry_out(order: Order, connection: HTTPConnection, key: str) -> list[Outcome]:
    try:
        return list(_outcomes(order, connection, key))
    except (OSError, HTTPException, ValueError, LookupError) as error:
        connection.close()
        return [("broken replies", repr(error))]


def _outcomes(order: Order, connection: HTTPConnection, key: str) -> Iterator[Outcome]:
    body = order.body[: len(order.body) // 2] if order.leaves == "sending" else order.body
    connection.request("POST", order.dialect.path, body, {"Authorization": key, "Content-Length": str(len(order.body))})
    if order.leaves in ("sending", "waiting"):
        time.sleep(_PAUSE)
        connection.close()
        yield "disconnected", ""
        return
    with connection.getresponse() as response:
        if order.leaves and response.status == 200:
            response.read(1000)
            connection.close()
            yield "disconnected", ""
        else:
            yield from judge(order, response.status, response.read())


def judge(order: Order, status: int, body: bytes) -> Iterator[Outcome]:
    account = f"HTTP {status}: {body[-300:]!r}"
    if status >= 500:
        yield "server errors", account
    elif status == 429:
        yield "told to retry", ""
    elif status != (400 if order.malformed else 200):
        yield "wrong statuses", account
    elif order.malformed:
        yield ("refused", "") if json.loads(body)["error"]["message"] else ("broken replies", account)
    else:
        texts = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")] if order.streams else [body]
        events = [json.loads(text) for text in texts]
        if any(event.get("response", event).get("error") for event in events):
            yield "server errors", account
        elif not (answers := order.dialect.answers(events)):
            yield "broken replies", account
        else:
            yield "answered", ""
            for text, finished in answers:
                if finished and order.is_valid:
                    yield ("valid answers", "") if order.is_valid(text) else ("invalid answers", repr(text))
