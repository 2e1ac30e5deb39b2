"""Follow a JSON text as it grows: which values are open, and which have just closed."""

from __future__ import annotations

import json
import re
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lastword.constraints.plan import Document
from lastword.schema.places import Place

Path = tuple[str | int, ...]
_IN_STRING = re.compile(r'[^"\\]*+(?:\\.[^"\\]*+)*+', re.DOTALL)


@dataclass(slots=True)
class Value:
    start: int
    path: Path
    places: frozenset[Place]
    closer: str
    """A bracket, a quote, or nothing for a number or a word."""
    key: str | None = None
    count: int = 0
    seen: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Its keys or items, where they must differ: each with its place and its text. It may hold some taken back."""

    @property
    def in_doubt(self) -> bool:
        """Whether a guard may yet refuse it."""
        return any(place.guards or place.branches for place in self.places)

    @property
    def has_independent_items(self) -> bool:
        """Whether each member can be judged without the others, once it is known to differ from them."""
        keywords = {guard.keyword for place in self.places for guard in place.guards}
        is_positional = self.closer == "]" and any(len(place.others) > 1 for place in self.places)
        return keywords <= {"uniqueItems"} and not is_positional and not any(place.branches for place in self.places)


class Closed(NamedTuple):
    """A value that a guard has to see."""

    path: Path
    end: int = 0
    closers: str = ""
    """What makes the text up to `end` a whole document."""
    outline: tuple[str, Path] | None = None
    """That document without the earlier items of long lists, and the path in it. If that is valid, so is the whole."""
    repeated_key: int | None = None
    """If the fault is that the object at `path` has just got a key for the second time: where that key starts."""


class Saved(NamedTuple):
    size: int
    open: list[Value]
    in_string: bool
    at: int
    key_start: int
    member_start: int
    last_end: int


class Scanner:
    def __init__(self, document: Document, call: int | None = None) -> None:
        self.document, self.call = document, call
        self.text = ""
        self.open: list[Value] = []
        self.starts: dict[Path, int] = {}
        self.scalars: list[tuple[Path, int, int]] | None = None
        """If it is a list, it gets each string, number and word, with its start and its end."""
        self.in_string = False
        self.member_start = 0
        """Where the text of the latest member starts, with its comma. A number counts until another member begins."""
        self._last_end = 0
        self._root = frozenset([document.compiled.root] if document.compiled.root.watched else [])
        self._at = 0
        self._key_start = 0

    def feed(self, more: str) -> list[Closed]:
        text, self.text = self.text, ""  # With one reference left, Python extends the string in place.
        text += more
        self.text = text
        closed: list[Closed] = []
        while self._at < len(text):
            if self.in_string:
                self._at = _IN_STRING.match(text, self._at).end()  # type: ignore[union-attr]
                if not text.startswith('"', self._at):
                    break
                self._end_string(closed)
            else:
                self._sign(text[self._at], closed)
            self._at += 1
        return closed

    def save(self) -> Saved:
        places = self._at, self._key_start, self.member_start, self._last_end
        return Saved(len(self.text), list(map(copy, self.open)), self.in_string, *places)

    def restore(self, saved: Saved) -> None:
        self.text, self.open = self.text[: saved.size], list(map(copy, saved.open))
        self.in_string, self._at, self._key_start, self.member_start, self._last_end = saved[2:]

    @property
    def in_word(self) -> bool:
        """Whether it is inside a number, `true`, `false` or `null`."""
        return bool(self.open) and not self.open[-1].closer

    @property
    def path(self) -> Path:
        """The value that is being written or is about to be; between two members, their container."""
        if not self.open:
            return ()
        value = self.open[-1]
        awaits_value = value.key is not None and self.text[-4:].rstrip().endswith(":")
        return (*value.path, value.key) if value.key is not None and awaits_value else value.path

    def doubt_starts(self) -> int | None:
        """Where the outermost open value that is in doubt starts."""
        return next((value.start for value in self.open if value.in_doubt), None)

    def _end_string(self, closed: list[Closed]) -> None:
        self.in_string = False
        if self.open[-1].closer == '"':
            self._close(self._at + 1, closed)
            return
        parent = self.open[-1]
        parent.key = key = json.loads(self.text[self._key_start : self._at + 1], strict=False)
        if self.document.compiled.may_repeat_keys and self._is_repeat(parent, key, self._key_start, self._at + 1):
            closed.append(Closed(parent.path, repeated_key=self._key_start))

    def _is_repeat(self, parent: Value, meaning: str, start: int, end: int) -> bool:
        earlier, text = parent.seen.get(meaning, (start, ""))
        if earlier < start and self.text.startswith(text, earlier):
            return True
        parent.seen[meaning] = start, self.text[start:end]
        return False

    def _sign(self, char: str, closed: list[Closed]) -> None:
        if self.in_word:
            if char not in ",]} \t\r\n":
                return
            self._close(self._at, closed)
        parent = self.open[-1] if self.open else None
        self.in_string = char == '"'
        if parent and char in "]}":
            self._close(self._at + 1, closed)
        elif parent and char == ",":
            parent.key, parent.count = None, parent.count + 1
        elif parent and parent.closer == "}" and parent.key is None:
            self._key_start, self.member_start = self._at, self._last_end
        elif char not in ": \t\r\n":
            self._begin(parent, {"{": "}", "[": "]", '"': '"'}.get(char, ""))

    def _begin(self, parent: Value | None, closer: str) -> None:
        path: Path = ()
        places = self._root
        if parent:
            path = (*parent.path, parent.count if parent.key is None else parent.key)
            places = frozenset(inner for place in parent.places for inner in place.inside(parent.key) if inner.watched)
        if closer in ("]", "}") and len(self.open) >= self.document.markup_levels:
            self._last_end = self._at + 1  # In markup, a bracket is passed on only after its first member's tag.
        self.member_start = self._last_end
        self.open.append(Value(self._at, path, places, closer))
        if self._root:
            self.starts[path] = self._at

    def _close(self, end: int, closed: list[Closed]) -> None:
        value, self._last_end = self.open.pop(), end
        if value.closer:
            self.member_start = end
        if self.scalars is not None and value.closer in ('"', ""):
            self.scalars.append((value.path, value.start, end))
        if value.in_doubt or any(place.guards for parent in self.open[-1:] for place in parent.places):
            closers = "".join(outer.closer for outer in reversed(self.open))
            closed.append(Closed(value.path, end, closers, self._outline(value, end, closers)))

    def _outline(self, value: Value, end: int, closers: str) -> tuple[str, Path] | None:
        """Without one, each item of a list would cost the time to validate all before it."""
        if self.open and _is_guarded(self.open[-1], "uniqueItems"):
            try:
                meaning = json.dumps(json.loads(self.text[value.start : end], parse_int=float), sort_keys=True)
            except (ValueError, RecursionError):
                return None
            if self._is_repeat(self.open[-1], meaning.replace("-0.0", "0.0"), value.start, end):
                return None
        parts, path, kept_from = [], list(value.path), 0
        for depth, (outer, inner) in enumerate(pairwise([*self.open, value])):
            if not outer.has_independent_items:
                break
            if outer.closer == "]":
                parts.append(self.text[kept_from : outer.start + 1])
                path[depth], kept_from = 0, inner.start
        return ("".join([*parts, self.text[kept_from:end], closers]), tuple(path)) if parts else None


def _is_guarded(value: Value, keyword: str) -> bool:
    return any(guard.keyword == keyword for place in value.places for guard in place.guards)
