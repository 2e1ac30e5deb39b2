"""End an answer, or close reasoning, that says the same thing over and over."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from typing import Literal

from lastword.core.vocabulary import Vocabulary
from lastword.decoding.rule import Action, Rule
from lastword.decoding.rules.budget import ReasoningBudget
from lastword.decoding.rules.closing import Closing
from lastword.decoding.transcript import Transcript

WORDS_SPAN = 256
DATA_SPAN = 4096
"""Numbers, and the items of a list, are often honestly alike."""
REPEATS = 4
CHECK_EVERY = 32
_NEEDLE = 48
_WORD = re.compile(rb"[A-Za-z]{2}|[\x80-\xff]{2}")

Setting = Literal["text", "one value", "items"]
"""Where the recent tokens lie: in free text, inside one string or object, or across the items of a list."""


class Loops(Rule):
    def __init__(self, transcript: Transcript, budget: ReasoningBudget, closing: Closing) -> None:
        self._transcript, self._budget, self._closing = transcript, budget, closing
        self._next_check = WORDS_SPAN

    def after_token(self) -> Action | None:
        transcript = self._transcript
        if transcript.generated < self._next_check:
            return None
        self._next_check = transcript.generated + CHECK_EVERY
        recent = transcript.tokens[-min(transcript.generated, DATA_SPAN) :]
        if not is_looping(recent, transcript.plan.vocabulary, self._setting()):
            return None
        if transcript.in_data:
            done = "closed" if self._closing.closes else "cut"
            self.notes = (*self.notes, f"the answer was {done} because it repeated itself")
            return self._closing.end()
        if transcript.parser.in_reasoning and transcript.task.budget and transcript.tokens_left > 0:
            self.notes = (*self.notes, "the reasoning was closed because it repeated itself")
            return self._budget.cut(with_message=False)
        return None

    def _setting(self) -> Setting:
        transcript = self._transcript
        if not (scanner := transcript.scanner) or not transcript.in_data:
            return "text"
        first = transcript.steps[-WORDS_SPAN]
        around = [value for value in scanner.open if first.scanner is scanner and value.start <= first.offset]
        if not around or around[-1].closer == "]":
            return "items"
        # A string that may not end yet repeats itself because its schema says so.
        must_go_on = around[-1].closer == '"' and not transcript.allows(transcript.plan.vocabulary.encode('"'))
        return "text" if must_go_on else "one value"


def is_looping(tokens: Sequence[int], vocabulary: Vocabulary, setting: Setting) -> bool:
    """Whether the tokens end with one unit said verbatim `REPEATS` times or more, over the span for its kind."""
    recent = array("i", tokens[-DATA_SPAN:])
    raw, width = recent.tobytes(), recent.itemsize
    needle, end = raw[-_NEEDLE * width :], len(raw) - width
    for _ in range(REPEATS * 4):
        if len(recent) < WORDS_SPAN or (found := raw.rfind(needle, 0, end)) < 0:
            return False
        period, end = (len(raw) - len(needle) - found) // width, found + len(needle) - width
        unit = vocabulary.decode(recent[-period:])
        suspect = setting == "one value" or (setting == "text" and (unit.isspace() or _WORD.search(unit)))
        span = max(WORDS_SPAN if suspect else DATA_SPAN, REPEATS * period)
        if span <= len(recent) and recent[period - span :] == recent[-span:-period]:
            return True
    return False
