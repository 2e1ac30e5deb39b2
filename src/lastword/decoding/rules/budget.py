"""Close the reasoning when its budget is spent, or when the model wants to end its turn without closing it."""

from __future__ import annotations

from lastword.decoding.rule import Force, Rule, Wish
from lastword.decoding.transcript import Transcript
from lastword.turn.graph import Fork, Prose


class ReasoningBudget(Rule):
    def __init__(self, transcript: Transcript) -> None:
        self.has_cut = False
        """Whether this rule has closed the reasoning before the model was done."""
        self.is_over = False
        """Whether any rule has, so that it may not be opened again."""
        self._is_due = self._is_closing = False
        self._note: str | None = None
        self._transcript = transcript
        self._budget = transcript.task.budget

    def before_choice(self, wish: Wish) -> Force | None:
        is_hasty = self._budget and wish.is_refused and wish.token in self._budget.hasty
        return self.ending() if is_hasty and self._transcript.parser.in_reasoning else None

    def vetoes(self, token: int) -> bool:
        """In a format where reasoning can come more than once, reasoning that was cut may not be opened again."""
        parser = self._transcript.parser
        if not self.is_over or not isinstance(parser.node, Fork):
            return False
        written = parser.pending + self._transcript.plan.vocabulary.marked_text(token)
        targets = [target for spelling, target in parser.node.edges.items() if spelling.startswith(written)]
        return bool(targets) and all(isinstance(target, Prose) and target.is_reasoning for target in targets)

    def after_token(self) -> Force | None:
        transcript, budget = self._transcript, self._budget
        if not budget or not transcript.parser.in_reasoning:
            return None
        is_due = self._is_due or budget.is_spent(transcript.reasoning_tokens, transcript.generated)
        return self.cut(self._note) if is_due else None

    def cut(self, note: str | None) -> Force | None:
        """Close the reasoning, now or as soon as the grammar allows. The client gets `note` once that has happened.

        With no note the cause is the budget, and the client's own last sentence is added.
        """
        ending = self.ending(with_message=note is None)
        self._is_due, self._is_closing, self._note = True, ending is not None, note
        return ending

    def appended(self) -> None:
        if self._is_closing and not self._transcript.parser.in_reasoning:
            self.has_cut, self.is_over, self._is_closing = True, True, False
            self.notes = (self._note,) if self._note else ()

    def ending(self, with_message: bool = False) -> Force | None:
        """None inside a character, and where a client's grammar does not let the reasoning end here."""
        assert self._budget
        endings = self._budget.endings(self._transcript.generated, with_message)
        ending = next(filter(self._transcript.allows, endings), None)
        return Force(ending) if ending else None
