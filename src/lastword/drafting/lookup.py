"""Guesses that cost no model: answers mostly repeat the prompt, the reasoning and the schema's constants."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary, proxy

from lastword.core.vocabulary import Vocabulary
from lastword.decoding.transcript import Transcript
from lastword.drafting.drafts import DraftCosts, Drafting, Guess, Support
from lastword.drafting.habits import Habits
from lastword.drafting.owners import PerOwner
from lastword.memory.backend import Output, Run

_WINDOW = 1 << 16
"""How many bytes back a source is sought."""
_MATCHES = ((32, 0.8), (12, 0.5), (6, 0.3))
"""How many bytes must agree, and how often what followed them is expected to follow again."""
_AHEAD = 24
_MEMBER = re.compile(rb'"([^"\\]{1,64})":\s*(?:\[\s*(?:"[^"]*",\s*)*)?(?:"((?:[^"\\]|\\.)*)|([-\d.]*))\Z')
"""A key and its value so far, quoted or not."""
_QUOTED_PIECE, _BARE_PIECE = re.compile(rb'([^"]*)("?)'), re.compile(rb"(\s*[\w.+-]*)([\s,\]}]?)")
"""What a token adds to a value, and the sign with which it ends the value."""
_WORD = re.compile(rb"[\w\x80-\xff]+")
_WORD_START = re.compile(rb"(?<= )[a-z]")
_NEXT_TOKEN = re.compile(rb".[^ ]*", re.DOTALL)
_CUES = re.compile(rb"\w+\W+\w+\W+\Z"), re.compile(rb"\w+\W+\Z")
"""The last two words before a value, and the last one."""
_TAIL = 160
_WORDS_SKIPPED = 4


class LookupDrafter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._habits = PerOwner(lambda: Habits(vocabulary))
        self._lookups: WeakKeyDictionary[Transcript, Lookup] = WeakKeyDictionary()

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> list[Iterator[Guess]]:
        for each in wanted:
            if each.transcript not in self._lookups:
                self._lookups[each.transcript] = Lookup(proxy(each.transcript), self._habits.of(each.transcript.task))
        return [self._lookups[each.transcript].guesses(each) for each in wanted]

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        """It reads only the transcripts' text, so the model's passes and memory mean nothing to it."""

    def cut(self, slot: int, size: int) -> None:
        pass

    def copy(self, source: int, target: int) -> None:
        pass


class Lookup:
    """Works on bytes, because a word after a quote has other tokens than the same word after a space."""

    def __init__(self, transcript: Transcript, habits: Habits) -> None:
        self._transcript = transcript
        self._changes = transcript.watch()
        self._vocabulary = transcript.plan.vocabulary
        self._habits = habits
        self._constants: dict[bytes, list[str]] | None = None
        prompt = transcript.tokens[: len(transcript.task.prompt)]
        self._text = bytearray(self._vocabulary.decode(token for token in prompt if token >= 0))
        self._lower = self._text.lower()
        self._data_start = len(self._text)
        """Where the answer or the call that is being written starts in the text."""
        self._marks = [(len(self._text), self._data_start)]
        """Those two lengths before the turn, and after each of its tokens."""

    def _catch_up(self) -> None:
        transcript, marks = self._transcript, self._marks
        del marks[self._changes.take() - len(transcript.task.prompt) + 1 :]
        size, self._data_start = marks[-1]
        del self._text[size:], self._lower[size:]
        for index in range(len(transcript.task.prompt) + len(marks) - 1, len(transcript.tokens)):
            token, is_data = transcript.tokens[index], transcript.steps[index - len(transcript.task.prompt)].in_data
            if is_data:
                self._habits.learn(self._data(), token)
                if b'"' in self._vocabulary.pieces[token]:
                    self._learn_cues()
            self._text += self._vocabulary.pieces[token]
            if not is_data:
                self._data_start = len(self._text)
            marks.append((len(self._text), self._data_start))
        self._lower += self._text[size:].lower()

    def _learn_cues(self) -> None:
        """At the end of a string: what precedes it in the text, since texts of one kind put their facts alike."""
        member = _MEMBER.search(self._data())
        if member and member[2] and (end := self._find(member[2], self._data_start)) >= 0:
            start = end - len(member[2])
            before = bytes(self._lower[max(start - _AHEAD, 0) : start])
            self._habits.cues[member[1]] = [found[0] for cue in _CUES if (found := cue.search(before))]

    def _data(self) -> bytes:
        return bytes(self._text[max(self._data_start, len(self._text) - _TAIL) :])

    def guesses(self, drafting: Drafting) -> Iterator[Guess]:
        self._catch_up()
        drafted, lookahead = drafting.draft.tokens, drafting.lookahead
        ahead = self._vocabulary.decode(drafted)
        tail, structured = bytes(self._text[-_TAIL:]) + ahead, self._transcript.in_data
        data = self._data() + ahead
        member = _MEMBER.search(tail) if structured else None
        drafting.support_for = partial(self._support, member, ahead) if member else None
        habits = list(self._habits.guesses(data, hash(member[1]) if member else None)) if structured else []
        yield from habits
        # llguidance leaves the last forced bytes open, in case a longer token starts with them.
        if structured and (forced := lookahead.forced_text()):
            if forced == b'"' and not member:
                yield from self._guess(b'":', 0.9, "key end")
            elif forced == b'"':
                yield from self._habits.guesses(data, after_a_word=True)
            else:
                yield from self._guess(forced, 0.9, "forced", hash(forced))
            return
        if structured and data.endswith((b"true", b"false", b"null")):
            yield from self._habits.guesses(data, after_a_word=True)
        place = None
        if member:
            key, value, quoted = member[1], member[2] or member[3] or b"", member[2] is not None
            place = hash(key), min(value.count(b" ") + bool(value), 4)
            read_to = self._find(_value_before(tail[: member.start()]), self._data_start)
            if value:
                yield from self._within_value(value, quoted, read_to, self._habits.closers(data), place)
            elif habits and data.endswith(b":"):  # This model writes a space first.
                return
            else:
                yield from self._start_of_value(key, read_to, self._data_start, place)
        for size, prior in _MATCHES:
            found = self._text.rfind(tail[-size:], max(len(self._text) - _WINDOW, 0), len(self._text) - (not drafted))
            if found >= 0:
                following = self._from(found + size)
                yield from self._guess(following, prior, ("repeat", size, structured, _kind(following)), place)
                break

    def _support(self, member: re.Match[bytes], ahead: bytes, token: int) -> Support | None:
        """Whether the value, with this token, stands in the prompt or the reasoning."""
        begun, piece, is_quoted = member[2] or member[3] or b"", self._vocabulary.pieces[token], member[2] is not None
        parts = (_QUOTED_PIECE if is_quoted else _BARE_PIECE).match(piece)
        assert parts
        more, closer = parts.groups()
        value, field = (begun + more).strip(), hash(member[1])
        if not value:
            return Support(False, "empty", field) if closer and is_quoted else None
        end = self._find(value[-24:], self._data_start)
        if closer and end >= 0 and self._lower[end : end + 1].isalnum():
            end = self._find(value[-24:], end - 1)
        is_found = end >= 0 and not (closer and self._lower[end : end + 1].isalnum())
        is_again = not begun and b'"' + value in self._text[self._data_start :] + ahead
        return Support(is_found, (bool(closer), bool(begun), is_again), field)

    def _within_value(
        self, value: bytes, quoted: bool, read_to: int, closers: list[int], place: Any
    ) -> Iterator[Guess]:
        """A value that is being copied goes on as its source does, or ends. Fields tend to follow the text's order."""
        needle = value[-24:].lower()
        onward = self._lower.find(needle, read_to, read_to + 64) if read_to >= 0 else -1
        is_onward = onward >= 0 and not self._lower[onward - 1 : onward].isalnum()
        end = onward + len(needle) if is_onward else self._find(needle, self._data_start)
        following = self._from(end) if end >= 0 else b""
        if value[:1].isupper() and following and self._text[end - len(needle) : end].islower():
            following = _WORD_START.sub(lambda found: found[0].upper(), following)
        kind = _kind(following), quoted, is_onward, min(len(value), 3)
        prior = {"word": 0.5 if len(value) < 3 else 0.95, "joined": 0.7, "next word": 0.5}.get(kind[0], 0.1)
        yield from self._guess(following, prior, ("copy", kind), place)
        for closer in closers if kind[0] != "word" else ():
            if self._vocabulary.pieces[closer].startswith(b'"') == quoted:
                yield Guess(closer, 0.9 - prior if following else 0.3, ("close", closer, kind), place)

    def _start_of_value(self, key: bytes, read_to: int, source_end: int, place: Any) -> Iterator[Guess]:
        """A constant that the text mentions, or the word after a cue, after the key or after the last value."""
        if self._constants is None:
            schemas = (document.schema.document for document in self._transcript.plan.documents())
            self._constants = {name.encode(): values for schema in schemas for name, values in _enums(schema)}
        if options := self._constants.get(key):
            latest = max(options, key=lambda option: self._find(option.encode(), source_end))
            yield from self._guess(latest.encode(), 0.8, "constant", place)
            return
        for rank, cue in enumerate(self._habits.cues.get(key, ())):
            yield from self._words_at(self._find(cue, source_end), 1, 0.6, ("cued", rank), place)
        yield from self._words_at(self._find(re.split(rb"[_ -]", key)[-1], source_end), 1, 0.2, "labelled", place)
        yield from self._words_at(read_to, _WORDS_SKIPPED, 0.2, "onward", place)

    def _words_at(self, start: int, count: int, prior: float, kind: Any, place: Any) -> Iterator[Guess]:
        """Each of the first `count` words from `start` on, as it stands and with a capital."""
        words = _WORD.finditer(self._text[start : min(start + 96, self._data_start)] if start >= 0 else b"")
        for skipped, found in enumerate(islice(words, count)):
            word = bytes(found[0])
            yield from self._guess(word, prior, (kind, skipped), place)
            if word[:1].islower():
                yield from self._guess(word.capitalize(), 0.1, (kind, skipped, "capital"), place)

    def _find(self, words: bytes, end: int) -> int:
        """Where the last mention of some words ends, in any case; -1 if there is none."""
        words, first = words.lower(), max(end - _WINDOW, 0)
        for _ in range(32):
            found = self._lower.rfind(words, first, end) if words else -1
            if found <= 0 or len(words) > 8 or not self._lower[found - 1 : found].isalnum():
                return found + len(words) if found >= 0 else -1
            end = found + len(words) - 1
        return -1

    def _from(self, position: int) -> bytes:
        return bytes(self._text[position : position + _AHEAD])

    def _guess(self, text: bytes, prior: float, kind: Any, place: Any = None) -> Iterator[Guess]:
        if (word := _NEXT_TOKEN.match(text)) and text[0] & 0xC0 != 0x80:
            for token in self._vocabulary.encode(word[0].decode(errors="ignore"))[:1]:
                yield Guess(token, prior, kind, place)


def _value_before(text: bytes) -> bytes:
    """The end of the value that precedes the comma with which `text` ends."""
    value, comma, gap = text.rpartition(b",")
    return value.removesuffix(b'"').rpartition(b'"')[2].strip(b": ")[-24:] if comma and not gap.strip() else b""


def _kind(following: bytes) -> str:
    if following[:1].isalnum() or following[:1] >= b"\x80":
        return "word"
    return "other" if not following[1:2].isalnum() else "next word" if following[:1] == b" " else "joined"


def _enums(schema: Any, depth: int = 6) -> Iterator[tuple[str, list[str]]]:
    """Each property that is a choice of strings, with those."""
    if not isinstance(schema, dict) or not depth:
        return
    for name, inner in schema.items():
        if isinstance(inner, dict) and isinstance(values := inner.get("enum"), list):
            yield name, [value for value in values[:64] if isinstance(value, str) and value]
        yield from _enums(inner, depth - 1)
