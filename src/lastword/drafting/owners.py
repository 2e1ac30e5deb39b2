"""Keeps what drafters learn from one API key's replies away from every other key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from lastword.decoding.task import Task

_MOST_OWNERS = 64

T = TypeVar("T")


class PerOwner(Generic[T]):
    """One store for each owner. A request with `cache_prompt: false` gets an empty store, which ends with it."""

    def __init__(self, new_store: Callable[[], T]) -> None:
        self._new_store = new_store
        self._lasting: LRUCache[bytes, T] = LRUCache(_MOST_OWNERS)
        self._private: WeakKeyDictionary[Task, T] = WeakKeyDictionary()

    def of(self, task: Task) -> T:
        if (owner := task.cache_owner) is None:
            if task not in self._private:
                self._private[task] = self._new_store()
            return self._private[task]
        if owner not in self._lasting:
            self._lasting[owner] = self._new_store()
        return self._lasting[owner]
