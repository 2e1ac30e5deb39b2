"""Stop whitespace from running on, and force the layout that the model has already used, where it decides nothing.

Those places are between a comma and the next key, and between a whole key and its colon. Drafts would find the same
tokens, but not every engine can take a wrong draft back.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

from lastword.decoding.rule import Force, Rule
from lastword.decoding.rules.values import Values
from lastword.decoding.transcript import Transcript

_KEY_END = "key end"
_GLUED_TO_A_QUOTE = "_$@#-./"
"""A key that starts with one of these may share a token with its quote, so the model has to choose that token."""


class Layout(Rule):
    def __init__(self, transcript: Transcript, values: Values) -> None:
        self._values = values
        self._transcript = transcript
        self._vocabulary = transcript.plan.vocabulary
        self._chosen: dict[Hashable, int] = {}
        self._place: Hashable = None

    def banned(self) -> Collection[int]:
        return self._vocabulary.blanks if self._transcript.refuses_blanks else ()

    def after_token(self) -> Force | None:
        """The token that the model chose when it last stood at such a place, if that can be taken for granted."""
        self._place = self._find_place() if self._transcript.task.gives_logits else None
        if (token := self._chosen.get(self._place)) is None or self._transcript.refuses_blanks:
            return None
        allows, encode = self._transcript.allows, self._vocabulary.encode
        opens_key = self._vocabulary.pieces[token].endswith(b'"')
        if opens_key and any(allows([token, *encode(sign)]) for sign in _GLUED_TO_A_QUOTE):
            return None
        return Force([token]) if allows([token]) and not self._values.asks_model() else None

    def appended(self) -> None:
        step = self._transcript.steps[-1]
        if self._place and step.origin != "forced":
            signs = self._vocabulary.pieces[step.pick.token].strip()
            if signs in ((b'":',) if self._place == _KEY_END else (b"", b'"')):
                self._chosen[self._place] = step.pick.token

    def rewound(self, size: int) -> None:
        self._place = None

    def _find_place(self) -> Hashable:
        transcript = self._transcript
        scanner = transcript.scanner
        if not scanner or not transcript.in_data:
            return None
        brackets = [value.closer for value in scanner.open if value.closer]
        if brackets[-1:] != ["}"] or len(brackets) <= scanner.document.markup_levels:
            return None
        if scanner.in_string:
            return _KEY_END if transcript.matcher.compute_ff_bytes() == b'"' else None
        steps = transcript.steps
        _, comma, blanks = "".join(step.text for step in steps[-steps[-1].blanks - 1 :]).rpartition(",")
        return (len(brackets), blanks) if comma and not blanks.strip() else None
