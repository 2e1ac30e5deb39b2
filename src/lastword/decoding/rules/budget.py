"""Close the reasoning when its budget is spent, or when the model wants to end its turn without closing it."""

from __future__ import annotations

from lastword.decoding.rule import Force, Rule, Wish
from lastword.decoding.transcript import Transcript
from lastword.turn.graph import Fork, Prose


class ReasoningBudget(Rule):
    def __init__(self, transcript: Transcript) -> None:
        self.has_cut = False
        self._transcript = transcript
        self._budget = transcript.task.budget

    def before_choice(self, wish: Wish) -> Force | None:
        is_hasty = self._budget and wish.is_refused and wish.token in self._budget.hasty
        return self._ending(with_message=False) if is_hasty and self._transcript.parser.in_reasoning else None

    def vetoes(self, token: int) -> bool:
        """In a format where reasoning can come more than once, reasoning that was cut may not be opened again."""
        parser = self._transcript.parser
        if not self.has_cut or not isinstance(parser.node, Fork):
            return False
        written = parser.pending + self._transcript.plan.vocabulary.marked_text(token)
        targets = [target for spelling, target in parser.node.edges.items() if spelling.startswith(written)]
        return bool(targets) and all(isinstance(target, Prose) and target.is_reasoning for target in targets)

    def after_token(self) -> Force | None:
        transcript, budget = self._transcript, self._budget
        if not budget or not transcript.parser.in_reasoning:
            return None
        is_due = self.has_cut or budget.is_spent(transcript.reasoning_tokens, transcript.generated)
        return self.cut(with_message=True) if is_due else None

    def cut(self, with_message: bool) -> Force | None:
        """Close the reasoning, now or as soon as the grammar allows. The message is the client's own last sentence."""
        self.has_cut = True
        return self._ending(with_message)

    def _ending(self, with_message: bool) -> Force | None:
        """None inside a character, and where a client's grammar does not let the reasoning end here."""
        assert self._budget
        endings = self._budget.endings(self._transcript.generated, with_message)
        ending = next(filter(self._transcript.allows, endings), None)
        return Force(ending) if ending else None
