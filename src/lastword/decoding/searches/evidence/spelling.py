"""Which value a stretch of the model's own text leads to, however that is cut into tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lastword.constraints.plan import RawStrings

OTHER = -1
"""Stands for all values that are not among the candidates."""
END_OF_WORD = b"\xfe"
"""In a spelling: any byte that cannot be a part of a number or a word."""
_IN_WORD = re.compile(rb"[\w.+-]")


def spellings_of(value: Any, raw: RawStrings | None) -> list[bytes]:
    if isinstance(value, str) and raw:
        return [(raw.opener + value.encode(errors="replace") + raw.closer).lstrip()]
    if isinstance(value, str):
        plain = json.dumps(value, ensure_ascii=False)
        single = plain[1:-1].replace('\\"', '"').replace("'", "\\'")
        return [text.encode(errors="replace") for text in dict.fromkeys((plain, json.dumps(value), f"'{single}'"))]
    words = [json.dumps(value), repr(value)]
    if type(value) in (int, float) and abs(value) < 1e15 and value == int(value):
        words += [f"{int(value)}", f"{int(value)}.0"]
    return [word.encode() + END_OF_WORD for word in dict.fromkeys(words)]


class Candidates(NamedTuple):
    """The values that are still possible after some text. They are known by their numbers."""

    lead: bytes
    """What must still come before the value, without its whitespace."""
    spellings: tuple[tuple[int, bytes], ...]
    """Each value with a spelling that fits so far."""
    is_exhaustive: bool
    """Whether the value has to be one of them."""
    read: int = 0
    """Bytes of the value."""
    decided: int | None = None
    """The value, once the text can spell no other."""

    @staticmethod
    def start(lead: bytes, spellings: Sequence[Sequence[bytes]], is_exhaustive: bool) -> Candidates:
        numbered = tuple((number, each) for number, own in enumerate(spellings) for each in own)
        return Candidates(b"".join(lead.split()), numbered, is_exhaustive)

    @property
    def possible(self) -> set[int]:
        return {number for number, _ in self.spellings} | (set() if self.is_exhaustive else {OTHER})

    def ending(self, piece: bytes) -> bytes | None:
        """The part of a piece that belongs to the value, if the value ends in it."""
        if not self.read:
            return None
        if self.spellings[0][1].endswith(END_OF_WORD):
            return b"" if piece[:1] in (b",", b"]", b"}") else None
        inside, quote, _ = piece.partition(b'"')
        return inside if quote else None

    def after(self, piece: bytes) -> Candidates | None:
        """None if it leads to no value in this place, as when it closes a list."""
        lead = self.lead
        while not self.read and (piece := piece.lstrip()) and lead:
            if piece[0] != lead[0]:
                return None
            piece, lead = piece[1:], lead[1:]
        if not piece:
            return self._replace(lead=lead)
        if not self.read and piece[:1] in b"]})" and not any(each[:1] == piece[:1] for _, each in self.spellings):
            return None
        start, end = self.read, self.read + len(piece)
        spellings = tuple(spelling for spelling in self.spellings if _agrees(spelling[1][start:end], piece))
        decided = next((number for number, spelling in spellings if len(spelling) <= end), None)
        candidates = Candidates(b"", spellings, self.is_exhaustive, end, decided)
        if decided is None and len(possible := candidates.possible) <= 1:
            return candidates._replace(decided=possible.pop()) if possible else None
        return candidates


def _agrees(spelled: bytes, piece: bytes) -> bool:
    if spelled.endswith(END_OF_WORD):
        return piece.startswith(spelled[:-1]) and not _IN_WORD.match(piece, len(spelled) - 1)
    return piece.startswith(spelled)
