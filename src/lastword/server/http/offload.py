"""Keep long work off the event loop, which every stream and `/health` need."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lastword.base.priority import background
from lastword.core.events import Reply, Token
from lastword.server.http import admission

T = TypeVar("T")

FEW_VALUES = 500
"""This many messages are read, or log-probabilities written, in a few milliseconds."""
_CHARACTERS_PER_VALUE = 256
"""This much text takes no longer than one value."""
_SAMPLES = 16
_WORKERS = ThreadPoolExecutor(4, "lastword-large")
"""Separate from the threads that prepare requests, so that large bodies and replies delay only each other."""


async def run(is_large: bool, work: Callable[[], T]) -> T:
    """Small work is done on the spot, since a change of threads would cost more."""
    if not is_large:
        return work()
    return await asyncio.wrap_future(_WORKERS.submit(background()(work)))


async def on_body(work: Callable[[], T]) -> T:
    """For work that grows with the request's body."""
    return await run(has_large_body(), work)


def has_large_body() -> bool:
    return admission.current.get().has_large_body


def is_large_json(text: bytes) -> bool:
    """Punctuation in strings counts too, because a string may hold JSON that is parsed later."""
    if len(text) > FEW_VALUES * _CHARACTERS_PER_VALUE:
        return True
    return sum(map(text.count, (b",", b"[", b"{"))) > FEW_VALUES


def values_of(tokens: list[Token]) -> int:
    """About how many log-probabilities these tokens carry."""
    if not tokens:
        return 0
    return len(tokens) * (1 + max(len(token.likeliest) for token in tokens[:: 1 + len(tokens) // _SAMPLES]))


def are_large(replies: Iterable[Reply]) -> bool:
    """Whether it takes long to write these replies as one response, which may repeat parts of the body."""
    values = 0
    for reply in replies:
        texts = reply.content, reply.reasoning, *(call.arguments for call in reply.calls)
        values += len(reply.calls) + sum(map(len, texts)) // _CHARACTERS_PER_VALUE + values_of(reply.tokens)
    return values > FEW_VALUES or has_large_body()
