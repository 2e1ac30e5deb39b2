"""Help a model that wants to end something, and may not end it in that way.

Its next best token is a poor guide to what it meant. Refused `"]`, it may go on with the string. Refused `]`, it may
add items for ever, none of them the one that the list still needs.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from lastword.base.symbols import MARK
from lastword.decoding.endings import Endings
from lastword.decoding.rule import Chore, Rule, Wish
from lastword.decoding.sampler import BANNED, Logits, Mask
from lastword.decoding.transcript import Transcript
from lastword.grammar.walk import TooCostly

PATIENCE = 8
"""How often an ending may be refused, with no progress in between, before we write the way to it."""
_QUICK_BACKLOG = 48
_ENDING_SIGN = re.compile(rb'["\]})]')
_CANDIDATES = 200
_COSTLY_CANDIDATES = 8
_NEGLIGIBLE = 4.0
"""Logits below the best token at which another is looked at only if no likelier one will do."""
_AFTER_A_VALUE = re.compile(r"\s*[,\]}]|\s+\Z")
_START = re.compile(rf"(?:{MARK.pattern}|.){{0,32}}", re.DOTALL)
_BARE_VALUE = re.compile(r"\s*(?!None|null|nil|undefined)-?\w", re.IGNORECASE)
_CLOSER = re.compile(r"\s*[\]})]")
_STRINGS_AND_SIGNS = re.compile(
    rf"""{MARK.pattern}.*?(?:\1|\Z)|"(?:[^"\\]|\\.?)*"?|'(?:[^'\\]|\\.?)*'?|(?P<sign>[][(){{}},])""", re.DOTALL
)


class _Missing(NamedTuple):
    """The members that a container lacked when the model wanted to close it, or after a later comma."""

    step: int
    offset: int
    """Where in that step's text."""
    commas: int
    """How many more commas it needs from there."""
    ending: str
    places: list[int]
    """The shortest ending where the model wanted to close, and the container's commas in it."""

    def is_met_by(self, text: str) -> bool:
        """Whether the rest of a turn has only the commas that are needed. Its known far end is not read again."""
        far = self.commas - 2
        if far > 0 and text.endswith(tail := self.ending[self.places[-far] :]):
            return len(_commas(text.removesuffix(tail))[0]) + far <= self.commas
        return len(_commas(text)[0]) <= self.commas


