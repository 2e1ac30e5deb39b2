"""End an answer or a call, or close reasoning, that says the same thing verbatim over and over.

Tables, test data and code repeat themselves for good reason, so what is repeated decides how long that may go on.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator, Sequence

from lastword.decoding.rule import Action, Rule
from lastword.decoding.rules.budget import ReasoningBudget
from lastword.decoding.rules.closing import Closing
from lastword.decoding.transcript import Transcript

WORDS_SPAN, CALL_SPAN, DATA_SPAN = 256, 1024, 4096
"""The tokens that the repeats must add up to: for words, for words in a call, and for all else."""
REPEATS, ROWS = 4, 200
"""How often the unit must come: any unit, and one that has no words, such as a row of a grid."""
CHECK_EVERY = 32
REASONING_NOTE = "the reasoning was closed because it repeated itself"
_NEEDLE = 48
_WORD = re.compile(r"[^\W\d_]{2}")
_ESCAPED_BLANK = re.compile(r"\\[nrt]")
_PROSE = re.compile(r"(?=.*[ \x80-\U0010ffff])(?! ?\w*[,;] ?\w*\Z)[\w .,;:!?'\x80-\U0010ffff-]+")
"""Words on one line, with no signs of code. One word and a comma are an item of a list."""


class Loops(Rule):
    def __init__(self, transcript: Transcript, budget: ReasoningBudget, closing: Closing) -> None:
        self._transcript, self._budget, self._closing = transcript, budget, closing
        self._next_check = WORDS_SPAN

    def after_token(self) -> Action | None:
        transcript = self._transcript
        if transcript.generated < self._next_check:
            return None
        self._next_check = transcript.generated + CHECK_EVERY
        if transcript.in_data and self._is_looping():
            done = "closed" if self._closing.closes else "cut"
            self.notes = (f"the answer was {done} because it repeated itself",)
            return self._closing.end()
        if transcript.parser.in_reasoning and transcript.task.budget and self._is_looping():
            return self._budget.cut(REASONING_NOTE)
        return None

    def _is_looping(self) -> bool:
        transcript = self._transcript
        tokens, steps = transcript.tokens, transcript.steps
        for period in _periods(tokens[-min(transcript.generated, DATA_SPAN) :]):
            span = self._span(period)
            # Repeats across calls are for the rule `RepeatedCalls`.
            is_one_part = span <= transcript.generated and steps[-span].scanner is steps[-1].scanner
            if is_one_part and _repeats(tokens, period, span):
                return True
        return False

    def _span(self, period: int) -> int:
        """How many tokens the last `period` of them must fill, to be a loop."""
        transcript = self._transcript
        unit = transcript.plan.vocabulary.decode(transcript.tokens[-period:]).decode(errors="replace")
        unit = _ESCAPED_BLANK.sub("\n", unit)
        has_words = bool(_WORD.search(unit))
        is_prose = has_words and (transcript.parser.in_reasoning or _PROSE.fullmatch(unit))
        if unit.isspace() or is_prose or ("\n" not in unit and self._fills_a_string(period)):
            is_call = transcript.scanner and transcript.scanner.call is not None
            return max(CALL_SPAN if is_call else WORDS_SPAN, REPEATS * period)
        return max(DATA_SPAN, (REPEATS if has_words else ROWS) * period)

    def _fills_a_string(self, period: int) -> bool:
        """Whether a string of the answer has held nothing but the repeats, although its schema lets it end."""
        transcript, scanner = self._transcript, self._transcript.scanner
        if not (scanner and scanner.call is None and scanner.in_string and period < REPEATS):
            return False
        size = len(scanner.text) - transcript.steps[-period - 1].offset
        string = scanner.text[scanner.open[-1].start + 1 :]
        is_filled = size > 0 and len(string) > _NEEDLE and string[size:] == string[:-size]
        return is_filled and transcript.allows(transcript.plan.vocabulary.encode('"'))


def _periods(tokens: Sequence[int]) -> Iterator[int]:
    """The lengths of the units that the tokens may end with, the shortest first."""
    recent = array("i", tokens)
    raw, width = recent.tobytes(), recent.itemsize
    needle, end = raw[-_NEEDLE * width :], len(raw) - width
    shortest = 0
    while (found := raw.rfind(needle, 0, end)) >= 0:
        period, end = (len(raw) - len(needle) - found) // width, found + len(needle) - width
        if period * REPEATS > len(recent):
            return
        # Several short units in a row are no unit of their own.
        if not (shortest and _repeats(tokens, shortest, period + shortest)) and _repeats(tokens, period, 2 * period):
            shortest = period
            yield period


def _repeats(tokens: Sequence[int], period: int, span: int) -> bool:
    """Whether the last `span` tokens repeat with this period."""
    return tokens[period - span :] == tokens[-span:-period]
