"""Decide what becomes of one value that the constraint refuses, or that has to be a typed quote."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from lastword.core.errors import ConstraintError
from lastword.core.events import Alternative, Source
from lastword.decoding.corrections import Correction
from lastword.decoding.endings import Endings
from lastword.decoding.rule import Rewind, Searching, Wish
from lastword.decoding.searches.values import meanings as read
from lastword.decoding.searches.values.hearing import Heard, Hearing, hear, probability, repeats_schema
from lastword.decoding.searches.values.leaving_out import is_optional, leave_out
from lastword.decoding.searches.values.likeliest import likeliest
from lastword.decoding.searches.values.meanings import Meaning, Value, as_json
from lastword.decoding.searches.values.mentions import Mentions
from lastword.decoding.searches.values.own_span import Readings, own_span
from lastword.decoding.sites import Site
from lastword.readings.words import means_none
from lastword.schema.nearest import broken_rule, nearest_numbers
from lastword.schema.numbers import spelled
from lastword.schema.outline import abridged, pointer_to
from lastword.schema.shapes import NUMBERS, Scalar, scalar_of

AFTER_A_WORD = b",]})\n"
_SMALL_NUMBER = 10
_SURE = 0.9
"""A small whole number stands in many texts by chance. Unless it is near its key, the model must be this sure of it."""
_FEW_LETTERS = 4
_NONE_IN_QUOTES = ("", "N/A", "null", "None")


class Decision(NamedTuple):
    correction: Correction | None = None
    """None if the value is as the model wrote it."""
    rewind: Rewind | None = None
    """None if the model goes on under the mask."""
    ends_with: bytes = b""
    """After the rewind, the next token has to start with one of these bytes, which end the value."""


class Corrector:
    """For one value. `lead` is the tail's text up to it."""

    def __init__(self, site: Site, lead: str, mentions: Mentions, endings: Endings, left_out: Collection[str]) -> None:
        self._site, self._lead, self._mentions, self._endings, self._left_out = site, lead, mentions, endings, left_out
        self._values = site.values
        self._task = site.tail.transcript.task

    def refused(self, wish: Wish) -> Searching[Decision]:
        heard, text, p = yield from hear(self._site, wish)
        if repeats_schema(text[len(self._lead) :]):  # That is no value. The model writes one next, under the mask.
            return Decision()
        if not heard:
            return Decision(Correction(abridged(self._spelled(text[len(self._lead) :])), is_overruled=True, p=p))
        return self._as_written(heard, text[: len(self._lead) + heard.end]) or (yield from self.decide(heard, p))

    def _as_written(self, heard: Heard, text: str) -> Decision | None:
        """If the value is valid as it stands, and only what follows it was refused."""
        site = self._site
        if heard.leaves is not None or (self._values.has_text_quotes and heard.text not in self._mentions.quotable):
            return None
        if site.is_element:
            rewind = site.tail.rewritten(text + site.document.markup.closer)
            return rewind and Decision(None, rewind)
        if heard.is_quoted or site.path:
            return site.tail.rewritten(text.rstrip(), then="" if heard.is_quoted else " ") and Decision()
        is_valid = any(self._accepts(each.spellings[0]) for each in read.numbers(heard.text, decimal_comma=False))
        return Decision() if is_valid and site.tail.rewritten(text.rstrip()) else None

    def respelled_as_number(self, heard: Heard) -> Searching[Decision | None]:
        numbers = read.numbers(heard.text, self._mentions.decimal_comma) if re.search(r"\d", heard.text) else []
        numbers = [meaning._replace(spellings=meaning.spellings[:2]) for meaning in numbers]
        p = probability(self._site, heard, (), []) if numbers else None
        return (yield from self._one_of(numbers, Correction(heard.text, is_overruled=False, p=p)))

    def decide(self, heard: Heard, p: float) -> Searching[Decision]:
        """The steps of "Values" in docs/corrections.md, in their order."""
        correction = Correction(self._spelled(heard.text), is_overruled=False, p=p)
        groups = self._meanings(heard)
        is_null = not heard.is_quoted and heard.text.lower() in ("null", "none", "nil", "undefined")
        for group in () if is_null and (self._accepts(None) or not self._values.are_labels) else groups:
            if decision := (yield from self._one_of(group, correction)):
                return decision
        is_none = means_none(heard.text) or heard.leaves == ()
        correction.is_overruled = not is_none
        is_absence_better = is_none or (self._site.call is None and not self._may_go_on(heard))
        if is_absence_better and (decision := (yield from self._absent(correction))):
            return decision
        correction.is_overruled = True
        return (yield from self._nearest([meaning for group in groups for meaning in group], correction))

    def _meanings(self, heard: Heard) -> list[list[Meaning]]:
        if heard.leaves is not None:
            readings = [self._meanings(leaf) for leaf in heard.leaves]
            fitting = [groups for groups in readings if self._has_valid(groups)] or [each for each in readings if each]
            return fitting[0] if len(fitting) == 1 else []
        groups = [group for group in read.meanings(heard.text, self._values, self._mentions.decimal_comma) if group]
        if self._values.has_text_quotes and (span := self._mentions.same_words(heard.text)):
            groups.append([Meaning((span,))])
        return groups

    def _has_valid(self, groups: list[list[Meaning]]) -> bool:
        return any(self._valid(meaning) for group in groups for meaning in group)

    def _may_go_on(self, heard: Heard) -> bool:
        """Under the mask, the model will write one of its several texts, or end a quote where the source does."""
        if self._values.has_text_quotes:
            return len(self._site.string or "") > _FEW_LETTERS
        return bool(heard.leaves) and self._values.is_free_text

    # A valid reading.

    def _valid(self, meaning: Meaning) -> list[Value]:
        """Its first spelling that may stand here, if there is one."""
        return next(([value] for value in meaning.spellings if self._accepts(value) and self._writing(value)), [])

    def _accepts(self, value: Value) -> bool:
        return self._values.accept(_scalar(value), self._mentions.quotable)

    def _one_of(self, group: list[Meaning], correction: Correction) -> Searching[Decision | None]:
        if not (valid := [(meaning, value) for meaning in group for value in self._valid(meaning)]):
            return None
        shares = yield from self._shares([value for _, value in valid])
        meaning, value = valid[shares.index(max(shares))]
        correction.is_overruled |= len(group) > 1 or meaning.is_partial
        correction.adds_zone = read.adds_zone(meaning, value)
        return (yield from self._written(value, correction))

    def _shares(self, values: Sequence[Value]) -> Searching[list[float]]:
        """How likely the model finds each value here."""
        site, are_strings = self._site, all(isinstance(value, str) for value in values)
        texts = [self._text(value) for value in values]
        opening = self._lead if site.is_element else self._lead.rstrip()
        gap = self._lead[len(opening) :] or " " * (opening.endswith(":") and not site.document.markup.delimiter)
        if are_strings:
            opening, gap, texts = opening + gap + site.quote, "", [text.removeprefix(site.quote) for text in texts]
        enders = self._enders(site.quote if are_strings else "")
        return (yield from likeliest(site.tail, opening, [[gap + text] for text in texts], enders, is_whole=True))

    def _enders(self, quote: str) -> list[int]:
        vocabulary = self._task.plan.vocabulary
        closer = vocabulary.exact(self._site.document.markup.closer if self._site.is_element else quote)
        return [*vocabulary.starting_with(closer[:1] or AFTER_A_WORD + b'"'), *self._task.ends]

    # Writing.

    def _text(self, value: Value) -> str:
        """In the model's syntax, without a string's closing quote."""
        if not isinstance(value, str):
            return as_json(value)
        return as_json(value)[:-1] if self._site.quote == '"' else self._site.quote + value

    def _writing(self, value: Value) -> Decision | None:
        """None if the grammar does not allow the value here. The model writes the sign after it, in its own layout."""
        site, markup, is_string = self._site, self._site.document.markup, isinstance(value, str)
        closer = markup.closer if site.is_element else markup.delimiter * is_string
        for lead in self._leads(is_string):
            text = lead + self._text(value) + closer
            if rewind := site.tail.rewritten(text, then='"' * (is_string and not closer)):
                return Decision(None, rewind, b"" if closer else b'"' if is_string else AFTER_A_WORD)
        return None

    def _leads(self, is_string: bool) -> list[str]:
        """Some families' tags say which type a value has."""
        first, *others = middles = self._site.document.markup.middles
        own = max((middle for middle in middles if self._lead.endswith(middle)), key=len, default=None)
        if not (self._site.is_element and others and own):
            return [self._lead]
        return [self._lead.removesuffix(own) + middle for middle in ([first] if is_string else others)]

    def _written(self, value: Value, correction: Correction) -> Searching[Decision | None]:
        if not (decision := self._accepts(value) and self._writing(value)):
            return None
        correction.is_written, correction.value = True, json.loads(as_json(value))
        if self._task.options.confidence and self._values.are_labels and not correction.alternatives:
            # The model's own text is one more way to spell this label.
            labels, own = self._labels(), correction.p or 0.0
            shares = yield from self._shares(labels)
            mixed = (
                share * (1 - own) + own * (_scalar(each) == _scalar(value))
                for each, share in zip(labels, shares, strict=True)
            )
            correction.alternatives = _alternatives(labels, mixed)
        return decision._replace(correction=correction)

    def _labels(self) -> list[Value]:
        labels = (_value(label) for label in self._values.labels)
        return [label for label in labels if self._accepts(label) and self._writing(label)]

    def _spelled(self, marked: str) -> str:
        return self._task.plan.vocabulary.spelled(marked).strip()

    # A value that the schema excludes.

    def _absent(self, correction: Correction) -> Searching[Decision | None]:
        if decision := (yield from self._written(None, correction)):
            return decision
        site = self._site
        if is_optional(site) and (rewind := (yield from leave_out(site, self._lead, self._endings, self._left_out))):
            correction.is_left_out = True
            return Decision(correction, rewind)
        return None

    def _nearest(self, meanings: list[Meaning], correction: Correction) -> Searching[Decision]:
        self._check_conflict(meanings, correction)
        numbers = [meaning.fact for meaning in meanings if isinstance(meaning.fact, Decimal)]
        for near in nearest_numbers(self._values.shapes, numbers[0]) if numbers else ():
            if decision := (yield from self._written(near, correction)):
                return decision
        if self._values.are_labels and (labels := self._labels()):
            shares = yield from self._shares(labels)
            correction.alternatives = _alternatives(labels, shares)
            if decision := (yield from self._written(labels[shares.index(max(shares))], correction)):
                return decision
        return Decision(correction)

    def _check_conflict(self, meanings: list[Meaning], correction: Correction) -> None:
        """Any valid answer would falsify a number, date or time of the messages."""
        site, values = self._site, self._values
        if site.call is not None or self._task.options.on_conflict == "nearest":
            return
        for meaning in meanings:
            fact, value = meaning.fact, meaning.spellings[0]
            is_of_the_type = values.types & NUMBERS if isinstance(fact, Decimal) else fact and values.moment_formats
            if fact is None or not is_of_the_type or any(map(self._accepts, meaning.spellings)):
                continue
            if self._mentions.has(fact) and not self._may_be_chance(fact, correction):
                given = value if (correction.wanted or "").startswith(("[", "{")) else correction.wanted
                raise ConstraintError(
                    f"{site.document.field}: the messages give {given} for {pointer_to(*site.path)}, which "
                    f"breaks {broken_rule(values.shapes, _scalar(value))}; widen the schema, allow null there, "
                    'or send "on_conflict": "nearest" to get the nearest valid value'
                )

    def _may_be_chance(self, fact: object, correction: Correction) -> bool:
        if not isinstance(fact, Decimal) or abs(fact) > _SMALL_NUMBER or fact % 1 or (correction.p or 0) >= _SURE:
            return False
        key = next((part for part in reversed(self._site.path) if isinstance(part, str)), "")
        return not self._mentions.has_beside(fact, key)

    # A typed quote.

    def quoted(self, wish: Wish, rejected: Collection[str]) -> Searching[Decision]:
        """The model chooses a span as if it copied a string. A guard has `rejected` some values here, as JSON."""
        site, spans = self._site, self._spans(rejected)
        choices = [
            [*texts, *(self._text(each.spellings[0]).removeprefix(site.quote) for each in group)]
            for group, texts in spans.items()
        ]
        may_be_absent = self._accepts(None) or is_optional(site)
        choices += [list(_NONE_IN_QUOTES)] * may_be_absent
        if not choices:
            if site.call is not None:
                return Decision(Correction(None, is_overruled=True))
            where = pointer_to(*site.path)
            raise ConstraintError(f"{site.document.field}: no span of the messages fits the x-quote at {where}")
        gap = " " * (self._lead.endswith(":") and site.quote == '"')
        opening = self._lead + gap + site.quote
        if site.quote == '"' and (stripped := opening[:-1].rstrip(" ")) != opening[:-1]:
            opening = f'{stripped} "'
        shares = yield from likeliest(site.tail, opening, choices, self._enders(site.quote), is_whole=False)
        best = shares.index(max(shares))
        chosen = None if best == len(spans) else list(spans)[best]
        heard, own = yield from self._own_span(wish, spans, chosen)
        if not (group := own or chosen):
            correction = Correction(None, is_overruled=False, p=shares[best])
            return (yield from self._absent(correction)) or Decision(Correction(None, is_overruled=True))
        texts = spans[group]
        places = (
            self._mentions.numbers | self._mentions.moments if self._values.moment_formats else self._mentions.numbers
        )
        sources = _outermost(source for text in texts for source in places[text])
        p = shares[list(spans).index(group)]
        p = p if group == chosen else (p + heard.p) / 2  # The model has given two answers.
        correction = Correction(max(texts, key=len), is_overruled=False, p=p, sources=sources)
        if not own and heard.heard and re.search(r"\d", heard.heard.text):
            correction.wanted, correction.is_overruled, correction.p = self._spelled(heard.heard.text), True, heard.p
        if decision := (yield from self._one_of(list(group), correction)):
            return decision
        correction.is_overruled, correction.sources = True, ()
        return (yield from self._absent(correction)) or (yield from self._nearest(list(group), correction))

    def _own_span(
        self, wish: Wish, spans: dict[Readings, list[str]], chosen: Readings | None
    ) -> Searching[tuple[Hearing, Readings | None]]:
        """The chosen span is the draft, so a model that means it takes one pass."""
        texts = [as_json(chosen[0].spellings[0]), *map(as_json, spans[chosen])] if chosen else []
        hearing = yield from hear(self._site, wish, [self._lead + text for text in texts])
        if not (heard := hearing.heard):
            return hearing, None
        readings = [meaning for group in self._meanings(heard) for meaning in group if meaning.fact is not None]
        return hearing, own_span(heard.text, readings, spans, chosen)

    def _spans(self, rejected: Collection[str]) -> dict[Readings, list[str]]:
        """The spans of the right type, by their readings. A call has to do with those that are valid."""
        mentions, values = self._mentions, self._values
        found = [
            (text, read.numbers(text, mentions.decimal_comma)) for text in mentions.numbers if values.types & NUMBERS
        ]
        found += [(text, read.moments(text, values)) for text in (mentions.moments if values.moment_formats else ())]
        spans: dict[Readings, list[str]] = {}
        for text, group in found:
            spellings = [value for meaning in group for value in meaning.spellings]
            is_usable = self._site.call is None or any(map(self._accepts, spellings))
            if group and is_usable and not any(as_json(value) in rejected for value in spellings):
                spans.setdefault(tuple(group), []).append(text)
        whole = {group: texts for group, texts in spans.items() if not group[0].is_partial}
        return whole or spans


def _outermost(sources: Iterable[Source]) -> tuple[Source, ...]:
    """An amount is found with and without its currency. Of spans that overlap, the longest stays."""
    kept: list[Source] = []
    for source in sorted(sources, key=lambda each: (each.message, each.start, -each.end)):
        if not kept or kept[-1].message != source.message or kept[-1].end <= source.start:
            kept.append(source)
    return tuple(kept)


def _scalar(value: Value) -> Scalar:
    return scalar_of(Fraction(value) if isinstance(value, Decimal) else value)


def _value(label: Scalar) -> Value:
    return Decimal(spelled(label.value)) if isinstance(label.value, Fraction) else label.value


def _alternatives(labels: Sequence[Value], shares: Iterable[float]) -> tuple[Alternative, ...]:
    found = (Alternative(json.loads(as_json(label)), share) for label, share in zip(labels, shares, strict=True))
    return tuple(sorted(found, key=lambda each: -each.p))
