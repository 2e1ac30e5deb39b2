"""Tell a call that a model makes without closing its reasoning from one that it only thinks about.

Both stay in the reasoning at first. It was a real call if the model then wants to end its turn.
"""

from __future__ import annotations

from lastword.decoding.budget import Budget
from lastword.decoding.rule import Rewind, Rule, Wish
from lastword.decoding.transcript import Transcript

_SLACK = 16
"""How many tokens may follow that are no part of a valid call, before the model is taken to be thinking on."""
_AFTER_A_QUOTE = " `'\".,;:)"


class EarlyCalls(Rule):
    def __init__(self, transcript: Transcript, budget: Budget) -> None:
        self._transcript = transcript
        self._triggers = budget.call_triggers
        self._closing, self._hasty = budget.closing, budget.hasty
        self._reach = max(map(len, self._triggers))
        self._start: tuple[int, int] | None = None
        """The step in which a call may have begun, and where in its text."""
        self._next_check = 0

    @property
    def hold(self) -> int | None:
        if self._start:
            return self._start[0]
        if not self._transcript.parser.in_reasoning:
            return None
        tail = self._tail()
        begun = [n for text in self._triggers for n in range(1, len(text)) if tail.endswith(text[:n])]
        return self._locate(max(begun))[0] if begun else None

    def rewound(self, size: int) -> None:
        self._start = None

    def appended(self) -> None:
        transcript = self._transcript
        if not transcript.parser.in_reasoning:
            self._start = None
            return
        tail, fresh = self._tail(), len(transcript.steps[-1].text)
        found = max(tail.rfind(text, max(len(tail) - fresh - len(text) + 1, 0)) for text in self._triggers)
        if found >= 0 and (not self._start or self._as_call()[1]):
            self._start, self._next_check = self._locate(len(tail) - found), len(transcript) + _SLACK
        elif self._start and len(transcript) > self._next_check:
            self._next_check += len(transcript) - self._start[0]
            if self._as_call()[1] > _SLACK:
                self._start = None

    def before_choice(self, wish: Wish) -> Rewind | None:
        """If the model wants to end its turn after a valid call, the reasoning is closed before that call."""
        if not self._start or wish.token not in self._hasty:
            return None
        (tokens, misfits), (step, offset) = self._as_call(), self._start
        text = "".join(each.text for each in self._transcript.steps[step:])[offset:]
        after = next(text.removeprefix(trigger) for trigger in self._triggers if text.startswith(trigger))
        is_quoted = bool(misfits) and after.startswith(tuple(_AFTER_A_QUOTE))
        return None if is_quoted or misfits > _SLACK else Rewind(step, tokens)

    def _as_call(self) -> tuple[list[int], int]:
        """The steps from the start on, with reasoning closed first, as far as they are valid; and how many are not."""
        assert self._start
        transcript, (step, offset) = self._transcript, self._start
        encode, text = transcript.plan.vocabulary.encode, transcript.steps[step].text
        first, *later = map(transcript.token_at, range(step, len(transcript)))
        before, start = (encode(text[:offset]), encode(text[offset:])) if offset else ([], [first])
        tokens = [*before, *self._closing, *start, *later]
        fitting = transcript.matcher_at(step).try_consume_tokens(tokens)
        return tokens[:fitting], len(tokens) - fitting

    def _tail(self) -> str:
        return "".join(step.text for step in self._transcript.steps[-self._reach :])

    def _locate(self, from_the_end: int) -> tuple[int, int]:
        index = len(self._transcript)
        while from_the_end > 0:
            index -= 1
            from_the_end -= len(self._transcript.steps[index].text)
        return index, -from_the_end
