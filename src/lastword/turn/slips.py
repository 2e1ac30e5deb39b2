"""The slips that a call format invites: markup that follows a string which the model has not closed properly.

A raw string may hold any tag, so only what follows a tag tells a slip from text. A grammar's lexer cannot look that far
ahead. These patterns can, and they all come from the format's own markup. All texts here are marked text.
"""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from lastword.base.symbols import MARK
from lastword.turn.formats import CallFormat

_TAG = re.compile(r"<[^<>]*>|[])}]")
_OPENERS = {")": "(", "]": "[", "}": "{"}
_LINE_START = r"(?:\n[ \t]{0,16})?"
_GAP = r"\s{0,16}"
Spell = Callable[[str], str]


class Slip(NamedTuple):
    start: int
    """Where the string should have been closed."""
    written: str
    """The markup that stands there."""
    onward: str
    """The text from there on, as it would follow the string's closer."""
    proof: int = 0
    """How many characters of `onward` the grammar must allow, or else it is no slip."""

    def is_text(self, value: str) -> bool:
        """Whether the markup belongs to `value`, the string before it: as the end of a pair, or inside a line."""
        first = self.written.lstrip()
        if tag := re.match(r"</([^<>]+)>", first):
            opened = re.findall(rf"<{re.escape(tag[1])}(?:[ =][^<>]*)?(?<!/)>", value)
            if len(opened) > value.count(tag[0]):
                return True
        elif first[:1] in ('"', "'"):
            return value.count(first[0]) % 2 == 1
        elif first[:1] in (",", *_OPENERS):
            closers = _OPENERS if first[0] == "," else first[0]
            return any(value.count(_OPENERS[closer]) > value.count(closer) for closer in closers)
        if "\n" in self.written:
            return False
        line = value.rpartition("\n")[2]
        is_quoted = line.count('"') % 2 or line.count("`") % 2 or (line.count("'") % 2 and line.endswith("'"))
        return bool(is_quoted) or line.endswith(" ")


def _begun(text: str) -> str:
    """A pattern for `text`, or for as much of it as the input still has."""
    return "".join(rf"(?:{re.escape(char)}|\Z)" for char in text)


def _to_marker(text: str) -> str:
    """No string holds a marker, so markup is certain from its first marker on."""
    return "".join(MARK.split(text, maxsplit=1)[:2])


def _matches(pattern: re.Pattern[str], text: str, start: int) -> Iterator[re.Match[str]]:
    """They may overlap."""
    while (found := pattern.search(text, start)) and found[0]:
        yield found
        start = found.start() + 1


class Slips(ABC):
    """For one call format. `start` is always the place in `text` from which to search."""

    def __init__(self, format: CallFormat, marked: Spell) -> None:
        self._format, self._marked = format, marked
        self._tail = format.call[0].partition("$arguments")[2]

    @property
    @abstractmethod
    def _undecided(self) -> re.Pattern[str]:
        """The start of a slip, at the very end of a text."""

    def undecided_from(self, text: str, start: int) -> int:
        """From where on the text may yet turn out to be a slip."""
        found = self._undecided.search(text, start)
        return found.start() if found else len(text)

    def certain(self, text: str, start: int) -> Iterator[Slip]:
        """The slips that the text shows by itself."""
        return iter(())

    def at_refusal(self, text: str, start: int, wish: str, is_last: bool) -> Iterator[Slip]:
        """Those that explain why the grammar refuses `wish` after the text. With `is_last`, a begun slip will do."""
        return self.certain(text + wish, start)


