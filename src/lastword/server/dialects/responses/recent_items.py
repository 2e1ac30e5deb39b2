"""The latest items that `/v1/responses` gave out, for clients that send an `item_reference` in place of each."""

from __future__ import annotations

import threading
from copy import copy

from cachetools import LRUCache

from lastword.core.request import Message

MAX_CHARACTERS = 16 << 20
_CHARACTERS_PER_ITEM = 500


def _size(message: Message) -> int:
    calls = sum(len(call.arguments) for call in message.calls)
    return _CHARACTERS_PER_ITEM + len(message.content) + len(message.reasoning) + calls


class RecentItems:
    """In memory only."""

    def __init__(self) -> None:
        self._messages: LRUCache[tuple[bytes, str], Message] = LRUCache(MAX_CHARACTERS, getsizeof=_size)
        self._lock = threading.Lock()
        self._owner = b""

    def for_owner(self, owner: bytes) -> RecentItems:
        """The items of one API key. All keys share one size limit."""
        items = copy(self)
        items._owner = owner
        return items

    def keep(self, id: str, message: Message) -> None:
        if _size(message) <= MAX_CHARACTERS:
            with self._lock:
                self._messages[self._owner, id] = message

    def get(self, id: str) -> Message | None:
        with self._lock:
            return self._messages.get((self._owner, id))
