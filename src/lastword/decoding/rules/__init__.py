"""The corrections that a decoder applies, one rule in each module. A new rule is added to `Rules.all`."""

from __future__ import annotations

from lastword.decoding.endings import Endings
from lastword.decoding.rule import Rule, Wish
from lastword.decoding.rules.budget import ReasoningBudget
from lastword.decoding.rules.circles import Circles
from lastword.decoding.rules.closing import Closing
from lastword.decoding.rules.early_calls import EarlyCalls
from lastword.decoding.rules.grammar import EndOfGrammar, ForcedTokens
from lastword.decoding.rules.guards import Guards
from lastword.decoding.rules.layout import Layout
from lastword.decoding.rules.loops import Loops
from lastword.decoding.rules.quotes import Quotes
from lastword.decoding.rules.repeated_calls import RepeatedCalls
from lastword.decoding.rules.settling import Settling
from lastword.decoding.rules.slips import MarkupSlips
from lastword.decoding.rules.steering import Steering
from lastword.decoding.rules.values import Values
from lastword.decoding.sampler import Logits, Mask
from lastword.decoding.transcript import Transcript


class Rules:
    def __init__(self, transcript: Transcript) -> None:
        task = transcript.task
        self._endings = Endings(transcript)
        self._by_hook: dict[str, list[Rule]] = {}
        self.guards = Guards(transcript)
        self.budget = ReasoningBudget(transcript)
        quotes = Quotes(transcript, self.guards) if task.plan.has_quotes else None
        self.values = Values(transcript, self._endings, self.guards, quotes)
        early_calls = EarlyCalls(transcript, task.budget) if task.budget and task.budget.call_triggers else None
        self.settling = Settling(transcript, self.budget) if task.settles else None
        has_json = bool(task.plan.answer or task.plan.tools)
        slips = MarkupSlips(transcript, self.values) if task.plan.tools else None
        repeats = RepeatedCalls(transcript) if task.plan.tools and task.request.parallel_calls else None
        values = self.values if has_json else None
        going_back = [rule for rule in (slips, quotes, self.guards, values, early_calls, repeats) if rule]
        closing = Closing(transcript, self._endings, going_back)
        self.all: list[Rule] = [
            *going_back,
            EndOfGrammar(transcript, self.values),
            Loops(transcript, self.budget, closing),
            *([Circles(transcript, self.budget)] if task.budget else []),
            closing,
            self.budget,
            *filter(None, [self.settling]),
            Steering(transcript, self._endings),
            ForcedTokens(transcript, self.values),
            Layout(transcript, self.values),
        ]
        """In the order in which they are asked: what takes text back, what ends the turn, and what adds to it."""

    def having(self, hook: str) -> list[Rule]:
        """The rules that override a hook. Between two passes the processor's caches are cold, and each call counts."""
        if hook not in self._by_hook:
            self._by_hook[hook] = [rule for rule in self.all if getattr(type(rule), hook) is not getattr(Rule, hook)]
        return self._by_hook[hook]

    @property
    def hold(self) -> int | None:
        return min((hold for rule in self.having("hold") if (hold := rule.hold) is not None), default=None)

    def narrow(self, logits: Logits, mask: Mask) -> Mask:
        for rule in self.having("narrow"):
            mask = rule.narrow(logits, mask)
        return mask

    def steer(self, wish: Wish, logits: Logits, mask: Mask) -> Mask:
        for rule in self.having("steer"):
            mask = rule.steer(wish, logits, mask)
        return mask

    def rewound(self, size: int) -> None:
        self._endings.rewound(size)
        for rule in self.all:
            rule.rewound(size)