class TaggedSlips(Slips):
    """The closing tag lacks a line break or is missing, and the next argument or the end of the call follows."""

    @cached_property
    def _closer(self) -> str:
        return self._marked(self._format.argument.partition("$value")[2])

    def _pattern(self, spell: Spell, then: str) -> re.Pattern[str]:
        """The closing tag or nothing, followed by the next argument's tag and `then`, or by the call's last tags."""
        format, marked = self._format, self._marked
        forms = [re.split(r"\$key|\$value", marked(form)) for form in (format.argument, *format.json_argument)]
        argument = spell(_to_marker(forms[0][0]))
        if not MARK.search(forms[0][0]):
            middles = "|".join(spell(_to_marker(form[1].rstrip())) for form in forms)
            argument += rf"[^\n<>]{{0,200}}?(?:{middles}){then}"
        tags: list[str] = []
        for tag in map(marked, _TAG.findall(self._tail + format.close[0])):
            tags.append(spell(_to_marker(tag)))
            if MARK.search(tag):
                break
        endings = ["".join(f"(?:{tag}{_GAP})?" for tag in tags[:-1]) + tags[-1]] if tags else []
        if self._tail.strip() and format.between:
            next_call = (self._tail + format.between[0] + format.call[0]).partition("$")[0]
            endings.append(spell(_to_marker(marked(next_call))))
        lead = _LINE_START if self._closer[0] == "\n" else ""
        closing = f"{lead}(?P<tag>{spell(self._closer.strip())}){_GAP}|{_LINE_START}"
        return re.compile(f"(?:{closing})(?P<onward>(?P<argument>{argument})|{'|'.join(endings) or '(?!)'})")

    @cached_property
    def _certain(self) -> re.Pattern[str]:
        return self._pattern(re.escape, "(?=[^ ])")

    @cached_property
    def _undecided(self) -> re.Pattern[str]:
        return re.compile(rf"{self._pattern(_begun, '').pattern}\Z")

    def certain(self, text: str, start: int) -> Iterator[Slip]:
        for found in self._misplaced(self._certain, text, start):
            onward, proof = text[found.start("onward") :], 0
            if not found["argument"]:
                onward = self._marked(self._tail).partition(_to_marker(onward.partition(">")[0]))[0] + onward
            elif not (found["tag"] and "\n" in found[0]) and not MARK.search(found["argument"]):
                proof = len(found["argument"])  # The key has to be one that the call can still take.
            yield Slip(found.start(), found[0], onward, proof)

    def at_refusal(self, text: str, start: int, wish: str, is_last: bool) -> Iterator[Slip]:
        yield from self.certain(text + wish, start)
        text += "" if MARK.match(wish) and wish not in self._closer else wish
        for found in _matches(self._undecided, text, start) if is_last else ():
            if len(found[0].strip()) > 1:
                yield Slip(found.start(), found[0], text[found.start("onward") :])

    def _misplaced(self, pattern: re.Pattern[str], text: str, start: int) -> Iterator[re.Match[str]]:
        """The matches that are not a proper closer, or a part of one."""
        closer = self._closer
        for found in _matches(pattern, text, start):
            if found[0].startswith(closer) or closer.startswith(found[0].lstrip()):
                start = found.end()
            elif found.start() >= start:
                yield found


class ElementSlips(Slips):
    """A closing tag lacks the markup that starts every tag."""

    def _pattern(self, spell: Spell) -> str:
        opener, closer = self._marked(self._format.argument).split("$value")
        lead = os.path.commonprefix([opener.partition("<$key")[0], closer])
        before, _, after = closer.removeprefix(lead).partition("$key")
        return rf"{spell(before)}(?P<key>[^\n<>]{{0,200}}{spell(after)}){_GAP}(?P<lead>{spell(lead)})"

    @cached_property
    def _certain(self) -> re.Pattern[str]:
        return re.compile(self._pattern(re.escape))

    @cached_property
    def _undecided(self) -> re.Pattern[str]:
        return re.compile(rf"{self._pattern(_begun)}\Z")

    def certain(self, text: str, start: int) -> Iterator[Slip]:
        for found in _matches(self._certain, text, start):
            if found["lead"]:
                yield Slip(found.start(), found[0], found["key"] + text[found.start("lead") :], len(found["key"]))


class QuotedSlips(Slips):
    """The closing quote is missing or of another kind. That shows only when the grammar refuses what comes later."""

    _BRACKETS = r"(?:\n?[])}]){0,16}"
    _ENDING = re.compile(rf"""["']?(?P<onward>\n?[])}}]{_BRACKETS}){_GAP}\Z""")

    @cached_property
    def _member(self) -> re.Pattern[str]:
        quotes = "|".join(re.escape(self._marked(quote)) for quote in self._format.quotes)
        member = rf"[\[{{]?(?:[\w.-]{{1,64}}[(=:]|{quotes}).{{0,120}}"
        return re.compile(rf"""["']?(?P<onward>{self._BRACKETS},{_GAP}{member})\Z""", re.DOTALL)

    @cached_property
    def _undecided(self) -> re.Pattern[str]:
        begun = rf"""["']?{self._BRACKETS},?{_GAP}(?:(?<=[,\s])[\[{{]?[\w.-]{{0,64}})?\Z"""
        return re.compile(rf"""{self._member.pattern}|(?=["'\n,\])}}]){begun}""", re.DOTALL)

    def at_refusal(self, text: str, start: int, wish: str, is_last: bool) -> Iterator[Slip]:
        is_marker = bool(MARK.match(wish))
        whole = text if is_marker else text + wish
        members = list(_matches(self._member, whole, start)) if is_marker or re.search(r"\w", wish) else []
        endings = list(_matches(self._ENDING, whole, start)) if is_last else []
        for found in members + endings:
            onward = found["onward"] + wish * is_marker
            yield Slip(found.start(), found[0], onward, len(onward))
        if is_last:  # The call may still lack an argument, or the model has left out a bracket too.
            for found in members * is_marker:
                yield Slip(found.start(), found[0], found["onward"], len(found["onward"].rstrip(")]}\n")))
            yield from (Slip(found.start(), found[0], found["onward"]) for found in endings)
            if is_marker and wish in self._marked(self._tail + self._format.close[0]):
                yield Slip(len(text), wish, "")


def slips_of(format: CallFormat, marked: Spell) -> Slips | None:
    """None for arguments that are JSON."""
    match format.encoding:
        case "tagged":
            return TaggedSlips(format, marked)
        case "elements":
            return ElementSlips(format, marked)
        case "pythonic" | "gemma":
            return QuotedSlips(format, marked)
    return None
