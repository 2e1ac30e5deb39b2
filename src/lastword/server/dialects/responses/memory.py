"""The latest items and responses of `/v1/responses`, for `item_reference` and `previous_response_id`."""

from __future__ import annotations

import threading
from copy import copy
from typing import NamedTuple

from cachetools import LRUCache

from lastword.base.priority import give_way
from lastword.core.request import Message
from lastword.wire.tools import Offer

MAX_ITEM_CHARACTERS = 16 << 20
MAX_RESPONSE_CHARACTERS = 32 << 20
"""A limit of its own, so that large inputs push out no item."""
_CHARACTERS_PER_RECORD = 500


class Step(NamedTuple):
    """What one response added to its conversation: its input, and then its output."""

    previous_id: str
    messages: tuple[Message, ...]
    offers: tuple[Offer, ...] = ()
    """The tools that its input brought."""


def _size(message: Message) -> int:
    give_way()
    texts = [message.content, message.reasoning, message.call_id]
    texts += [text for _, text in message.passages or () if text is not message.content]
    texts += [text for call in message.calls for text in (call.id, call.name, call.arguments)]
    texts += [each.type for each in message.left_out]
    texts += [str(image.source) for image in message.images]
    records = 1 + len(message.calls) + len(message.images) + len(message.passages or ()) + len(message.left_out)
    return records * _CHARACTERS_PER_RECORD + sum(map(len, texts))


def _step_size(step: Step) -> int:
    tools = sum(_CHARACTERS_PER_RECORD + len(offer.definition.model_dump_json()) for offer in step.offers)
    return _CHARACTERS_PER_RECORD + tools + sum(map(_size, step.messages))


class Memory:
    """Nothing is written to disk."""

    def __init__(self) -> None:
        self._items: LRUCache[tuple[bytes, str], Message] = LRUCache(MAX_ITEM_CHARACTERS, _size)
        self._steps: LRUCache[tuple[bytes, str], tuple[Step, int]] = LRUCache(
            MAX_RESPONSE_CHARACTERS, lambda sized: sized[1]
        )
        self._lock = threading.Lock()
        self._owner = b""

    def for_owner(self, owner: bytes) -> Memory:
        """What one API key has left. All keys share the size limits."""
        memory = copy(self)
        memory._owner = owner
        return memory

    def keep_item(self, id: str, message: Message) -> None:
        if _size(message) <= MAX_ITEM_CHARACTERS:
            with self._lock:
                self._items[self._owner, id] = message

    def item(self, id: str) -> Message | None:
        with self._lock:
            return self._items.get((self._owner, id))

    def keep_response(self, id: str, step: Step) -> None:
        if (size := _step_size(step)) <= MAX_RESPONSE_CHARACTERS:
            with self._lock:
                self._steps[self._owner, id] = step, size

    def conversation(self, id: str) -> list[Step] | None:
        """The steps up to that response, in order. None if any of them is gone."""
        steps = []
        while id:
            give_way()
            with self._lock:
                sized = self._steps.get((self._owner, id))
            if sized is None:
                return None
            steps.append(sized[0])
            id = sized[0].previous_id
        return steps[::-1]
