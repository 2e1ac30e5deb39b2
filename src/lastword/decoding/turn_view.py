"""Where a decoder's turn stands, for an engine that samples by itself and must be told what may come next."""

from __future__ import annotations

from lastword.decoding.transcript import Transcript


class Progress:
    """It follows the decoder for as long as that lives, and changes nothing in it."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    @property
    def num_tokens(self) -> int:
        """Those of the turn, with any start of the answer that the client gave."""
        return len(self._transcript)

    @property
    def may_end(self) -> bool:
        return self._transcript.matcher.is_accepting()

    @property
    def is_over(self) -> bool:
        """Whether the grammar allows no more."""
        return self._transcript.matcher.is_stopped()

    @property
    def is_broken(self) -> bool:
        """Whether the decoder was given a token that the grammar could not follow."""
        return self._transcript.matcher.is_error()

    @property
    def in_character(self) -> bool:
        """Whether the last token ends in the middle of a character."""
        steps = self._transcript.steps
        return bool(steps) and not steps[-1].whole

    def allows(self, tokens: list[int]) -> bool:
        return self._transcript.allows(tokens)

    def texts(self, start: int) -> list[str]:
        """The marked text of each of the turn's tokens from `start` on."""
        return [step.text for step in self._transcript.steps[start:]]
