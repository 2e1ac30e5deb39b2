"""The two rules that come straight from the grammar."""

from __future__ import annotations

from lastword.decoding.rule import Finish, Force, Rule
from lastword.decoding.transcript import Transcript


class EndOfGrammar(Rule):
    """The turn ends without another pass when the grammar allows nothing more, or at a stop string."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def after_token(self) -> Finish | None:
        transcript = self._transcript
        if transcript.parser.stopped_by is None and not transcript.matcher.is_stopped():
            return None
        transcript.check_matcher()
        return Finish(is_complete=True)


class ForcedTokens(Rule):
    """Where the grammar leaves one way on, its tokens are added without asking the model."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def after_token(self) -> Force | None:
        tokens = self._transcript.matcher.compute_ff_tokens() if self._transcript.task.jumps else []
        return Force(tokens) if tokens else None
