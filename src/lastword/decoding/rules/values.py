"""Never splice a value: where the model's favourite is refused in a scalar, find out what it meant, and write that.

This rule notices where a value needs correcting, and holds it back from a stream. `searches/values` decides the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from lastword.base.symbols import MARK
from lastword.core.vocabulary import Vocabulary
from lastword.decoding.corrections import Correction, Corrections
from lastword.decoding.endings import Endings
from lastword.decoding.rule import Action, Rewind, Rule, Search, Searching, Wish
from lastword.decoding.rules.begun_quote import unescaped
from lastword.decoding.rules.escapes import escaped, open_escape
from lastword.decoding.rules.guards import Guards
from lastword.decoding.rules.quotes import Quotes
from lastword.decoding.sampler import Logits, Mask
from lastword.decoding.scanner import Path, Scanner
from lastword.decoding.searches.values.correcting import Corrector, Decision
from lastword.decoding.searches.values.hearing import LONGEST, Heard, find_value, hear
from lastword.decoding.searches.values.mentions import Mentions
from lastword.decoding.sites import Site, Tail, site_at
from lastword.decoding.transcript import Transcript
from lastword.readings.numbers import read_numbers
from lastword.schema.outline import abridged
from lastword.schema.places import Values as Allowed
from lastword.schema.places import values_at

MOST_UNREAD = 16
"""After so many values that had no use in one turn, the model is no longer heard out. Its values are still reported."""
_LONGEST_HELD = 2 * LONGEST
"""Tokens, for a key and its value."""
_NULL = re.compile(r"\s*(?:null|None|nil|undefined|N/A|[nN]\w{0,2}\Z)")
_NO_VALUE = re.compile(r"\s*(?:[]}),]|\Z)")
BEFORE_A_VALUE = re.compile(r"[:=\[,>\n\udc00-\udfff]")
_AFTER_A_NUMBER = re.compile(r"\d(?:,(?=\d)| (?=[^]\s}),\"']))")
_PLAIN_NUMBER = re.compile(r"\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?\s*")
_GROUPED = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")


class Values(Rule):
    def __init__(self, transcript: Transcript, endings: Endings, guards: Guards, quotes: Quotes | None) -> None:
        self.corrections: Corrections = {}
        self._transcript, self._endings, self._guards, self._quotes = transcript, endings, guards, quotes
        self._vocabulary: Vocabulary = transcript.plan.vocabulary
        self._mentions = Mentions(transcript.task.request)
        self._floor = len(transcript)
        """The earliest step to which a correction may go back."""
        self._ending: tuple[int, bytes] | None = None
        """The step after a value that this rule has written, and the bytes that may start its token."""
        self._is_own_rewind = False
        self._unread = 0
        self._last_place: tuple[Scanner, Path, Allowed] | None = None

    # What is held back.

    @property
    def hold(self) -> int | None:
        return self._floor if self._transcript.scanner and self._transcript.in_data else None

    def appended(self) -> None:
        steps, scanner = self._transcript.steps, self._transcript.scanner
        if not (scanner and self._transcript.in_data):
            self._floor = len(steps)
        elif not self._is_in_free_text(scanner):
            floor = max(self._floor, len(steps) - _LONGEST_HELD)
            while scanner.member_start and floor < len(steps) - 1:
                if steps[floor].scanner is scanner and steps[floor].offset >= scanner.member_start:
                    break
                floor += 1
            self._floor = floor
        elif open_escape(scanner.text) is None and not self._transcript.parser.pending:
            self._floor = len(steps)

    def _is_in_free_text(self, scanner: Scanner) -> bool:
        """Such a string is never taken back, so it is streamed as it comes."""
        if not (scanner.in_string and (value := scanner.open[-1]).closer == '"'):
            return False
        if not self._last_place or self._last_place[:2] != (scanner, value.path):
            self._last_place = scanner, value.path, values_at(scanner.document.compiled.root, value.path)
        least = self._last_place[2].free_text_from
        return least is not None and len(scanner.text) - value.start > least

    def rewound(self, size: int) -> None:
        self._floor = min(self._floor, size)
        if self._is_own_rewind:
            for correction in self.corrections.values():
                correction.step = min(correction.step, size)
        else:
            self._ending = None
            self.corrections = {key: each for key, each in self.corrections.items() if each.step <= size}
        self._is_own_rewind = False

    def asks_model(self) -> bool:
        """Whether the model's own next token has to be seen. Forcing it would hide a refusal inside a value."""
        if not self._transcript.scanner or self._transcript.parser.in_prose:
            return False
        tail = Tail(self._transcript, self._floor)
        if not (site := site_at(tail, tail.text)):
            return tail.text[-1:] == "," and tail.text[-2:-1].isdigit() and self._transcript.in_data
        return site.values.has_scalars and not (self._is_decided(site) or self._is_closing(site))

    def _is_closing(self, site: Site) -> bool:
        """Whether the model has begun the tag that closes a valid value."""
        closer, written = site.document.markup.closer * site.is_element, site.tail.text[site.start :]
        begun = next((size for size in range(len(closer) - 1, 0, -1) if written.endswith(closer[:size])), 0)
        return bool(begun) and self._transcript.allows(self._vocabulary.encode(closer[begun:]))

    def _is_decided(self, site: Site) -> bool:
        return site.key in self.corrections and not self.corrections[site.key].is_left_out

    # A refused wish.

    def before_choice(self, wish: Wish) -> Action | None:
        transcript = self._transcript
        if not transcript.scanner or transcript.parser.in_prose or self._would_lengthen(wish.token):
            return None
        quotes = self._quotes
        if not (wish.is_refused or wish.token in self._guards.banned() or (quotes and quotes.refuses(wish.token))):
            return None
        tail = Tail(transcript, self._floor)
        text = "" if wish.token in transcript.task.ends else self._vocabulary.marked_text(wish.token)
        for size in self._refused_at(text, wish):
            site = site_at(tail, before := tail.text + text[:size])
            if not (site and before[site.start :].strip()) and _AFTER_A_NUMBER.match(tail.text + text, len(before) - 2):
                site = site_at(tail, before := before[:-1])
            if site:
                return self._on_refusal(site, wish, before, (tail.text + text)[len(before) :])
        return None

    def _refused_at(self, text: str, wish: Wish) -> Iterator[int]:
        """Where in the wish's text the fault may lie."""
        if self._transcript.in_character or wish.token in self._vocabulary.markers:
            yield 0
        elif wish.is_refused:
            yield len(self._transcript.allowed_start(text))
        elif scanner := self._transcript.scanner:
            yield from _value_starts(text, scanner)

    def _on_refusal(self, site: Site, wish: Wish, before: str, rest: str) -> Action | None:
        if self._may_escape(site, rest) and (rewind := escaped(site.tail, before, rest)):
            return rewind
        written = before[site.start :] if site.start is not None else site.string or ""
        if self._is_decided(site) or not self._is_a_value(site, written, rest):
            return None
        least = site.values.free_text_from
        if site.string is not None and least is not None and len(site.string) >= least:
            return self._cut(site, before, rest)
        rejected = self._guards.rejected_since(site.tail.split(before[: site.start])[0])
        if site.start is None or rejected or self._unread >= MOST_UNREAD:
            wanted = rejected[0].strip('"') if rejected and rejected[0] else (written + rest).strip(' \n"')
            return self._apply(site, Decision(Correction(abridged(self._vocabulary.spelled(wanted)), True)))
        corrector = self._corrector(site, before)
        is_quote = site.values.is_typed_quote and not _NULL.match(written + rest)
        return Search(self._search(site, corrector.quoted(wish, rejected) if is_quote else corrector.refused(wish)))

    def _may_escape(self, site: Site, rest: str) -> bool:
        if site.string is None or site.quote != '"' or self._guards.banned():
            return False
        text, begun = unescaped(site.string.encode())
        return (
            not site.values.has_text_quotes
            or text + begun + rest[:1].encode(errors="replace") in self._mentions.quotable.data
        )

    def _is_a_value(self, site: Site, written: str, rest: str) -> bool:
        """Whether the model is at a scalar here, and not at a container, at the end of one, or at mere layout."""
        values, text = site.values, (written + rest).lstrip()
        if not rest and (site.string is not None or not text):  # It wants to end its turn, which is for steering.
            return False
        closer = site.document.markup.closer if site.is_element else site.quote
        if MARK.match(text) and not text.startswith(closer[:2]):
            return False
        if site.is_element:
            return not (text[:1] in ("[", "{") and values.types & {"array", "object"}) and values.has_scalars
        if _NO_VALUE.match(text):
            return False
        if values.is_free_text and not site.path and text[:1].isalpha():  # Words before the answer are not the answer.
            return bool(_NULL.match(text))
        return values.has_scalars or bool(_NULL.match(text))

    def _cut(self, site: Site, before: str, rest: str) -> Action | None:
        """Free text is refused only at its `maxLength`, where it ends with no branch."""
        if all(shape.length[1] is None for shape in site.values.shapes) or rest[0] == (site.quote or "\n")[0]:
            return None
        wanted = abridged(self._vocabulary.spelled((site.string or "") + rest))
        rewind = site.tail.rewritten(before) if before != site.tail.text else None
        return self._apply(site, Decision(Correction(wanted, is_overruled=True), rewind))

    # A token that the grammar allows.

    def before_append(self, token: int) -> Action | None:
        transcript, scanner = self._transcript, self._transcript.scanner
        if not scanner or transcript.parser.in_prose or token in transcript.task.ends:
            return None
        text = self._vocabulary.marked_text(token)
        tail = Tail(transcript, self._floor)
        if text[:1].isdigit() and not scanner.in_string and transcript.steps and transcript.steps[-1].text[-1:] == ",":
            return self._after_a_comma_in_a_list(tail, token, text)
        for size in _value_starts(text, scanner) if scanner.document.compiled.reads_valid_values else ():
            before = tail.text + text[:size]
            if not (site := site_at(tail, before)) or site.start is None or self._is_decided(site):
                continue
            written = (tail.text + text)[site.start :]
            if site.values.is_typed_quote and _begins_a_typed_quote(site, written):
                rejected = self._guards.rejected_since(tail.split(before[: site.start])[0])
                wish = Wish(token, is_refused=False)
                return Search(self._search(site, self._corrector(site, before).quoted(wish, rejected)))
            if site.values.is_number_or_text and (heard := find_value(site, written)):
                is_text = heard.is_quoted or site.is_element
                if is_text and not _PLAIN_NUMBER.fullmatch(heard.text):
                    return Search(self._as_a_number(site, self._corrector(site, before), heard))
        return None

    def _as_a_number(self, site: Site, corrector: Corrector, heard: Heard) -> Searching[Action | None]:
        """A client that takes a number or a string, as for a `Decimal`, cannot read `"$310.00"`."""
        decision = yield from corrector.respelled_as_number(heard)
        return self._apply(site, decision) if decision else None

    def _after_a_comma_in_a_list(self, tail: Tail, token: int, text: str) -> Action | None:
        """`[1,250]` is valid as two items. It is one if the messages have it and the list spaces its commas."""
        site = site_at(tail, before := tail.text[:-1]) if tail.text[-2:-1].isdigit() else None
        if not site or site.start is None or not site.in_list or self._is_decided(site):
            return None
        begun = f"{tail.text[site.start :]}{text[:1]}".lstrip("-")
        is_mentioned = re.search(rb"(?<![\d,])%b\d\d(?!\d)" % re.escape(begun.encode()), self._mentions.quotable.data)
        return Search(self._as_one_item(site, self._corrector(site, before), token)) if is_mentioned else None

    def _as_one_item(self, site: Site, corrector: Corrector, token: int) -> Searching[Action | None]:
        heard, text, p = yield from hear(site, Wish(token, is_refused=False))
        assert site.start is not None
        if not (
            heard and _GROUPED.fullmatch(heard.text.lstrip("-")) and self._mentions.has(read_numbers(heard.text)[0])
        ):
            return None
        is_spaced = text[: site.start][-1:].isspace() or text[site.start + heard.end :].startswith((", ", ",\n"))
        return self._apply(site, (yield from corrector.decide(heard, p))) if is_spaced or "." in heard.text else None

    # The outcome.

    def _corrector(self, site: Site, before: str) -> Corrector:
        siblings = (path for (call, path), each in self.corrections.items() if each.is_left_out and call == site.call)
        left_out = [str(path[-1]) for path in siblings if path[:-1] == site.path[:-1]]
        return Corrector(site, before[: site.start], self._mentions, self._endings, left_out)

    def _search(self, site: Site, deciding: Searching[Decision]) -> Searching[Action | None]:
        return self._apply(site, (yield from deciding))

    def _apply(self, site: Site, decision: Decision) -> Rewind | None:
        correction, rewind, ends_with = decision
        size = len(self._transcript)
        if correction:
            correction.step = rewind.size if rewind else size
            self.corrections[site.key] = correction
            self._unread += not rewind
        if rewind and ends_with:
            self._ending = rewind.size + len(rewind.tokens), ends_with
        self._is_own_rewind = bool(rewind and (rewind.size < size or rewind.tokens))
        return rewind if self._is_own_rewind else None

    # The sign after a value that this rule has written.

    @property
    def _is_at_ending(self) -> bool:
        return self._ending is not None and self._ending[0] == len(self._transcript)

    def _would_lengthen(self, token: int) -> bool:
        """Whether `token` would add to the value that this rule has just written."""
        if not (self._ending and self._is_at_ending) or token in self._vocabulary.markers:
            return False
        piece = self._vocabulary.pieces[token]
        return piece[:1] != b'"' if self._ending[1] == b'"' else piece[:1].isalnum() or piece[:1] == b"."

    def narrow(self, logits: Logits, mask: Mask) -> Mask:
        if not (self._ending and self._is_at_ending):
            return mask
        enders = self._vocabulary.starting_with(self._ending[1])
        return mask.only(token for token in (*enders, *self._vocabulary.markers) if token in mask) or mask

    def vetoes(self, token: int) -> bool:
        """As `narrow` does, for an engine that samples for itself."""
        return self._would_lengthen(token)


def _value_starts(text: str, scanner: Scanner) -> Iterator[int]:
    """The places in a token's text at which a value may stand: its start, and after each sign that may precede one.

    Spaces before a value are the model's layout. If a rewritten value lost them, the model would go on in another.
    """
    for start in (0, *(found.end() for found in BEFORE_A_VALUE.finditer(text) if text[found.end() :].strip())):
        is_layout = text[start:].strip() and not (scanner.in_string or scanner.in_word)
        yield len(text) - len(text[start:].lstrip(" ")) if is_layout else start


def _begins_a_typed_quote(site: Site, written: str) -> bool:
    text = written.lstrip()
    if site.values.has_text_quotes and not re.match(r"-?\d", text):
        return False
    is_null = "null".startswith(text[:4]) or "None".startswith(text[:4])
    return not (is_null or _NO_VALUE.match(text))
