"""The fields of a finished turn. It is over before any fork is followed, so none of this can change a token."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any

from lastword.core.events import Alternative, Field, Source
from lastword.decoding.rule import Rule, Searching
from lastword.decoding.searches import together
from lastword.decoding.searches.evidence.probability import MOST_FORKS, Estimator
from lastword.decoding.searches.evidence.scalars import Written, scalars_of
from lastword.decoding.searches.evidence.spelling import END_OF_WORD, Candidates, spellings_of
from lastword.decoding.transcript import Pick, Step, Transcript
from lastword.schema.outline import pointer_to
from lastword.schema.places import values_at

MOST_ALTERNATIVES = 20


class KeepsCheckpoints(Rule):
    """Evidence will branch from the answer's steps. This holds no text back, and has checkpoints kept for them."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    @property
    def hold(self) -> int | None:
        return len(self._transcript) if self._transcript.in_data else None


class Evidence:
    def __init__(self, transcript: Transcript, choice: int, end: Pick | None) -> None:
        """`end` is the end token, if the model wrote one."""
        self._task, self._transcript, self._choice = transcript.task, transcript, choice
        self._picks = [step.pick for step in transcript.steps] + ([end] if end else [])
        self._estimator = Estimator(transcript, self._picks)

    def fields(self, last: Step, own_steps: int, is_cut: bool) -> Searching[tuple[Field, ...]]:
        """`last` is what the parser still held, and closing wrote the steps after `own_steps`.

        Without `confidence`, only the quotes have fields.
        """
        scalars = scalars_of(self._task.plan, [*self._transcript.steps, last], is_cut)
        fields: list[Field] = []
        source: Source | None = None
        for scalar in scalars:
            field = Field(self._choice, scalar.call, pointer_to(*scalar.path, base=""))
            quotable = scalar.document.quotable
            if (
                quotable
                and isinstance(scalar.value, str)
                and values_at(scalar.document.compiled.root, scalar.path).has_quotes
            ):
                field = replace(field, source=quotable.place(scalar.value, source))
                source = field.source or source
            ends_later = not scalar.text.endswith(('"', "e", "l"))  # Only what follows a number ends it.
            is_ours = own_steps < len(self._transcript) and scalar.last + ends_later >= own_steps
            fields.append(replace(field, closed=scalar.is_cut or is_ours))
        if not self._task.options.confidence:
            return tuple(field for field in fields if field.source)
        return tuple((yield from together(map(self._with_probability, fields, scalars))))

    def _with_probability(self, field: Field, scalar: Written) -> Searching[Field]:
        if field.closed:
            return replace(field, p=0.0)
        values = values_at(scalar.document.compiled.root, scalar.path)
        labels = [_plain(label.value) for label in values.labels] if values.are_labels else []
        own = next((number for number, label in enumerate(labels) if _same(label, scalar.value)), None)
        candidates = self._candidates(scalar, labels if own is not None else [scalar.value], own or 0, own is not None)
        # A fork would leave the quote's own mask behind.
        estimate = yield from self._estimator.estimate(
            candidates, scalar.first, own or 0, 0 if field.source else MOST_FORKS
        )
        field = replace(field, p=estimate.shares[own or 0], overruled=estimate.is_overruled)
        if own is None:
            return field
        likeliest = sorted(estimate.shares, key=lambda number: -estimate.shares[number])[:MOST_ALTERNATIVES]
        return replace(
            field, alternatives=tuple(Alternative(labels[each], estimate.shares[each]) for each in likeliest)
        )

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


def _plain(value: Any) -> Any:
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
