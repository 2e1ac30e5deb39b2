"""End a turn in which the model makes the same calls over and over, and drop the repeats.

A few equal calls may be meant. So repeats are held back from a stream until a new call or the end of the turn follows.
"""

from __future__ import annotations

from dataclasses import dataclass

from lastword.core.events import CallArguments, CallStarted
from lastword.decoding.rule import Finish, Rewind, Rule
from lastword.decoding.transcript import Transcript

MOST_REPEATS = 16
"""In a row."""
FEW_REPEATS, MOST_TOKENS = 4, 1024
"""More than a few repeats are a loop too if they take so many tokens, or reach the token limit."""


@dataclass
class _Call:
    text: str
    """Its name and its arguments so far."""
    first: int
    last: int
    """The steps of its first and its latest piece."""
    newest: int
    """The index of the latest call up to this one that differs from all before it."""


class RepeatedCalls(Rule):
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: list[_Call] = []

    @property
    def hold(self) -> int | None:
        """The step after the newest call; or its last step, if the next call starts in that."""
        if not self._calls:
            return None
        newest, *repeats = self._calls[self._calls[-1].newest :]
        return min([newest.last + 1, *(call.first for call in repeats[:1])])

    def appended(self) -> None:
        self._read(len(self._transcript) - 1)

    def rewound(self, size: int) -> None:
        start = size
        while self._calls and self._calls[-1].last >= start:
            start = min(start, self._calls.pop().first)
        for step in range(start, size):
            self._read(step)

    def _read(self, step: int) -> None:
        calls = self._calls
        for piece in self._transcript.steps[step].pieces:
            if isinstance(piece, CallStarted):
                calls.append(_Call(f"{piece.name} ", step, step, calls[-1].newest if calls else 0))
            elif isinstance(piece, CallArguments):
                calls[-1].text += piece.text
            else:
                continue
            call, index = calls[-1], len(calls) - 1
            call.last = step
            if call.newest != index and not any(other.text.startswith(call.text) for other in calls[:-1]):
                call.newest = index

    def after_token(self) -> Finish | None:
        transcript, calls = self._transcript, self._calls
        repeats = len(calls) - calls[-1].newest - 2 if calls else 0  # The last call may not be whole.
        if repeats <= FEW_REPEATS or (size := self.hold) is None or size < transcript.released:
            return None
        if repeats <= MOST_REPEATS and len(transcript) - size < MOST_TOKENS and transcript.tokens_left > 0:
            return None
        self.notes = ("the model kept repeating its calls, so the turn was ended and the repeats were dropped",)
        return Finish(is_complete=True, closing=Rewind(size, self._rest_of_newest(size)))

    def _rest_of_newest(self, size: int) -> list[int]:
        """The start of step `size` that completes the newest call, if that is not whole before it."""
        transcript = self._transcript
        text = transcript.steps[size].text
        scanners = (transcript.read_ahead(size, text[:end])[1] for end in range(len(text)))
        end = next((end for end, each in enumerate(scanners) if each and each.text and not each.open), 0)
        return transcript.plan.vocabulary.encode(text[:end])
