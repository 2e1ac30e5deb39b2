"""A compiled turn. Requests share it, so nothing here changes."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from llguidance import LLMatcher

from lastword.constraints.quotable import Prospects
from lastword.core.errors import RequestError
from lastword.core.events import Content, Piece, joined_calls
from lastword.core.quotes import Quotable
from lastword.core.vocabulary import Vocabulary
from lastword.grammar.expr import Expr
from lastword.grammar.walk import Walker
from lastword.schema.places import Values
from lastword.schema.quotes import KEYWORD, WithMoments, quoting
from lastword.schema.source import Schema
from lastword.schema.writer import Compiled
from lastword.turn.graph import Node


class RawStrings(NamedTuple):
    """How a model writes strings with no escapes, as `Vocabulary.exact` gives it."""

    opener: bytes
    closer: bytes
    depth: int
    """Deeper in, they are in quotes again."""


class Markup(NamedTuple):
    """The marked text around a call's values, in a family that does not write them as JSON."""

    delimiter: str = ""
    """On both sides of a string."""
    opener: str = ""
    """Before a key."""
    middles: tuple[str, ...] = ("",)
    """Between a key and its value: for a string, and then any others for the other types."""
    closer: str = ""
    """After a value."""


_JSON = Markup()


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return members


@dataclass(frozen=True)
class Document:
    """The schema of the answer, or of one tool's arguments."""

    field: str
    schema: Schema
    compiled: Compiled
    markup_levels: int = 0
    """How many of its outer levels the model writes as markup, in which whitespace is not layout."""
    raw_strings: RawStrings | None = None
    markup: Markup = _JSON
    quotable: Quotable | None = None
    """Set for one request, if the schema has quotes."""

    def raw_strings_at(self, path: Sized) -> RawStrings | None:
        return self.raw_strings if self.raw_strings and len(path) <= self.raw_strings.depth else None

    @cached_property
    def _quotes(self) -> Container[str] | None:
        """A typed quote is the reading of a span, which the decoder sees to. So any date or time passes here."""
        has_moments = any(Values(tuple(place.shapes)).moment_formats for place in self.compiled.quotes)
        return WithMoments(self.quotable) if self.quotable and has_moments else self.quotable

    def errors(self, text: str) -> list[Any]:
        with quoting(self._quotes):
            return list(self.schema.validator.iter_errors(json.loads(text)))

    def fault(self, text: str) -> str | None:
        try:
            with quoting(self._quotes):
                failure = next(self.schema.failures(json.loads(text, object_pairs_hook=_with_unique_keys)), None)
        except (ValueError, RecursionError) as error:
            return f"{self.field}: the text cannot be read as JSON: {error}"
        return f"{self.field}: {failure}" if failure else None


@dataclass(frozen=True)
class Plan:
    graph: Node
    expr: Expr
    lark: str
    matcher: LLMatcher
    """At the start of the turn. Use a copy."""
    vocabulary: Vocabulary
    answer: Document | None
    tools: Mapping[str, Document]
    constrains_answer: bool
    must_call: bool
    grammar_notes: tuple[str, ...] = ()
    """On the client's GBNF or regex."""
    prospects: Prospects | None = None
    """Set for one request, if it has quotes."""
    left_out: tuple[str, ...] = ()
    """The fields of the answer and the tools that need a quote which this request's text cannot give."""

    @property
    def binding(self) -> bool:
        """Whether the turn owes the client something after its reasoning."""
        return self.constrains_answer or self.must_call

    def documents(self) -> Iterator[Document]:
        yield from filter(None, [self.answer, *self.tools.values()])

    @cached_property
    def has_quotes(self) -> bool:
        return any(document.compiled.quotes for document in self.documents())

    def prospects_in(self, quotable: Quotable) -> Prospects:
        for document in () if quotable.data else self.documents():
            for place in document.compiled.quotes:
                if "null" not in Values(tuple(place.shapes)).types:
                    pointer = next(guard.pointer for guard in place.guards if guard.keyword == KEYWORD)
                    raise RequestError(
                        f"{document.field}: at {pointer}: no message of a user or a tool has text to quote"
                    )
        return Prospects(quotable, (place for document in self.documents() for place in document.compiled.quotes))

    def quoting(self, prospects: Prospects, whole: Plan) -> Plan:
        """A copy for one request. `whole` is the plan before its text ruled anything out."""

        def bound(document: Document) -> Document:
            return replace(document, quotable=prospects.quotable) if document.compiled.quotes else document

        tools = {name: bound(document) for name, document in self.tools.items()}
        kept = {document.field for document in self.documents()}
        left_out = tuple(document.field for document in whole.documents() if document.field not in kept)
        answer = self.answer and bound(self.answer)
        plan = replace(self, answer=answer, tools=tools, prospects=prospects, left_out=left_out)
        vars(plan)["fewest_tokens"] = self.fewest_tokens
        return plan

    @cached_property
    def guarded(self) -> bool:
        return any(document.compiled.is_guarded for document in self.documents())

    @cached_property
    def notes(self) -> tuple[str, ...]:
        own = (f"{document.field}: {note}" for document in self.documents() for note in document.schema.notes)
        cause = f"it is left out of this turn, since no span of the messages fits an {KEYWORD} that it needs"
        return *self.grammar_notes, *own, *(f"{field}: {cause}" for field in self.left_out)

    @cached_property
    def fewest_tokens(self) -> int:
        """The length of the shortest turn."""
        return len(self.vocabulary.encode(Walker(fuel=500_000).shortest(self.expr) or ""))

    def fault(self, pieces: Iterable[Piece]) -> str | None:
        """Why a whole turn is not valid by the client's own schemas, if it is not."""
        pieces = list(pieces)
        if calls := joined_calls(pieces):
            return next(filter(None, (self.tools[call.name].fault(call.arguments) for call in calls)), None)
        content = "".join(piece.text for piece in pieces if isinstance(piece, Content))
        return self.answer.fault(content) if self.answer else None
