"""When reasoning has to end, and the tokens that end it."""

from __future__ import annotations

from lastword.base.symbols import pieces
from lastword.constraints.plan import Plan
from lastword.core.request import Options
from lastword.turn.layout import call_triggers
from lastword.turn.prompt.prompts import Prompter

ANSWER_SHARE = 4
ANSWER_AT_MOST = 2048
LAYOUT_TOKENS = 8


class Budget:
    def __init__(self, prompter: Prompter, plan: Plan, options: Options, limit: int) -> None:
        format, vocabulary = prompter.format, prompter.vocabulary
        assert format.reasoning
        self._most = 0 if options.thinks is False else options.reasoning_budget_tokens
        close, gap = vocabulary.marked(format.reasoning.close), vocabulary.marked(format.reasoning.gap)
        onward = close + gap + ("" if plan.tools else vocabulary.marked(format.answer.open[0]))
        endings = (options.reasoning_budget_message + onward, onward, close.lstrip())
        self._endings = [vocabulary.encode(text) for text in endings]
        self._limit = limit
        self._needed = plan.fewest_tokens if plan.binding else 0
        # A model rarely finds the very shortest answer or its fewest tokens, and it adds a layout of its own.
        kept = max(min(limit // ANSWER_SHARE, ANSWER_AT_MOST), self._needed * 3 // 2 + LAYOUT_TOKENS)
        self._deadline = limit - kept - len(self._endings[0]) if plan.binding else limit
        self.has_room = self._deadline > len(vocabulary.encode(vocabulary.marked(format.reasoning.open[0])))
        """Whether reasoning can be opened and closed without costing the answer."""
        triggers = call_triggers(format.calls, vocabulary.marked) if format.calls and plan.tools else []
        framed = bool(format.answer.open[0])
        openers = {first for text in triggers if framed and isinstance(first := pieces(text)[0], int)}
        self.hasty = prompter.end_tokens | openers
        """Tokens by which a model shows that it is done thinking, though it has not said so."""
        self.call_triggers = [] if framed else triggers
        """What may start a call inside reasoning, or be a mere mention of one."""
        self.closing = self._endings[1]

    def is_spent(self, reasoning_tokens: int, generated: int) -> bool:
        return 0 <= self._most <= reasoning_tokens or generated >= self._deadline

    def endings(self, generated: int, with_message: bool) -> list[list[int]]:
        """Ways to close the reasoning, the best first. The message is left out if the answer would lack room."""
        fits = with_message and generated + len(self._endings[0]) + self._needed <= self._limit
        return self._endings if fits else self._endings[-2:]
