"""Try tokens against a turn's grammar, without adding them to the turn."""

from __future__ import annotations

import re

from lastword.decoding.sampler import Mask
from lastword.decoding.transcript import Transcript

_MARKER = b"\xff"
"""How llguidance starts the spelling of a marker."""
_RECENT_STEPS = 16
_IN_A_VALUE = re.compile(r"(?:[:=][^,{}]*|\[[^]{}]*)\Z")


class Lookahead:
    """It borrows the transcript's own matcher, so close it before the decoder goes on."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._matcher = transcript.matcher
        self._ends = transcript.task.ends
        self._text = ""
        """Of the tokens that it has taken."""
        self._taken = 0

    @property
    def is_over(self) -> bool:
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        return token not in self._ends and self._matcher.validate_tokens([token]) == 1

    def would_end(self, token: int) -> bool:
        return token in self._ends and self._matcher.is_accepting()

    def mask(self) -> Mask:
        return Mask(self._matcher.compute_bitmask())

    def forced_text(self) -> bytes:
        forced = self._matcher.compute_ff_bytes()
        return b"" if forced.startswith(_MARKER) else forced

    def take(self, token: int) -> list[int]:
        """Go past an allowed token and those that it forces, and return them all."""
        taken, more = [], [token]
        while more:
            self._matcher.consume_tokens(more)
            taken += more
            self._text += "".join(map(self._transcript.plan.vocabulary.marked_text, more))
            more = [forced for forced in self._matcher.compute_ff_tokens() if forced not in self._ends]
            more = [] if more and self._may_be_in_a_value() else more
        self._taken += len(taken)
        return taken

    def _may_be_in_a_value(self) -> bool:
        """There the decoder asks the model for each token. A wrong answer here only costs a draft."""
        scanner = self._transcript.scanner
        if not scanner or not self._transcript.in_data:
            return False
        text = "".join(step.text for step in self._transcript.steps[-_RECENT_STEPS:]) + self._text
        if scanner.document.markup_levels:
            return text.rfind(scanner.document.markup.middles[0]) > text.rfind(scanner.document.markup.closer[:2])
        return bool(_IN_A_VALUE.search(text))

    def close(self) -> None:
        if self._taken:
            self._matcher.rollback(self._taken)
        self._taken = 0
