"""For closing: an ending in which each quote is a span of the request's text. The grammar does not know that text."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import islice

from lastword.base.symbols import spell, symbols
from lastword.decoding.endings import FUEL
from lastword.decoding.rules.begun_quote import BegunQuote, unescaped
from lastword.decoding.scanner import Path, Scanner
from lastword.decoding.transcript import Transcript
from lastword.grammar.expr import Expr
from lastword.grammar.walk import Walker
from lastword.schema.places import is_quote, string_limits, values_at
from lastword.schema.shapes import Shape

_MOST_COMPLETIONS = 192


class QuotedEndings:
    def __init__(self, transcript: Transcript, walker: Walker) -> None:
        assert transcript.plan.prospects
        self._transcript, self._prospects, self._walker = transcript, transcript.plan.prospects, walker
        self._completions: dict[tuple[str, bytes], list[str]] = {}

    def ending(self, point: int, state: Expr, propose: Callable[[Expr], str]) -> str:
        """It follows what `propose` gives for a state up to the next quote, writes that, and asks again."""
        parser, scanner = self._transcript.read_ahead(point, "")
        ahead, written = symbols(propose(state)), []
        filled: Path | None = None
        while ahead:
            if scanner and filled is None and (rest := self._through_quote(scanner, state)) is not None:
                ahead, filled = symbols(rest), scanner.path
            written.append(text := spell(ahead.pop(0)))
            state = self._walker.after(state, text)
            for piece in parser.feed(text):
                scanner, _ = self._transcript.scanned(scanner, piece)
            if scanner and filled is not None and (scanner.path != filled or not scanner.open):
                ahead, filled = symbols(propose(state)), None
        return "".join(written)

    def _through_quote(self, scanner: Scanner, state: Expr) -> str | None:
        """If a quote is open or about to be: the rest of it, and then the shortest ending."""
        self._walker.fuel = max(self._walker.fuel, FUEL // 10)
        for text in self._spellings(scanner):
            if (ending := self._walker.shortest(self._walker.after(state, text))) is not None:
                return text + ending
        return None

    def _spellings(self, scanner: Scanner) -> Iterator[str]:
        if not scanner.open:
            return
        document, value, path = scanner.document, scanner.open[-1], scanner.path
        raw, is_open = document.raw_strings_at(path), scanner.in_string and value.closer == '"'
        # Where a raw string may also be of another type, the parser holds it back until it can tell.
        if not (is_open or (raw and not raw.opener and path != value.path)):
            return
        begun = unescaped(scanner.text[value.start + 1 :].encode())[0] if is_open else b""
        shapes = filter(is_quote, values_at(document.compiled.root, path).shapes)
        found = [text for shape in shapes for text in self._shortest_completions(shape, begun)]
        if any(guard.keyword == "uniqueItems" for guard in document.compiled.guards):
            found.sort(key=lambda text: _quoted(begun.decode(errors="ignore") + text) in scanner.text)
        for text in found:
            escaped = _quoted(text)[1:-1]
            yield from [text] if raw else (escaped, escaped.replace('\\"', '"').replace("'", "\\'"))

    def _shortest_completions(self, shape: Shape, begun: bytes) -> list[str]:
        if (key := (string_limits(shape), begun)) not in self._completions:
            quote = BegunQuote(self._prospects.quotable.data, begun, shape.length[0], self._prospects.spans_of(shape))
            found = dict.fromkeys(islice(quote.completions(), _MOST_COMPLETIONS))
            self._completions[key] = sorted(found, key=lambda text: (len(_quoted(text).encode()), not text.isalnum()))
        return self._completions[key]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
