"""Ask a model that is still reasoning for its answer, and see how sure it is of that."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from lastword.base.symbols import mark
from lastword.constraints.plan import Plan
from lastword.core.events import CallArguments, CallStarted, Content
from lastword.decoding.branch import Branch, Outcome, Write
from lastword.decoding.rule import Searching
from lastword.decoding.scanner import Path, Scanner
from lastword.decoding.transcript import Transcript
from lastword.schema.places import Place, Values, values_at
from lastword.turn.graph import Identifier

LONGEST = 192
"""Tokens. A longer answer never settles."""
_LAYOUT = re.compile(r"\s|```(?:json)?")

Answer = tuple[tuple[str, tuple[tuple[Path, str | None], ...]], ...]
"""For the answer or for each call: the tool's name, and each scalar's text, which is None for free text."""


class Probe(NamedTuple):
    tokens: tuple[int, ...] = ()
    """What the model wrote after the end of its reasoning."""
    answer: Answer | None = None
    """None if there is nothing to compare."""
    p: float = 0.0
    """Of all its choices outside free text, among those that the constraint allows."""


def can_be_compared(plan: Plan) -> bool:
    """Whether the turn can hold a choice that is not free text."""
    if plan.tools and (len(plan.tools) > 1 or not plan.must_call):
        return True
    roots = [document.compiled.root for document in plan.documents()]
    return any(map(_has_choices, roots)) if roots else plan.constrains_answer


def _has_choices(root: Place) -> bool:
    places = [root]
    for place in places:
        values = Values(tuple(place.shapes))
        types = values.types - {"array", "object"} - ({"string", "null"} if values.is_free_text else set())
        if types and not (values.are_labels and len(values.labels) == 1):
            return True
        places += place.others.union(*place.members.values()).difference(places)
    return False


def probe(transcript: Transcript, closing: Sequence[int], draft: tuple[int, ...]) -> Searching[Probe]:
    """`closing` ends the reasoning, and `draft` is what the last probe wrote."""
    matcher, reader = transcript.matcher.deep_copy(), _Reader(transcript, closing)
    matcher.consume_tokens(list(closing))
    [outcome] = yield [Branch(len(transcript), tuple(closing), Write(reader.is_over, matcher, draft))]
    written = outcome.tokens[len(closing) :]
    is_whole = reader.has_all_values or matcher.is_accepting()
    return Probe(written, reader.answer(), reader.probability(outcome)) if written and is_whole else Probe(written)


class _Reader:
    """Follows what a probe writes."""

    def __init__(self, transcript: Transcript, closing: Sequence[int]) -> None:
        self._transcript, self._plan = transcript, transcript.plan
        self._parser, _ = transcript.read_ahead(len(transcript), self._plan.vocabulary.decode_marked(closing))
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._documents: list[tuple[str, Scanner]] = []
        self._text = ""
        """Content that is not JSON."""
        self._counts: list[bool] = []
        """For each token: whether the model's doubt there is doubt about the answer."""
        self._keys = self._compared_keys()
        self.has_all_values = False

    def _compared_keys(self) -> set[str] | None:
        """Of an answer whose keys are all listed. What follows the last of them need not be written."""
        root = self._plan.answer and self._plan.answer.compiled.root
        if not root or root.others:
            return None
        return {key for key, places in root.members.items() if any(map(_has_choices, places))} or None

    def is_over(self, tokens: Sequence[int]) -> bool:
        was_in_text, vocabulary, token = self._is_in_free_text(), self._plan.vocabulary, tokens[-1]
        self._read(mark(token) if token in vocabulary.markers else self._utf8.decode(vocabulary.pieces[token]))
        self._counts.append(not (was_in_text or self._is_in_free_text()))
        is_prose = bool(self._text) and not self._plan.constrains_answer
        self.has_all_values = self._is_past_compared_keys()
        has_left_reasoning = not self._transcript.parser.in_reasoning
        return is_prose or self.has_all_values or has_left_reasoning or len(self._counts) >= LONGEST

    def _read(self, text: str) -> None:
        for piece in self._parser.feed(text):
            if isinstance(piece, CallStarted):
                self._documents.append((piece.name, Scanner(self._plan.tools[piece.name], piece.index)))
            elif isinstance(piece, Content) and self._plan.answer and not self._documents:
                self._documents.append(("", Scanner(self._plan.answer)))
            if isinstance(piece, CallArguments) or (isinstance(piece, Content) and self._plan.answer):
                scanner = self._documents[-1][1]
                scanner.scalars = scanner.scalars or []
                scanner.feed(piece.text)
            elif isinstance(piece, Content):
                self._text += piece.text

    def _is_past_compared_keys(self) -> bool:
        if self._keys is None or not self._documents or self._documents[0][0]:
            return False
        scanner = self._documents[0][1]
        written = {path[0] for path, _, _ in scanner.scalars or ()} - {value.path[0] for value in scanner.open[1:]}
        return self._keys <= written

    def _is_in_free_text(self) -> bool:
        if isinstance(self._parser.node, Identifier):
            return True
        scanner = self._documents[-1][1] if self._documents else None
        return bool(
            scanner and scanner.in_string and scanner.open[-1].closer == '"' and _is_free(scanner, scanner.path)
        )

    def answer(self) -> Answer | None:
        if not self._documents:
            return ((self._text, ()),) if self._plan.constrains_answer else None
        answer = tuple((name, _scalars(scanner)) for name, scanner in self._documents)
        name, scalars = answer[0]
        return answer if name or not scalars or any(text for _, text in scalars) else None

    def probability(self, outcome: Outcome) -> float:
        """Another token is doubt only if it contradicts the text that followed. Layout contradicts nothing."""
        written = outcome.tokens[-len(outcome.distributions) :]
        texts = [self._plain(token) for token in written]
        shares = []
        for index, distribution in enumerate(outcome.distributions):
            if texts[index] and self._counts[index : index + 1] != [False]:
                rest = "".join(texts[index:])
                others = ((self._plain(token), share) for token, share in distribution.allowed.items())
                unlisted = 1 - sum(distribution.allowed.values())
                against = sum(share for text, share in others if not (rest.startswith(text) or text.startswith(rest)))
                shares.append(max(1 - against - unlisted, 0.0))
        return math.prod(shares)

    def _plain(self, token: int) -> str:
        return _LAYOUT.sub("", self._plan.vocabulary.marked_text(token))


def _is_free(scanner: Scanner, path: Path) -> bool:
    return values_at(scanner.document.compiled.root, path).is_free_text


def _scalars(scanner: Scanner) -> tuple[tuple[Path, str | None], ...]:
    """In the order of their paths, since the order of keys is no part of an answer."""
    if scanner.in_word:  # An answer that is a bare number has no sign after it.
        scanner.feed(" ")
    texts = ((path, scanner.text[start:end]) for path, start, end in scanner.scalars or ())
    compared = ((path, None if text[0] == '"' and _is_free(scanner, path) else text) for path, text in texts)
    return tuple(sorted(compared, key=str))
