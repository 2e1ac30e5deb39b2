"""Work that needs the model to run beside the answer, in branches."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from lastword.decoding.branch import Branch, Outcome
from lastword.decoding.rule import Searching

T = TypeVar("T")


def together(searches: Iterable[Searching[T]]) -> Searching[list[T]]:
    """Run searches side by side, so that their branches can share passes. The results keep their order."""
    running = dict(enumerate(searches))
    results: dict[int, T] = {}
    answers: dict[int, list[Outcome]] = {}
    while True:
        asked: dict[int, list[Branch]] = {}
        for number, search in running.items():
            try:
                asked[number] = search.send(answers[number]) if answers else next(search)
            except StopIteration as end:
                results[number] = end.value
        if not asked:
            return [results[number] for number in sorted(results)]
        outcomes = iter((yield [branch for branches in asked.values() for branch in branches]))
        answers = {number: list(islice(outcomes, len(branches))) for number, branches in asked.items()}
        running = {number: running[number] for number in asked}
