"""The fields of a finished turn. It is over before any fork is followed, so none of this can change a token."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from lastword.core.events import Alternative, CallStarted, Field, Source
from lastword.core.quotes import preferred_place
from lastword.decoding.corrections import Correction, Corrections
from lastword.decoding.rule import Searching
from lastword.decoding.searches import together
from lastword.decoding.searches.evidence.probability import MOST_FORKS, Estimator
from lastword.decoding.searches.evidence.scalars import Written, scalars_of
from lastword.decoding.searches.evidence.spelling import END_OF_WORD, Candidates, spellings_of
from lastword.decoding.transcript import Pick, Step, Transcript
from lastword.schema.outline import pointer_to
from lastword.schema.places import values_at

MOST_ALTERNATIVES = 20
_MOST_NAMED = 5


class Report(NamedTuple):
    fields: tuple[Field, ...]
    notes: tuple[str, ...]


class Evidence:
    def __init__(self, transcript: Transcript, choice: int, end: Pick | None, corrections: Corrections) -> None:
        """`end` is the end token, if the model wrote one."""
        self._task, self._transcript, self._choice, self._corrections = transcript.task, transcript, choice, corrections
        self._picks = [step.pick for step in transcript.steps] + ([end] if end else [])
        self._estimator = Estimator(transcript, self._picks)
        self._last_source: Source | None = None

    def fields(self, last: Step, own_steps: int, is_cut: bool) -> Searching[Report]:
        """`last` is what the parser still held, and closing wrote the steps after `own_steps`.

        Without `confidence`, only the quotes and the corrected values have fields.
        """
        steps, corrections = [*self._transcript.steps, last], self._corrections
        scalars = scalars_of(self._task.plan, steps, is_cut)
        fields = [self._field(scalar, own_steps) for scalar in scalars]
        if self._task.options.confidence:
            fields = yield from together(map(self._with_probability, fields, scalars))
        else:
            fields = [field for field in fields if field.source or field.overruled or field.wanted is not None]
        written = {(scalar.call, scalar.path) for scalar in scalars}
        for (call, path), correction in corrections.items():
            if correction.is_left_out and (call, path) not in written:
                fields.append(self._corrected(Field(self._choice, call, pointer_to(*path, base="")), correction))
        return Report(tuple(fields), self._notes(fields, steps))

    def _field(self, scalar: Written, own_steps: int) -> Field:
        ends_later = not scalar.text.endswith(('"', "e", "l"))  # Only what follows a number ends it.
        is_ours = own_steps < len(self._transcript) and scalar.last + ends_later >= own_steps
        field = Field(self._choice, scalar.call, pointer_to(*scalar.path, base=""), closed=scalar.is_cut or is_ours)
        correction, source = self._corrections.get((scalar.call, scalar.path)), None
        if correction and not correction.is_left_out:
            is_changed = correction.is_written and not _same(correction.value, scalar.value)
            field = replace(self._corrected(field, correction), overruled=correction.is_overruled or is_changed)
            source = None if is_changed else preferred_place(correction.sources, self._last_source)
        quotable = scalar.document.quotable
        if quotable and (text := _quoted_text(scalar, correction)) is not None:
            source = source or quotable.place(text, self._last_source)
        self._last_source = source or self._last_source
        return replace(field, source=source)

    def _corrected(self, field: Field, correction: Correction) -> Field:
        field = replace(field, wanted=correction.wanted, overruled=correction.is_overruled)
        if not self._task.options.confidence:
            return field
        return replace(field, p=correction.p, alternatives=correction.alternatives[:MOST_ALTERNATIVES])

    def _notes(self, fields: list[Field], steps: list[Step]) -> tuple[str, ...]:
        plan = self._task.plan
        calls = [plan.tools[piece.name] for step in steps for piece in step.pieces if isinstance(piece, CallStarted)]

        def place(call: int | None, pointer: str) -> str:
            document = plan.answer if call is None else calls[call]
            return f"#{pointer} of {document.field if document else ''}"

        notes = []
        if places := list(dict.fromkeys(place(field.call, field.pointer) for field in fields if field.overruled)):
            notes.append(f"the constraint overruled the model at {_listed(places)}")
        reported = {(field.call, field.pointer) for field in fields}
        zoned = (
            (call, pointer_to(*path, base="")) for (call, path), each in self._corrections.items() if each.adds_zone
        )
        if places := [place(*key) for key in zoned if key in reported]:
            notes.append(f"the zone Z was added to a time that had none, at {_listed(places)}")
        return tuple(notes)

    def _with_probability(self, field: Field, scalar: Written) -> Searching[Field]:
        if field.closed or field.p is not None:
            return replace(field, p=0.0) if field.closed else field
        values = values_at(scalar.document.compiled.root, scalar.path)
        labels = [_plain(label.value) for label in values.labels] if values.are_labels else []
        own = next((number for number, label in enumerate(labels) if _same(label, scalar.value)), None)
        candidates = self._candidates(scalar, labels if own is not None else [scalar.value], own or 0, own is not None)
        # A fork would leave the quote's own mask behind.
        shares = yield from self._estimator.estimate(
            candidates, scalar.first, own or 0, 0 if field.source else MOST_FORKS
        )
        field = replace(field, p=shares[own or 0])
        if own is None:
            return field
        likeliest = sorted(shares, key=lambda number: -shares[number])[:MOST_ALTERNATIVES]
        return replace(field, alternatives=tuple(Alternative(labels[each], shares[each]) for each in likeliest))

    def _candidates(self, scalar: Written, values: list[Any], own: int, is_exhaustive: bool) -> Candidates:
        piece, raw = self._task.plan.vocabulary.exact_piece, scalar.document.raw_strings_at(scalar.path)
        written = b"".join(piece(pick.token) for pick in self._picks[scalar.first : scalar.last + 1])
        spellings = [spellings_of(value, raw) for value in values]
        as_shown = scalar.text.encode() + END_OF_WORD * (not isinstance(scalar.value, str))
        spellings[own] += [as_shown] * (as_shown not in spellings[own] and not (raw and isinstance(scalar.value, str)))
        texts = (spelling.removesuffix(END_OF_WORD) for spelling in spellings[own])
        found = [(start + len(text), -start) for text in texts if (start := written.rfind(text)) >= 0]
        if not found:  # It has escapes of the model's own, so only these very bytes count.
            spellings[own] = [written.lstrip()]
        return Candidates.start(written[: -max(found)[1]] if found else b"", spellings, is_exhaustive)


def _quoted_text(scalar: Written, correction: Correction | None) -> str | None:
    """The span that a text quote stands for. It may have been respelled as a number."""
    if not values_at(scalar.document.compiled.root, scalar.path).has_text_quotes:
        return None
    if isinstance(scalar.value, str):
        return scalar.value
    return correction.wanted if correction and scalar.value is not None and not correction.is_overruled else None


def _listed(places: list[str]) -> str:
    more = f", and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
    return ", ".join(places[:_MOST_NAMED]) + more


def _plain(value: Any) -> Any:
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
