"""Find the scalars of a finished turn, and the steps that wrote each."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lastword.base.priority import give_way
from lastword.constraints.plan import Document, Plan
from lastword.core.events import CallArguments, CallStarted, Content
from lastword.decoding.scanner import Path, Scanner
from lastword.decoding.transcript import Step


class Written(NamedTuple):
    """One string, number, boolean or null."""

    document: Document
    call: int | None
    path: Path
    text: str
    """As JSON."""
    value: Any
    first: int
    """The step that wrote the last sign before it, such as the end of its key. One token may hold both."""
    last: int
    is_cut: bool


class _Text:
    """One document, and how long it was after each step that added to it."""

    def __init__(self, document: Document, call: int | None) -> None:
        self.call, self.scanner = call, Scanner(document)
        self.scanner.scalars = []
        self.steps: list[int] = []
        self.sizes: list[int] = []

    def add(self, step: int, text: str) -> None:
        self.scanner.feed(text)
        self.steps.append(step)
        self.sizes.append(len(self.scanner.text))

    def scalars(self, steps: Sequence[Step], is_cut: bool) -> Iterator[Written]:
        scanner, size = self.scanner, len(self.scanner.text)
        assert scanner.scalars is not None
        num_closed = len(scanner.scalars)
        scanner.feed('"' if scanner.in_string else " ")
        for number, (path, start, end) in enumerate(scanner.scalars):
            text, value = scanner.text[start:end], None
            with suppress(ValueError):  # It was cut.
                value = json.loads(text, strict=False)
            before = start
            while before and scanner.text[before - 1] in " \t\r\n,:":
                before -= 1
            first = self.steps[bisect_right(self.sizes, max(before - 1, 0))]
            while not before and first and steps[first - 1].text.isspace():
                first -= 1
            last = self.steps[bisect_left(self.sizes, min(end, size))]
            yield Written(scanner.document, self.call, path, text, value, first, last, is_cut and number >= num_closed)


def scalars_of(plan: Plan, steps: Sequence[Step], is_cut: bool) -> list[Written]:
    texts = [_Text(plan.answer, None)] if plan.answer else []
    for index, step in enumerate(steps):
        give_way()
        for piece in step.pieces:
            if isinstance(piece, CallStarted):
                texts.append(_Text(plan.tools[piece.name], piece.index))
            elif texts and isinstance(piece, Content if texts[-1].call is None else CallArguments):
                texts[-1].add(index, piece.text)
    if any(text.call is not None for text in texts):  # Content beside calls is no answer.
        texts = [text for text in texts if text.call is not None]
    return [scalar for text in texts for scalar in text.scalars(steps, is_cut)]
