"""Guess a model's JSON layout from how it has laid out JSON so far, and keep the cues to its values."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

from cachetools import LRUCache

from lastword.core.vocabulary import Vocabulary
from lastword.drafting.drafts import Guess

_SIGNS = b' \t\r\n",:[]{}`'
_LAYOUT_TOKEN = re.compile(rb'[ \t\r\n",:\[\]{}`]+|json')
_INDENT = re.compile(rb"[ \t]*")
_LONGEST_RUN = 48
_CHOICES = 4
"""Tokens that are remembered for one place."""


class Habits:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._pieces = vocabulary.pieces
        self._seen: LRUCache[Hashable, list[int]] = LRUCache(4096)
        self.cues: LRUCache[bytes, list[bytes]] = LRUCache(1024)
        """For a key: the words that came before its last value, in the text from which that was copied."""

    def learn(self, document: bytes, token: int) -> None:
        """`document` is the end of what the model has written of one, and `token` is what came next."""
        if _LAYOUT_TOKEN.fullmatch(self._pieces[token]):
            place = _place(document)
            others = [other for other in self._seen.get(place, ()) if other != token]
            self._seen[place] = [token, *others[: _CHOICES - 1]]

    def guesses(self, document: bytes, field: Hashable = None, after_a_word: bool = False) -> Iterator[Guess]:
        """Straight after a word there are none, unless the caller knows that the word is whole."""
        place = _place(document)
        for token in self._seen.get(place, ()) if place[1] or after_a_word else ():
            yield Guess(token, 0.8, ("layout", place, token), field)

    def closers(self, document: bytes) -> list[int]:
        """The tokens with which the model has ended a value on a line like this one."""
        return self._seen.get((_place(document)[0], b""), [])


def _place(document: bytes) -> tuple[bytes | None, bytes]:
    """The indentation of the line with the last word, if the document has lines, and the signs since that word."""
    words = document.rstrip(_SIGNS)
    _, has_lines, line = words.rpartition(b"\n")
    indent = _INDENT.match(line)[0] if has_lines else None  # type: ignore[index]
    return indent, document[len(words) :][-_LONGEST_RUN:] if words else b"^" + document[-_LONGEST_RUN:]
