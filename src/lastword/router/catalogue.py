"""The models that a router may start, and the names that find them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lastword.core.errors import NotFoundError, RequestError, SetupError


@dataclass(frozen=True)
class Entry:
    name: str
    arguments: Sequence[str]
    """For `lastword serve`. Clients may see them."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The child's whole environment, which holds its tokens."""
    aliases: Sequence[str] = ()
    tags: Sequence[str] = ()
    source: str = "preset"
    path: str = ""
    size: int = 0
    modified: float = 0
    sees: bool = False
    loads_at_start: bool = False
    idle_seconds: float = math.inf
    stop_seconds: float = 10


class Catalogue:
    def __init__(self, entries: Iterable[Entry], takes_any_name: bool = False) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.name)
        self.takes_any_name = takes_any_name
        self._by_name: dict[str, Entry] = {}
        for entry in self.entries:
            for name in (entry.name, *entry.aliases):
                if (other := self._by_name.setdefault(name, entry)) is not entry:
                    raise SetupError(f"{name!r} is a name of both {other.name!r} and {entry.name!r}; change its alias")

    def find(self, asked: object) -> Entry:
        """A request's text is only ever compared with the names, so it cannot reach a path or the hub."""
        if self.takes_any_name or (asked in (None, "") and len(self.entries) == 1):
            return self.entries[0]
        if not asked or not isinstance(asked, str):
            raise RequestError(f"model: the request must name one; {self._choices()}")
        if exact := self._by_name.get(asked) or self._by_name.get(asked.removesuffix(":latest")):
            return exact
        wanted = asked.lower().removesuffix(":latest")
        for spelling in (str.lower, lambda name: name.lower().partition(":")[0]):
            found = {entry.name: entry for name, entry in self._by_name.items() if spelling(name) == wanted}
            if len(found) == 1:
                return found.popitem()[1]
        raise NotFoundError(f"model: {asked[:100]!r} is not found; {self._choices()}")

    def _choices(self) -> str:
        names = ", ".join(entry.name for entry in self.entries)
        return f"the models are {names}" if names else "the server has none"
