"""Saved states of a memory that cannot be cut back, and which of them to drop first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import psutil

from lastword.memory.backend import State

Purpose = Literal["prompt", "question", "temporary"]
"""A question ends with a user's message. Templates rewrite all that follows it once the next question comes, so a
conversation returns there after any number of tool calls. A temporary checkpoint serves only the running job."""

_MOST_LASTING, _MOST_TEMPORARY = 8, 4
_WANTED_FOR_EACH_SLOT = 6
_LEAST_DEFAULT_BYTES = 1 << 30


class Checkpoint(NamedTuple):
    size: int
    age: int
    state: State
    purpose: Purpose


class Allowance:
    """The bytes that all checkpoints may take."""

    def __init__(self, given: int | None, num_slots: int) -> None:
        self._given, self._num_slots = given, num_slots
        self._half_of_free = psutil.virtual_memory().available // 2

    def total(self, checkpoint_bytes: int) -> int:
        if self._given is not None:
            return self._given
        wanted = max(checkpoint_bytes * _WANTED_FOR_EACH_SLOT * self._num_slots, _LEAST_DEFAULT_BYTES)
        return min(wanted, self._half_of_free)


def worth(checkpoint: Checkpoint, own: Sequence[Checkpoint]) -> int:
    """Among a slot's `own`: 2 if its conversation will return there, 1 if others may share it, and otherwise 0."""
    lasting = [each for each in own if each.purpose != "temporary"]
    questions = [each for each in lasting if each.purpose == "question"]
    if any(checkpoint is each for each in (*lasting[-1:], *questions[-1:])):
        return 2
    return int(checkpoint.purpose == "temporary" or checkpoint is lasting[0])


def surplus(own: Sequence[Checkpoint], purpose: Purpose, hold: int | None) -> Checkpoint | None:
    """The one that a slot drops before it saves another. The last one before the cell `hold` stays."""
    is_temporary = purpose == "temporary"
    alike = [each for each in own if (each.purpose == "temporary") == is_temporary]
    if len(alike) < (_MOST_TEMPORARY if is_temporary else _MOST_LASTING):
        return None
    if not is_temporary:
        return min(alike, key=lambda each: worth(each, own))
    # The first one lies at the start of the answer, from which evidence branches.
    needed = [each for each in alike if hold is not None and each.size < hold][-1:]
    return next(each for each in alike[1:] if each not in needed)
