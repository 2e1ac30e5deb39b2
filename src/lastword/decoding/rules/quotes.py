"""Hold a string under `x-quote` to the text that it may quote, while it is being written.

The grammar knows nothing of that text, so that it can be cached. Here its mask is narrowed, among the likeliest tokens.
What slips through, such as a token that opens the string and goes on, is taken back at once. A guard checks the whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lastword.core.errors import RequestError
from lastword.decoding.rule import Rewind, Rule
from lastword.decoding.rules.begun_quote import BegunQuote, unescaped
from lastword.decoding.rules.guards import Guards
from lastword.decoding.sampler import Logits, Mask
from lastword.decoding.scanner import Scanner
from lastword.decoding.transcript import Transcript
from lastword.schema.outline import pointer_to
from lastword.schema.places import Values, is_quote, values_at
from lastword.schema.shapes import NUMBERS

_TRIED_AT_ONCE = (64, 1024, None)
_NEGLIGIBLE = 12.0
"""Logits below the best token that fits."""
_FEW_LETTERS = 4
_WORDS = {"null": (b"null", b"None"), "boolean": (b"true", b"false", b"True", b"False")}
_CONTAINERS = {b"[": "array", b"{": "object"}
_NUMBER = re.compile(rb"[-+.\deE]*")


class _Writing(NamedTuple):
    quotes: list[BegunQuote]
    """One for each branch of the schema that it has not strayed from."""
    held: bytes
    """What the model has written beyond the quote so far: a part of an escape, a character or a closer."""
    closer: bytes
    is_raw: bool
    other_types: frozenset[str]
    """What it may still turn out to be, if not a string."""
    may_start_again: bool
    """It has only a few letters so far, and any word of the text would do in their place."""


class Quotes(Rule):
    def __init__(self, transcript: Transcript, guards: Guards) -> None:
        self._guards = guards
        self._transcript = transcript
        self._vocabulary = transcript.plan.vocabulary
        assert transcript.plan.prospects
        self._prospects = transcript.plan.prospects

    def after_token(self) -> Rewind | None:
        writing = self._writing()
        return self._retreat() if writing and not (writing.quotes or writing.other_types) else None

    def at_dead_end(self) -> Rewind | None:
        return self._retreat() if self._writing() else None

    def _retreat(self) -> Rewind:
        scanner = self._transcript.scanner
        assert scanner
        cause = f"{scanner.document.field}: no span of the messages fits the x-quote at {pointer_to(*scanner.path)}"
        if self._transcript.task.continued and not self._transcript.generated:
            raise RequestError(f"messages: the last message breaks {cause}")
        return self._guards.retreat_further(cause)

    def refuses(self, token: int) -> bool:
        writing = self._writing()
        return writing is not None and not self._fits(writing, writing.held + self._vocabulary.exact_piece(token))

    def narrow(self, logits: Logits, mask: Mask) -> Mask:
        """Empty at a dead end."""
        if not (writing := self._writing()):
            return mask
        # Where the likeliest token is refused, as `Sixties` for `sixties`, the quote must be whole words.
        if self._guards.banned() or not self._fits(
            writing, writing.held + self._vocabulary.exact_piece(mask.best(logits))
        ):
            words = writing._replace(quotes=_alive(quote.in_whole_words() for quote in writing.quotes))
            if words.quotes and (fitting := self._likeliest(words, logits, mask)):
                return mask.only(fitting)
            if writing.may_start_again:
                return mask.only([])
        return mask.only(self._likeliest(writing, logits, mask))

    def _likeliest(self, writing: _Writing, logits: Logits, mask: Mask) -> list[int]:
        """The likeliest tokens that go on with the quote or end it."""
        tried = 0
        for count in _TRIED_AT_ONCE:
            ranked, fitting, floor = mask.top(logits, count or len(logits)), [], -float("inf")
            for logit, token in ranked[tried:]:
                if logit < floor:
                    break
                if self._fits(writing, writing.held + self._vocabulary.exact_piece(token)):
                    floor = max(floor, logit - _NEGLIGIBLE)
                    fitting.append(token)
            if fitting or len(ranked) < (count or 0):
                break
            tried = len(ranked)
        return fitting

    @staticmethod
    def _fits(writing: _Writing, spelled: bytes) -> bool:
        quotes, _, closer, is_raw, other_types, _ = writing
        if _CONTAINERS.get(spelled[:1]) in other_types:
            return True
        words = [word for kind in other_types for word in _WORDS.get(kind, ())]
        if other_types & NUMBERS and (number := _NUMBER.match(spelled)[0]):  # type: ignore[index]
            words.append(number)
        if any((word + closer).startswith(spelled[: len(word + closer)]) for word in words):
            return True
        return any((quote.takes_raw if is_raw else quote.takes_escaped)(spelled, closer) for quote in quotes)

    def _writing(self) -> _Writing | None:
        """None unless the model is in a value that has to be a quote."""
        transcript, scanner = self._transcript, self._transcript.scanner
        if not (scanner and scanner.open and scanner.document.quotable and transcript.in_data):
            return None
        document, value = scanner.document, scanner.open[-1]
        is_open = scanner.in_string and value.closer == '"'
        path = value.path if is_open else scanner.path
        raw = document.raw_strings_at(path)
        # Where a raw string may also be of another type, the parser holds it back until it can tell.
        if not (is_open or (raw and not raw.opener and path != value.path)):
            return None
        values = values_at(document.compiled.root, path)
        if not values.has_only_quotes:
            return None
        written, begun = unescaped(scanner.text[value.start + 1 :].encode()) if is_open else (b"", b"")
        held = begun + self._vocabulary.exact(transcript.parser.pending) + transcript.half_character
        closer = raw.closer if raw else self._opening_quote(scanner)
        quotes = _alive(self._quotes(values, written))
        may_start_again = written.isalnum() and len(written) <= _FEW_LETTERS and values.takes_any_word
        return _Writing(quotes, held, closer, bool(raw), frozenset() if is_open else values.types, may_start_again)

    def _quotes(self, values: Values, written: bytes) -> Iterator[BegunQuote]:
        for shape in filter(is_quote, values.shapes):
            yield BegunQuote(self._prospects.quotable.data, written, shape.length[0], self._prospects.spans_of(shape))
        for label in Values(tuple(shape for shape in values.shapes if not is_quote(shape))).labels:
            if isinstance(label.value, str):  # A constant is a quote of the whole of itself.
                yield BegunQuote(label.value.encode(), written, len(label.value))

    def _opening_quote(self, scanner: Scanner) -> bytes:
        """Some models write Python's strings, which the scanner sees as JSON."""
        steps, start = self._transcript.steps, scanner.open[-1].start
        index = len(steps) - 1
        while index and steps[index - 1].scanner is scanner and steps[index - 1].offset > start:
            index -= 1
        # What the step wrote inside the string may hold quotes of the other kind.
        inside = unescaped(scanner.text[start + 1 : steps[index].offset].encode())[0].decode(errors="ignore")
        before = steps[index].text.removesuffix(inside)
        return b"'" if before.rfind("'") > before.rfind('"') else b'"'


def _alive(quotes: Iterable[BegunQuote]) -> list[BegunQuote]:
    return [quote for quote in quotes if not quote.has_strayed]
