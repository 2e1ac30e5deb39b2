"""Close the reasoning once the answer has settled. A probe now and then writes the answer, and is never adopted.

A model repeats its first guess until it reaches the step that changes it, so agreement counts only as far as the model
is sure. The figures here were chosen with `scripts/settling.py`.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from lastword.decoding.rule import Force, Rule, Search, Searching, Wish
from lastword.decoding.rules.budget import ReasoningBudget
from lastword.decoding.searches.probe import Probe, probe
from lastword.decoding.transcript import Transcript

FIRST_PROBE = 160
"""Tokens of reasoning. Before that, a model that is sure has often only restated the question."""
_LEAST_P = 2 / 3
_MOST_FROM_ONE, _LEAST_NEEDED, _NEEDED_TIMES_TOKENS = 3.0, 2.2, 700
"""Log-odds. The longer a model has thought, the less likely it is to think of something new."""
_GAP_WHEN_SURE, _GAP_IN_DOUBT = 16, 56
"""The least tokens between two probes."""
_PATIENCE = 32
"""Tokens for which a probe that is due waits for the end of a sentence."""
_LEAST_AHEAD = 12
_SENTENCE_END = re.compile(r"(?:[.!?][\"'*)]*\s+|[\u3002\uff01\uff1f\n]\s*)\Z")


class Streak(NamedTuple):
    """The latest probes that agree, and that each find their answer likely."""

    last: Probe = Probe()
    length: int = 0
    log_odds: float = 0.0
    """Their sum."""

    def after(self, new: Probe) -> Streak:
        if new.answer is None or new.p <= _LEAST_P:
            return Streak(new)
        earlier = self if new.answer == self.last.answer else Streak()
        log_odds = min(math.log(new.p / max(1 - new.p, 1e-9)), _MOST_FROM_ONE)
        return Streak(new, earlier.length + 1, earlier.log_odds + log_odds)

    def is_enough(self, size: int) -> bool:
        """After `size` tokens of reasoning."""
        return self.length >= 2 and self.log_odds >= max(_NEEDED_TIMES_TOKENS / size, _LEAST_NEEDED)

    def gap(self, size: int, is_cheap: bool = True) -> int:
        """The tokens until the next probe. Long reasoning and a long answer each make probes rarer."""
        least = max(size // 12, 2 * len(self.last.tokens))
        return max(least, _GAP_WHEN_SURE) if self.length else max(2 * least, _GAP_IN_DOUBT) * (1 if is_cheap else 2)


class Settling(Rule):
    def __init__(self, transcript: Transcript, budget: ReasoningBudget) -> None:
        self.has_settled = False
        self._transcript, self._budget = transcript, budget
        self._streak = Streak()
        self._due = FIRST_PROBE

    def before_choice(self, wish: Wish) -> Search | None:
        transcript, task = self._transcript, self._transcript.task
        size = transcript.reasoning_tokens
        if size < self._due or not transcript.parser.in_reasoning or not self._is_a_good_place(wish):
            return None
        # The reasoning need not wait for a probe that cannot end it.
        may_go_on = task.has_cheap_branches and not self._streak.length
        ahead = max(_LEAST_AHEAD, len(self._streak.last.tokens)) * may_go_on
        self._due = size + ahead + _GAP_IN_DOUBT
        if not (closing := self._budget.ending()) or len(closing.tokens) >= transcript.tokens_left:
            return None
        return Search(self._judge(closing, size), ahead)

    def _is_a_good_place(self, wish: Wish) -> bool:
        transcript, vocabulary = self._transcript, self._transcript.plan.vocabulary
        if wish.token in vocabulary.markers or transcript.in_character:
            return False
        space = " " * vocabulary.pieces[wish.token][:1].isspace()
        text = "".join(step.text for step in transcript.steps[-2:]) + space
        return bool(_SENTENCE_END.search(text)) or transcript.reasoning_tokens >= self._due + _PATIENCE

    def _judge(self, closing: Force, size: int) -> Searching[Force | None]:
        new = yield from probe(self._transcript, closing.tokens, self._streak.last.tokens)
        self._streak = self._streak.after(new)
        self._due = size + self._streak.gap(size, self._transcript.task.has_cheap_branches)
        if not self._streak.is_enough(size):
            return None
        self.has_settled = self._budget.is_over = True
        return closing
