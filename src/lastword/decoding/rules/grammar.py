"""The two rules that come straight from the grammar."""

from __future__ import annotations

from lastword.decoding.rule import Finish, Force, Rule
from lastword.decoding.rules.values import BEFORE_A_VALUE, Values
from lastword.decoding.transcript import Transcript


class EndOfGrammar(Rule):
    """The turn ends without another pass when the grammar allows nothing more, or at a stop string."""

    def __init__(self, transcript: Transcript, values: Values) -> None:
        self._transcript, self._values = transcript, values

    def after_token(self) -> Finish | None:
        transcript = self._transcript
        if transcript.parser.stopped_by is None and not transcript.matcher.is_stopped():
            return None
        transcript.check_matcher()
        # An answer that is a bare number may have had more digits.
        is_open = transcript.steps and transcript.steps[-1].text[-1:].isdigit() and transcript.tokens_left > 0
        return None if is_open and self._values.asks_model() else Finish(is_complete=True)


class ForcedTokens(Rule):
    """Where the grammar leaves one way on, its tokens are added without asking the model, except inside a value."""

    def __init__(self, transcript: Transcript, values: Values) -> None:
        self._transcript, self._values = transcript, values

    def after_token(self) -> Force | None:
        plan = self._transcript.plan
        tokens = self._transcript.matcher.compute_ff_tokens() if self._transcript.task.gives_logits else []
        if not tokens or self._values.asks_model():
            return None
        texts = map(plan.vocabulary.marked_text, tokens) if plan.tools or plan.answer else ()
        ends = (size for size, text in enumerate(texts, 1) if BEFORE_A_VALUE.search(text))
        return Force(tokens[: next(ends, len(tokens))])
