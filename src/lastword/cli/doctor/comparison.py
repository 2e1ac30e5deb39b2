"""Compare the logits over one fixed ending with those of a cold run.

The model is made to read the ending, token by token, so that a near tie cannot part two runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lastword.cli.doctor.report import Fault
from lastword.core.events import Origin
from lastword.decoding.decoder import Decoder
from lastword.decoding.rule import Search, Searching
from lastword.decoding.sampler import Logits, top
from lastword.decoding.task import Task
from lastword.decoding.transcript import Pick

Rows = Mapping[int, Logits]
"""By how many tokens of the ending they follow."""
_LIKELIEST = 16
_FLOOR = -16.0
"""Below the best token. A branch reports none that are much less likely."""
_USUAL_ROUNDING = 0.5
"""Of quantized weights in another shape of batch, which two cold runs need not show."""


class Reader(Decoder):
    """Writes `tokens` whatever the model says, and keeps the logits from `start` on."""

    def __init__(self, task: Task, tokens: Sequence[int], start: int) -> None:
        super().__init__(task)
        self.rows: dict[int, Logits] = {}
        self.halfway: Callable[[], Searching[None] | None] = lambda: None
        """Called once, in the middle of the ending. It may start a search."""
        self._tokens, self._start, self._middle = tokens, start, (start + len(tokens)) // 2

    @property
    def is_searching(self) -> bool:
        """One step early, so that no token is fed ahead and then cut: a fault of cuts is for other checks to find."""
        return super().is_searching or len(self.transcript.tokens) == self._middle - 1

    def choose(self, logits: Logits) -> Pick | None:
        size = len(self.transcript.tokens)
        if size >= self._start:
            self.rows[size - self._start] = logits.copy()
        return Pick(self._tokens[size])

    def commit(self, pick: Pick, origin: Origin = "sampled") -> None:
        super().commit(pick, origin)
        if len(self.transcript.tokens) == self._middle and (search := self.halfway()):
            self._apply(Search(search), otherwise=lambda: None)


def likeliest(cold: Logits) -> list[int]:
    return [int(token) for token in top(cold, _LIKELIEST)]


def _distance(row: Logits, cold: Logits) -> float:
    """How far the log-probabilities of the cold run's likeliest tokens have moved against each other, on average."""
    if np.isnan(row).any() or np.isnan(cold).any():
        raise Fault("the logits are not numbers")
    tokens = likeliest(cold)
    ours, theirs = (np.maximum(each[tokens] - each[tokens].max(), _FLOOR) for each in (row, cold))
    distance = float(np.abs(ours - theirs - np.median(ours - theirs)).mean())
    return distance if math.isfinite(distance) else math.inf


def distances(rows: Rows, cold: Rows) -> list[float]:
    return [_distance(row, cold[index]) for index, row in rows.items()]


def allowance(rounding: float, contrast: float) -> float:
    """`rounding` is the most that two cold runs differ, and `contrast` the usual effect of another context."""
    return min(max(4 * rounding, min(contrast / 4, _USUAL_ROUNDING)), 0.75 * contrast)
