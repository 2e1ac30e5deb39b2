"""Try a string again from its start, when the model began it in a form that its pattern or format does not have.

A model that copies `15/03/2024` into a date is stopped only at the `/`, and the mask then makes a year of the 15.
"""

from __future__ import annotations

from typing import NamedTuple

from lastword.decoding.rule import Rewind, Rule
from lastword.decoding.scanner import Path
from lastword.decoding.transcript import Step, Transcript

LONGEST = 64
"""Tokens of a value. A stream holds them back, since they may yet change."""
MOST_RETRIES = 32
"""In one turn."""
_FORKS = 3
"""At how many of a value's first tokens another way is tried."""


class _Attempt(NamedTuple):
    tokens: list[int]
    steps: list[Step]

    @property
    def regret(self) -> float:
        return sum(step.pick.regret for step in self.steps)


class Retries(Rule):
    """Each further attempt follows the first one up to a fork, and may not take its token there."""

    def __init__(self, transcript: Transcript) -> None:
        self.start: int | None = None
        """The step that began the string which is being watched."""
        self._transcript = transcript
        self._path: Path = ()
        self._attempts: list[_Attempt] = []
        self._forks: list[int] = []
        """Places in the first attempt. The first of them is being tried."""
        self._taken: set[tuple[int, int]] = set()
        """The tokens that attempts have taken at their forks."""
        self._count = 0
        self._is_going_back = False

    def banned(self) -> set[int]:
        if self.start is None or not self._forks or self.start + self._forks[0] != len(self._transcript):
            return set()
        return {token for fork, token in self._taken if fork == self._forks[0]}

    @property
    def hold(self) -> int | None:
        scanner = self._transcript.scanner
        is_watching = self._transcript.in_data and scanner and scanner.document.compiled.root.watched
        return len(self._transcript) if self.start is None and is_watching else self.start

    def rewound(self, size: int) -> None:
        if not self._is_going_back:
            self._stop_watching()
        self._is_going_back = False

    def _stop_watching(self) -> None:
        self.start, self._attempts, self._forks, self._taken = None, [], [], set()

    def after_token(self) -> Rewind | None:
        transcript, start = self._transcript, self.start
        if start is None:
            self._watch()
            return None
        attempt = _Attempt(list(map(transcript.token_at, range(start, len(transcript)))), transcript.steps[start:])
        is_whole = bool(attempt.steps) and not self._is_open()
        is_hopeless = len(attempt.steps) > LONGEST or any(attempt.regret >= other.regret for other in self._attempts)
        if not (is_whole or is_hopeless) or self.banned():
            return None
        if self._forks:
            fork = self._forks.pop(0)
            self._taken.add((fork, attempt.tokens[fork]))
        elif not is_hopeless:
            self._forks, self._taken = _forks(attempt), set(enumerate(attempt.tokens))
        if not is_hopeless:
            self._attempts.append(attempt)
        return self._go_on(start, attempt)

    def at_dead_end(self) -> Rewind | None:
        """The fork that is being tried has no other token."""
        if self.start is None or not self.banned():
            return None
        del self._forks[0]
        return self._go_on(self.start, _Attempt([], []))

    def _go_on(self, start: int, attempt: _Attempt) -> Rewind | None:
        """To the next fork, or else to the best attempt. `attempt` is what the transcript holds now."""
        if self._forks and self._count < MOST_RETRIES:
            self._count += 1
            first, fork = self._attempts[0], self._forks[0]
            return self._go_back(start, _Attempt(first.tokens[:fork], first.steps[:fork]))
        best = self._attempts[-1] if self._attempts else attempt
        self._stop_watching()
        return None if best is attempt else self._go_back(start, best)

    def _go_back(self, start: int, attempt: _Attempt) -> Rewind:
        self._is_going_back = True
        return Rewind(start, steps=attempt.steps)

    def _is_open(self) -> bool:
        scanner = self._transcript.scanner
        return bool(scanner and scanner.in_string and scanner.open[-1].path == self._path)

    def _watch(self) -> None:
        scanner, steps = self._transcript.scanner, self._transcript.steps
        if not (scanner and scanner.in_string and steps) or self._count >= MOST_RETRIES:
            return
        value = scanner.open[-1]
        text_before = steps[-2].offset - value.start - 1 if len(steps) > 1 else 0
        has_just_begun = value.closer == '"' and text_before <= 0 < len(scanner.text) - value.start - 1
        if has_just_begun and steps[-1].origin != "forced" and any(place.patterned for place in value.places):
            self.start, self._path = len(steps) - 1, value.path


def _forks(attempt: _Attempt) -> list[int]:
    """The model's choices up to where it was overruled in mid-value. There are none if it was not."""
    overruled = next((index for index, step in enumerate(attempt.steps) if index and step.pick.overruled), -1)
    choices = [index for index in range(overruled + 1) if attempt.steps[index].origin != "forced"]
    return choices[:1] + choices[:_FORKS]  # The first token matters most, so it is tried twice.
