"""The fields of a finished turn. It is over before any fork is followed, so none of this can change a token."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lastword.core.events import Alternative, Field, Source
from lastword.decoding.sampler import Logits
from lastword.decoding.searches.evidence.probability import MOST_FORKS, Choice, Probe, Scales
from lastword.decoding.searches.evidence.scalars import Written, scalars_of
from lastword.decoding.searches.evidence.spelling import END_OF_WORD, Race, spellings_of
from lastword.decoding.task import Task
from lastword.decoding.transcript import Step, Transcript
from lastword.schema.outline import pointer_to
from lastword.schema.places import values_at

MOST_ALTERNATIVES = 20


class Survey:
    def __init__(
        self,
        task: Task,
        transcript: Transcript,
        choice: int,
        end: Choice | None,
        last: Step,
        own_steps: int,
        is_cut: bool,
    ) -> None:
        """`end` is the end token, and `last` what the parser still held. Closing wrote the steps after `own_steps`."""
        self.fields: tuple[Field, ...] = ()
        """Without `confidence`, only the quotes."""
        self._task, self._transcript, self._choice = task, transcript, choice
        self._choices = [Choice(transcript.token_at(index), step.odds) for index, step in enumerate(transcript.steps)]
        self._choices += [end] if end else []
        self._scales = Scales(task, transcript, self._choices)
        self._work = self._fields(last, own_steps, is_cut)

    def next_turn(self, logits: Logits | None) -> list[int] | None:
        """The next turn after which it needs the logits, given those after the last. None once `fields` is ready."""
        try:
            size, fork = next(self._work) if logits is None else self._work.send(logits)
        except StopIteration as end:
            self.fields = end.value
            return None
        return [choice.token for choice in self._choices[:size]] + fork

    def _fields(self, last: Step, own_steps: int, is_cut: bool) -> Generator[Probe, Logits, tuple[Field, ...]]:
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
        for index in reversed(range(len(fields))):  # So that the engine only ever has to cut its memory back.
            fields[index] = yield from self._weighed(fields[index], scalars[index])
        return tuple(fields)

    def _weighed(self, field: Field, scalar: Written) -> Generator[Probe, Logits, Field]:
        if field.closed:
            return replace(field, p=0.0)
        values = values_at(scalar.document.compiled.root, scalar.path)
        labels = [_plain(label.value) for label in values.labels] if values.are_labels else []
        own = next((number for number, label in enumerate(labels) if _same(label, scalar.value)), None)
        race = self._race(scalar, labels if own is not None else [scalar.value], own or 0, own is not None)
        # A fork would leave the quote's own mask behind.
        weight = yield from self._scales.weigh(race, scalar.first, own or 0, 0 if field.source else MOST_FORKS)
        field = replace(field, p=weight.shares[own or 0], overruled=weight.is_overruled)
        if own is None:
            return field
        likeliest = sorted(weight.shares, key=lambda number: -weight.shares[number])[:MOST_ALTERNATIVES]
        return replace(field, alternatives=tuple(Alternative(labels[each], weight.shares[each]) for each in likeliest))

    def _race(self, scalar: Written, values: list[Any], own: int, is_exhaustive: bool) -> Race:
        piece, raw = self._task.plan.vocabulary.exact_piece, scalar.document.raw_strings_at(scalar.path)
        written = b"".join(piece(token) for token, _ in self._choices[scalar.first : scalar.last + 1])
        spellings = [spellings_of(value, raw) for value in values]
        as_shown = scalar.text.encode() + END_OF_WORD * (not isinstance(scalar.value, str))
        spellings[own] += [as_shown] * (as_shown not in spellings[own] and not (raw and isinstance(scalar.value, str)))
        texts = (spelling.removesuffix(END_OF_WORD) for spelling in spellings[own])
        found = [(start + len(text), -start) for text in texts if (start := written.rfind(text)) >= 0]
        if not found:  # It has escapes of the model's own, so only these very bytes count.
            spellings[own] = [written.lstrip()]
        return Race.start(written[: -max(found)[1]] if found else b"", spellings, is_exhaustive)


def _plain(value: Any) -> Any:
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
