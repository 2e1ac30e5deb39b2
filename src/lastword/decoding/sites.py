"""Where a scalar stands in the model's own text, in any family's syntax, and how to write another one there."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lastword.constraints.plan import Document
from lastword.decoding.rule import Rewind
from lastword.decoding.scanner import Path, Scanner
from lastword.decoding.transcript import Transcript
from lastword.schema.places import Values, values_at
from lastword.turn.parser import Parser

_CONTEXT_STEPS = 12
"""Steps before the floor that are read too, for the sign that precedes a value."""
_LAST_WORD = re.compile(r"[-+.\w]*\Z", re.ASCII)
_IN_FENCE = re.compile(r"`[^\n]*\Z")


@dataclass(frozen=True)
class Tail:
    """The last steps of a turn as one marked text. Steps before `floor` may have been streamed, and cannot change."""

    transcript: Transcript
    floor: int

    @cached_property
    def first(self) -> int:
        return max(self.floor - _CONTEXT_STEPS, 0)

    @cached_property
    def text(self) -> str:
        return "".join(step.text for step in self.transcript.steps[self.first :])

    def split(self, text: str) -> tuple[int, str]:
        """For another version of this text: how many of the turn's steps it keeps, and its text after those."""
        kept, kept_end, end = self.first, 0, 0
        for size, step in enumerate(self.transcript.steps[self.first :], self.first + 1):
            if not text.startswith(step.text, end):
                break
            end += len(step.text)
            if step.whole:
                kept, kept_end = size, end
        return kept, text[kept_end:]

    def rewritten(self, text: str, then: str = "") -> Rewind | None:
        """The way to another version of this text. None unless the grammar allows it, and `then` after it."""
        kept, rest = self.split(text)
        encode = self.transcript.plan.vocabulary.encode
        tokens = encode(rest + then)
        if kept < self.floor or self.transcript.matcher_at(kept).try_consume_tokens(tokens) < len(tokens):
            return None
        return Rewind(kept, encode(rest), is_value=True)


@dataclass(frozen=True)
class Site:
    """One scalar of an answer or of a call's arguments, which is being written or is about to be."""

    tail: Tail
    document: Document
    call: int | None
    path: Path
    start: int | None
    """In the tail's text, which may not have reached it yet. None for a string that began before the tail."""
    is_element: bool
    """Whether it stands bare between a call's tags."""
    string: str | None
    """If a string is open: its JSON text so far."""

    @property
    def key(self) -> tuple[int | None, Path]:
        return self.call, self.path

    @cached_property
    def values(self) -> Values:
        return values_at(self.document.compiled.root, self.path)

    @property
    def in_list(self) -> bool:
        return bool(self.path) and isinstance(self.path[-1], int)

    @property
    def quote(self) -> str:
        """What a string starts with here."""
        return "" if self.is_element else self.document.markup.delimiter or '"'


def site_at(tail: Tail, text: str) -> Site | None:
    """The scalar at the end of `text`, which is the tail's text with some more or some less. None between values."""
    transcript = tail.transcript
    parser, scanner = transcript.parser, transcript.scanner
    if text != tail.text:
        parser, scanner = transcript.read_ahead(*tail.split(text))
    if not scanner or parser.in_prose or not (parser.in_data or (scanner.call is None and not scanner.text)):
        return None
    containers = [value for value in scanner.open if value.closer in ("]", "}")]
    path: Path = ()
    if containers:
        parent = containers[-1]
        if parent.closer == "}" and parent.key is None:
            return None
        path = (*parent.path, parent.count if parent.key is None else parent.key)
    string = scanner.text[scanner.open[-1].start + 1 :] if scanner.in_string else None
    is_element = 0 < len(containers) <= scanner.document.markup_levels
    start: int | None
    if is_element:
        if parser.element_size is None:
            return None
        start = len(text) - parser.element_size
    elif string is not None:
        start = _string_start(text.removesuffix(parser.pending), string, scanner.document.markup.delimiter)
    elif (start := _word_start(text, parser, scanner, containers[-1].closer if containers else "")) is None:
        return None
    start = None if start is None or start < 0 else start
    return Site(tail, scanner.document, scanner.call, path, start, is_element, string)


def _string_start(text: str, string: str, delimiter: str) -> int | None:
    """The scanner sees JSON. Where the model's syntax has fewer escapes, the string is found without them."""
    spellings = [string]
    with suppress(ValueError):
        spellings.append(json.loads(f'"{string}"'))
    for spelling in spellings:
        for quote in (delimiter,) if delimiter else "\"'":
            if text.endswith(quote + spelling):
                return len(text) - len(quote + spelling)
    return None


def _word_start(text: str, parser: Parser, scanner: Scanner, closer: str) -> int | None:
    """Of a number or a word, which may still be empty."""
    start = _LAST_WORD.search(text, max(len(text) - 256, 0)).start()  # type: ignore[union-attr]
    if closer:
        return start if text[:start].rstrip().endswith((":", "=") if closer == "}" else ("[", ",")) else None
    if scanner.in_word:
        return len(text) - len(scanner.text) - len(parser.pending)
    return None if scanner.text or parser.pending.strip() or _IN_FENCE.search(text) else len(text)