class Steering(Rule):
    def __init__(self, transcript: Transcript, endings: Endings) -> None:
        self._transcript = transcript
        self._vocabulary = transcript.plan.vocabulary
        self._endings = endings
        self._missing: list[_Missing] = []
        """A stack; a rewind restores the earlier entries."""
        self._stalls = 0
        self._refusals = 0
        """In a row."""
        self._nearest: int | None = None
        """The length of the shortest ending when the model last wanted to end."""
        self._too_costly = False

    def rewound(self, size: int) -> None:
        while self._missing and self._missing[-1].step >= size:
            self._missing.pop()
        self._stalls, self._nearest = 0, None

    def before_choice(self, wish: Wish) -> Chore | None:
        """`steer` may have to follow a long stretch of the turn through the grammar. An empty chore takes the choice
        off the engine's thread.
        """
        if not wish.is_refused or self._too_costly or self._endings.backlog <= _QUICK_BACKLOG:
            return None
        is_ending = wish.token in self._vocabulary.markers or _ENDING_SIGN.search(self._vocabulary.pieces[wish.token])
        return Chore(lambda: None) if is_ending and not self._transcript.parser.in_reasoning else None

    def steer(self, wish: Wish, logits: Logits, mask: Mask) -> Mask:
        transcript = self._transcript
        self._refusals = self._refusals + 1 if wish.is_refused else 0
        if not (wish.is_refused or self._missing) or self._too_costly:
            return mask
        if transcript.in_character or transcript.parser.in_reasoning:
            return mask
        try:
            mask = self._toward_missing_members(logits, mask)
            return self._after_refusal(wish.token, logits, mask) if wish.is_refused else mask
        except TooCostly:
            self._too_costly = True
            return mask

    def _after_refusal(self, wish: int, logits: Logits, mask: Mask) -> Mask:
        transcript = self._transcript
        if wish in self._vocabulary.markers:
            return self._once_stalled(logits, mask)
        if not (scanner := transcript.scanner) or not scanner.open:
            return mask
        # A model that is always refused would add items for ever.
        is_lost = self._refusals > PATIENCE and not (scanner.in_string or self._missing)
        if is_lost and any(each.closer == "]" for each in scanner.open):
            mask = self._once_stalled(logits, mask)
        text = self._vocabulary.text(wish)
        if scanner.in_string and '"' not in text:
            return mask
        if not (scanner.in_string or scanner.in_word) and _BARE_VALUE.match(text):
            # It needs quotes, and is neither null nor the end. Before a key, the model's layout may come first.
            is_key = scanner.open[-1].closer == "}" and scanner.open[-1].key is None
            return self._only(lambda other: other.strip() == '"' or (is_key and other.isspace()), logits, mask)
        allowed = transcript.allowed_start(text)
        if scanner.in_string and '"' not in allowed:
            return self._once_stalled(logits, mask)
        if allowed.strip():
            mask = self._only(lambda other: other.startswith(allowed.rstrip()), logits, mask)
        elif scanner.in_word and _AFTER_A_VALUE.match(text):
            mask = self._only(lambda other: bool(_AFTER_A_VALUE.match(other)), logits, mask)
        in_string = (scanner.in_string + allowed.count('"')) % 2
        if in_string or not _CLOSER.match(text, len(allowed)):
            return mask
        mask = self._only(lambda other: not other.isspace(), logits, mask)
        if self._missing or not (ending := self._endings.shortest(len(transcript), allowed)):
            return mask
        places, _ = _commas(ending)
        self._missing = [_Missing(len(transcript), len(allowed.rstrip()), len(places), ending, places)]
        return self._toward_missing_members(logits, mask)

    def _toward_missing_members(self, logits: Logits, mask: Mask) -> Mask:
        """Each member that the model writes must be one that its container still needs. The values stay its own."""
        if not self._missing:
            return mask
        point, missing = len(self._transcript), self._missing[-1]
        written = "".join(step.text for step in self._transcript.steps[missing.step :])
        commas, closed = _commas(written[missing.offset :])
        if closed or len(commas) > missing.commas:
            self._missing = []
            return mask
        if commas:  # From now on, read only what follows the last one.
            step, offset = missing.step, missing.offset + commas[-1] + 1
            while offset > (size := len(self._transcript.steps[step].text)):
                step, offset = step + 1, offset - size
            self._missing.append(missing._replace(step=step, offset=offset, commas=missing.commas - len(commas)))

        def is_needed(text: str) -> bool:
            so_far = (written + text)[missing.offset :]
            if surplus := _commas(so_far)[0][missing.commas :]:  # A further member may come once none is missing.
                before = text[: missing.offset + surplus[0] - len(written)]
                return bool(_CLOSER.match(self._endings.shortest(point, before) or ""))
            rest = self._endings.shortest(point, text)
            return rest is None or missing.is_met_by(so_far + rest)

        candidates = mask.top(logits, _COSTLY_CANDIDATES)
        likely = [token for logit, token in candidates if logit > candidates[0][0] - _NEGLIGIBLE]
        needed = [token for token in likely if is_needed(self._vocabulary.marked_text(token))]
        if needed == likely:
            return mask
        needed = needed or [token for _, token in candidates if is_needed(self._vocabulary.marked_text(token))]
        return mask.only(needed) if needed else self._along(self._endings.shortest(point) or "", logits, mask)

    def _once_stalled(self, logits: Logits, mask: Mask) -> Mask:
        if not (ending := self._endings.shortest(len(self._transcript))):
            return mask
        if self._nearest is not None and len(ending) >= self._nearest:
            self._stalls += 1
        self._nearest = len(ending)
        return self._along(ending, logits, mask) if self._stalls >= PATIENCE else mask

    def _along(self, ending: str, logits: Logits, mask: Mask) -> Mask:
        first = self._vocabulary.encode(_START.match(ending)[0])[:1]  # type: ignore[index]
        return mask.only(first) if first and first[0] in mask and logits[first[0]] > BANNED / 2 else mask

    def _only(self, fits: Callable[[str], bool], logits: Logits, mask: Mask) -> Mask:
        """The likeliest tokens whose text fits, if there are any that the client has not banned."""
        candidates = (token for logit, token in mask.top(logits, _CANDIDATES) if logit > BANNED / 2)
        fitting = [token for token in candidates if fits(self._vocabulary.marked_text(token))]
        return mask.only(fitting) if fitting else mask


def _commas(text: str) -> tuple[list[int], bool]:
    """For text that starts inside a container: where that has commas of its own, and whether it closes."""
    depth, places = 0, []
    for found in _STRINGS_AND_SIGNS.finditer(text):
        if found["sign"] == "," and depth == 0:
            places.append(found.start())
        elif found["sign"] in ("(", "[", "{"):
            depth += 1
        elif found["sign"] in (")", "]", "}"):
            if depth == 0:
                return places, True
            depth -= 1
    return places, False
