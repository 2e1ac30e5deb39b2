"""Close a call's string where the model meant to, so that a slip in its markup does not end up in the value.

The turn format says what a slip looks like. This rule goes back and writes the markup as the format has it, so the
parser, the other rules and the model itself see a well-formed call.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from lastword.decoding.corrections import Correction
from lastword.decoding.rule import Rewind, Rule, Wish
from lastword.decoding.rules.values import Values
from lastword.decoding.sites import Site, Tail, site_at
from lastword.decoding.transcript import Transcript
from lastword.readings.words import means_none
from lastword.schema.outline import abridged
from lastword.turn.slips import Slip


class MarkupSlips(Rule):
    def __init__(self, transcript: Transcript, values: Values) -> None:
        self._transcript, self._values = transcript, values
        self._vocabulary = transcript.plan.vocabulary
        self._floor = len(transcript)
        """The first step whose text may yet turn out to be a slip."""
        self._too_early: tuple[str, list[int]] | None = None
        """While a string may not end yet: the first sign of the unwanted markup, and the string's closer."""

    @property
    def hold(self) -> int | None:
        return self._floor if self._floor < len(self._transcript) else None

    def rewound(self, size: int) -> None:
        self._floor = min(self._floor, size)

    def after_token(self) -> Rewind | None:
        transcript = self._transcript
        parser, size = transcript.parser, len(transcript)
        if not parser.slips:
            self._floor = size
            return None
        text = self._held_text()
        if rewind := self._mend(parser.slips.certain(text, 0), text):
            return rewind
        if self._too_early and (not transcript.in_data or transcript.allows(self._too_early[1])):
            self._too_early = None
        is_between_tags = transcript.in_markup and parser.element_size is None
        start = len(text) - (parser.element_size or len(text))
        held = len(text) - parser.slips.undecided_from(text, max(start, 0))
        self._floor = size
        while held > 0 and transcript.in_data and not is_between_tags:
            self._floor -= 1
            held -= len(transcript.steps[self._floor].text)
        while size > self._floor > transcript.released and not transcript.steps[self._floor - 1].whole:
            self._floor -= 1
        return None

    def before_choice(self, wish: Wish) -> Rewind | None:
        transcript = self._transcript
        if not (wish.is_refused and (slips := transcript.parser.slips) and transcript.in_data):
            return None
        if transcript.in_character:
            return None
        text, wanted = self._held_text(), self._vocabulary.marked_text(wish.token)
        is_last = wish.token in self._vocabulary.markers
        if not is_last:  # Free text is refused only for its length.
            tail = Tail(transcript, self._floor)
            site = site_at(tail, tail.text)
            is_last = bool(site and site.values.free_text_from is not None)
        return self._mend(slips.at_refusal(text, 0, wanted, is_last), text, wish.token)

    def vetoes(self, token: int) -> bool:
        return self._too_early is not None and self._too_early[0] in self._vocabulary.marked_text(token)

    def _held_text(self) -> str:
        return "".join(step.text for step in self._transcript.steps[self._floor :])

    def _mend(self, slips: Iterable[Slip], held: str, *wish: int) -> Rewind | None:
        whole = Tail(self._transcript, 0)
        for slip in slips:
            text = whole.text + "".join(map(self._vocabulary.marked_text, wish))
            before = text[: len(whole.text) - len(held) + slip.start]
            site = site_at(whole, before)
            if not site or site.start is None or not (closer := _closer(site, before)):
                continue
            if site.is_element and 0 <= text.find(closer, site.start) < len(before):
                continue
            value = before[site.start + len(closer) * (not site.is_element) :]
            is_closed = text.startswith(closer, len(before))
            if slip.is_text(value) or (is_closed and whole.rewritten(before + closer)):
                continue
            if proven := whole.rewritten(before + closer + slip.onward[: slip.proof]):
                rewind = self._with_own_tokens(whole, before + closer + slip.onward, wish)
                rewind = max(rewind, proven, key=self._reach)
                return rewind if rewind.size >= self._transcript.released else None
            if not slip.proof:  # The value is not valid. `Values` sees to that, unless the markup has got into it.
                sign = whole.text[len(before) :].strip()[:1]
                return self._go_on(site, before, value, sign, closer) if sign and not means_none(value) else None
        return None

    def _with_own_tokens(self, whole: Tail, mended: str, wish: Iterable[int]) -> Rewind:
        """The way to as much of `mended` as the grammar allows. The tokens after the slip stay as they were."""
        transcript, vocabulary = self._transcript, self._vocabulary
        kept, rest = whole.split(mended)
        own = [*map(transcript.token_at, range(kept, len(transcript))), *wish]
        shared = len(os.path.commonprefix([rest[::-1], vocabulary.decode_marked(own)[::-1]]))
        while len(vocabulary.decode_marked(own)) > shared or (own and vocabulary.text(own[0])[:1] == "\ufffd"):
            del own[0]
        tokens = vocabulary.encode(rest[: len(rest) - len(vocabulary.decode_marked(own))]) + own
        return Rewind(kept, tokens[: transcript.matcher_at(kept).try_consume_tokens(tokens)], is_value=True)

    def _reach(self, rewind: Rewind) -> int:
        kept = self._transcript.steps[: rewind.size]
        return sum(len(step.text) for step in kept) + len(self._vocabulary.decode_marked(rewind.tokens))

    def _go_on(self, site: Site, before: str, value: str, sign: str, closer: str) -> Rewind | None:
        """The schema does not let the string end here. The model writes on, but not its markup."""
        if self._too_early or not (rewind := site.tail.rewritten(before)) or rewind.size < self._transcript.released:
            return None
        self._too_early = sign, self._vocabulary.encode(closer)
        self._values.corrections[site.key] = correction = Correction(abridged(value), is_overruled=True)
        correction.step = rewind.size
        return rewind


def _closer(site: Site, before: str) -> str:
    """What ends the value at `site`. Empty unless the family's own markup does."""
    markup = site.document.markup
    if site.is_element:
        return markup.closer
    if site.string is None or site.document.markup_levels:
        return ""
    return markup.delimiter or before[site.start :][:1]
