"""The only parser: it follows a turn's graph over marked text, however that is cut into pieces."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable
from copy import copy

from lastword.core.events import CallArguments, CallStarted, Content, Piece, Reasoning
from lastword.schema.respelling import Respeller
from lastword.turn.cursor import Cursor, Reading
from lastword.turn.graph import END, ID_CHARACTERS, Arguments, ConstrainedAnswer, Fork, Identifier, Node, Prose
from lastword.turn.slips import Slips

_ID = re.compile(f"[{ID_CHARACTERS}]*")
_OFF_THE_GRAPH = Prose(is_reasoning=False, exits={}, may_end=True, trim_start=False)
"""A client's grammar for the whole turn may allow more than the format does."""


class Parser:
    def __init__(
        self,
        start: Node,
        spelled: Callable[[str], str],
        stops: tuple[str, ...] = (),
        keep_raw: bool = False,
        given: int = 0,
    ) -> None:
        """The first `given` characters are the client's own: they are not respelled, and hold no stop string."""
        self.node = start
        self.stopped_by: str | None = None
        self.slips: Slips | None = None
        """Those of the calls' format, from the first call on."""
        self.raw: list[str] = []
        self._spelled = spelled
        self._stops = stops
        self._given = given
        self._keeps_raw = keep_raw
        self._cursor = Cursor((lambda text: self.raw.append(spelled(text))) if keep_raw else None)
        self._pieces: list[Piece] = []
        self._kinds_seen: set[type[Piece]] = set()
        self._calls = 0
        self._respeller: Respeller | None = None
        self._run = self._follow()
        next(self._run, None)

    @property
    def in_reasoning(self) -> bool:
        return isinstance(self.node, Prose) and self.node.is_reasoning

    @property
    def in_prose(self) -> bool:
        return isinstance(self.node, Prose)

    @property
    def in_data(self) -> bool:
        """Whether it is in a constrained answer or in a call's arguments."""
        return isinstance(self.node, ConstrainedAnswer | Arguments)

    @property
    def element_size(self) -> int | None:
        """While it reads a value that stands between tags: how many characters have come since the opening tag."""
        start = self._cursor.element_start
        return None if start is None else self._cursor.position + len(self.pending) - start

    @property
    def has_content(self) -> bool:
        return Content in self._kinds_seen

    @property
    def pending(self) -> str:
        """Text whose meaning depends on what follows."""
        return self._cursor.pending

    def copy(self) -> Parser | None:
        """Another parser at the same place. That can be had only in markup and in a constrained answer."""
        if not isinstance(self.node, Fork | ConstrainedAnswer) or self._cursor.ended:
            return None
        other = Parser(self.node, self._spelled, self._stops, self._keeps_raw, self._given)
        other.stopped_by, other._kinds_seen, other._calls = self.stopped_by, set(self._kinds_seen), self._calls
        other._cursor.pending, other._cursor.position = self._cursor.pending, self._cursor.position
        other._respeller, other.slips = copy(self._respeller), self.slips
        return other

    def feed(self, marked: str) -> list[Piece]:
        self._cursor.pending += marked
        next(self._run, None)
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self, cut: bool = False) -> list[Piece]:
        """In a turn that was cut off, what may be the start of markup is dropped."""
        self._cursor.ended, self._cursor.cut = True, cut
        pieces = self.feed("")
        if self.stopped_by is None:
            self._cursor.take(len(self.pending))
        return pieces

    def _follow(self) -> Reading[None]:
        while self.node is not END:
            match node := self.node:
                case Fork():
                    self.node = yield from self._fork(node)
                case Prose():
                    self.node = yield from self._prose(node)
                case ConstrainedAnswer():
                    self.node = yield from self._answer(node)
                case Arguments():
                    self.node = yield from self._arguments(node)
                case Identifier():
                    while _ID.fullmatch(self.pending) and not self._cursor.ended:
                        yield
                    self._cursor.take(len(self.pending) - len(_ID.sub("", self.pending, count=1)))
                    self.node = node.then

    def _fork(self, fork: Fork) -> Reading[Node]:
        spelling = yield from self._cursor.peek(fork.edges)
        unfinished = any(edge.startswith(self.pending) and edge != self.pending for edge in fork.edges)
        if unfinished and (self._cursor.cut or spelling is None):
            return END
        if spelling is None:
            return _OFF_THE_GRAPH
        self._cursor.take(len(spelling))
        return fork.edges[spelling]

    def _prose(self, prose: Prose) -> Reading[Node]:
        kind = Reasoning if prose.is_reasoning else Content
        lead = "\n\n" if kind in self._kinds_seen else ""
        at_start, space = True, ""

        def emit(text: str) -> None:
            """Whitespace waits for more text, because none is kept beside markup."""
            nonlocal at_start, space
            text = text.lstrip() if at_start and prose.trim_start else space + text
            words = text.rstrip() if prose.exits else text
            space = text[len(words) :]
            if words:
                self._emit(kind, lead * at_start + words)
                at_start = False

        stops = () if prose.is_reasoning else self._stops
        found = yield from self._cursor.until((*prose.exits, *stops), emit)
        while found in stops and self._cursor.position < self._given:
            emit(self._cursor.take(1))
            found = yield from self._cursor.until((*prose.exits, *stops), emit)
        if found in prose.exits:
            self._cursor.take(len(found))
            return prose.exits[found]
        if found is None and not (self._cursor.cut and any(edge.startswith(self.pending) for edge in prose.exits)):
            emit(self._cursor.take(len(self.pending)))
        if not prose.is_reasoning:
            self._emit(Content, space)
        self.stopped_by = found
        return END

    def _answer(self, answer: ConstrainedAnswer) -> Reading[Node]:
        """The closing markup counts only at the very end, since the answer may hold it too."""
        self._respeller = Respeller(answer.spelling, self._given) if answer.spelling else None
        while True:
            respell = self._respeller.feed if self._respeller else str
            held = next(n for n in range(len(answer.close), -1, -1) if self.pending.endswith(answer.close[:n]))
            self._emit(Content, self._cursor.take(len(self.pending) - held, respell))
            if self._cursor.ended:
                return END
            yield

    def _arguments(self, arguments: Arguments) -> Reading[Node]:
        index, self._calls = self._calls, self._calls + 1
        self.slips = arguments.slips
        self._respeller = Respeller(arguments.spelling) if arguments.spelling else None
        respell = self._respeller.feed if self._respeller else str

        def emit(text: str) -> None:
            if text := respell(text):
                self._pieces.append(CallArguments(index, text))

        self._pieces.append(CallStarted(index, arguments.tool, f"call_{secrets.token_hex(12)}"))
        yield from arguments.read(self._cursor, emit)
        return END if self._cursor.ended else arguments.then

    def _emit(self, kind: type[Reasoning | Content], text: str) -> None:
        if text:
            self._kinds_seen.add(kind)
            self._pieces.append(kind(self._spelled(text)))
