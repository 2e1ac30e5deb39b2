"""A quote that has been begun: how it can go on in its text, and where it can end."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice

from lastword.constraints.spans import Spans

_MANY_PLACES, _SEQUEL = 4096, 64
_LONGEST_COMPLETION, _COMPLETIONS_PER_PLACE = 512, 3
_ESCAPE = rb"\\[^u]|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}"
_WHOLE = re.compile(rb"(?:[^\\]|%b)*+" % _ESCAPE)
_ESCAPES = re.compile(_ESCAPE)


def unescaped(spelled: bytes) -> tuple[bytes, bytes]:
    """The text, and the escape at its end that is not yet complete."""
    if b"\\" not in spelled:
        return spelled, b""
    end = _WHOLE.match(spelled).end()  # type: ignore[union-attr]
    return _ESCAPES.sub(lambda found: _character(found[0]), spelled[:end]), spelled[end:]


@cache
def _up_to(quote: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"((?:[^\\%b]|\\.)*+)%b" % (quote, quote), re.DOTALL)


def _character(escape: bytes) -> bytes:
    text: str = "'" if escape == b"\\'" else json.loads(b'"%b"' % escape)
    return text.encode(errors="surrogatepass")


def _escapes_of(char: str) -> Iterator[bytes]:
    units = char.encode("utf-16-be").hex()
    if char < " " or char > "~":
        yield "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4)).encode()
    if char in "\"'\\/\b\f\n\r\t":
        yield b"\\"


@dataclass(frozen=True)
class BegunQuote:
    text: bytes
    """All that it may come from."""
    written: bytes
    shortest: int
    """In characters."""
    spans: Spans | None = None
    """Those that its schema allows, if not all."""
    whole_words: bool = False

    def in_whole_words(self) -> BegunQuote:
        return replace(self, whole_words=True)

    def _may_part_at(self, index: int) -> bool:
        return not (self.whole_words and 0 < index < len(self.text) and self.text[index - 1 : index + 1].isalnum())

    @property
    def has_strayed(self) -> bool:
        return next(self._ends(b""), None) is None

    @cached_property
    def _sequels(self) -> list[bytes] | None:
        """What follows each of its places, sorted. None if there are so many that a search soon finds one."""
        ends = list(islice(self._ends(b""), _MANY_PLACES)) if self.written or self.spans else None
        return sorted({self.text[end : end + _SEQUEL] for end in ends}) if ends and len(ends) < _MANY_PLACES else None

    def _ends(self, more: bytes) -> Iterator[int]:
        whole, start, spans = self.written + more, -1, self.spans
        while (start := self.text.find(whole, spans.next_start(start + 1) if spans else start + 1)) >= 0:
            if spans and not spans.lead_on(start, start + len(whole)):
                continue
            # No quote starts so near to the end of a message that it could not become long enough.
            room = self.text[start : start + 4 * self.shortest].partition(b"\xff")[0]
            if len(room.decode(errors="ignore")) >= self.shortest and self._may_part_at(start):
                yield start + len(whole)

    def goes_on(self, more: bytes) -> bool:
        if (sequels := self._sequels) is not None and len(more) <= _SEQUEL:
            nearest = bisect_left(sequels, more)
            if nearest == len(sequels) or not sequels[nearest].startswith(more):
                return False
        return next(self._ends(more), None) is not None

    def ends_with(self, more: bytes) -> bool:
        is_long_enough = len((self.written + more).decode(errors="ignore")) >= self.shortest
        if not (is_long_enough and self.goes_on(more)):
            return False
        size, spans = len(self.written + more), self.spans
        ends = filter(self._may_part_at, self._ends(more))
        # The grammar cannot refuse a raw string's closer, whose start may as well be more text.
        return any(not spans or spans.hold(end - size, end) for end in ends)

    def completions(self) -> Iterator[str]:
        """For each of its places, the few shortest texts that make it a whole quote."""
        for end in self._ends(b""):
            if end == len(self.text) or self.text[end] >> 6 != 2:
                yield from islice(self._completions_at(end), _COMPLETIONS_PER_PLACE)

    def _completions_at(self, end: int) -> Iterator[str]:
        start, lacking = end - len(self.written), max(self.shortest - len(self.written.decode(errors="ignore")), 0)
        room = self.text[end : end + 4 * lacking + _LONGEST_COMPLETION].partition(b"\xff")[0].decode(errors="ignore")
        for size in range(lacking, len(room) + 1):
            stop = end + len(room[:size].encode())
            if self.spans and not self.spans.lead_on(start, stop):
                return
            if not self.spans or self.spans.hold(start, stop):
                yield room[:size]

    def takes_escaped(self, spelled: bytes, quote: bytes) -> bool:
        if closed := _up_to(quote).match(spelled):
            return self.ends_with(unescaped(closed[1])[0])
        more, begun = unescaped(spelled)
        if not (begun and self.goes_on(more)):
            return not begun and self.goes_on(more)
        following = {self.text[end : end + 4] for end in self._ends(more)}
        chars = {
            each.partition(b"\xff")[0].decode(errors="ignore")[:1] for each in following if each and each[0] >> 6 != 2
        }
        return any(escape.startswith(begun.lower()) for char in chars if char for escape in _escapes_of(char))

    def takes_raw(self, spelled: bytes, closer: bytes) -> bool:
        more, closed, _ = spelled.partition(closer)
        if closed:
            return self.ends_with(more)
        starts = range(max(len(spelled) - len(closer) + 1, 0), len(spelled))
        return self.goes_on(spelled) or any(
            closer.startswith(spelled[at:]) and self.ends_with(spelled[:at]) for at in starts
        )
