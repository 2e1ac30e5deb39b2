"""The INI file of --models-preset, in llama-server's dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lastword.cli.credentials import VARIABLES as KEY_VARIABLES
from lastword.cli.files import read_text
from lastword.cli.flags import readers, reading
from lastword.cli.flags.table import SERVING, Flag, all_flags
from lastword.core.errors import SetupError
from lastword.grammar.suggestions import did_you_mean, nearest

_HEADER = re.compile(r"\[([^\]]*)\]\s*([;#].*)?")
_PAIR = re.compile(r"([\w.-]+)\s*=\s*([^;#]*).*")
_OWN_KEYS = {
    "load-on-startup": readers.switch,
    "dedup-cache-models": readers.switch,
    "stop-timeout": readers.count,
    "version": readers.text,
}


class Option(NamedTuple):
    flag: Flag
    text: str | None = None
    is_on: bool = True
    """False for a switch that has no opposite, and only takes back what a lower level has said."""

    @property
    def name(self) -> str:
        return next((each for each in self.flag.spellings if each.startswith("--")), self.flag.spellings[0])

    @property
    def subject(self) -> str:
        """An option replaces those with the same subject."""
        return self.name if self.flag.many or not self.flag.sets else self.flag.sets

    @property
    def words(self) -> list[str]:
        if self.text is None:
            return [self.name] if self.is_on else []
        return [f"{self.name}={self.text}"] if self.text.startswith("-") else [self.name, self.text]


@dataclass
class Section:
    place: str = ""
    """Its file and line, for messages."""
    options: list[Option] = field(default_factory=list)
    own: dict[str, Any] = field(default_factory=dict)
    """The keys that are no flags."""


def option(key: str, text: str) -> Option:
    """`key` is a flag without its dashes, or its variable."""
    keys = _flags_by_key()
    if not (flag := keys.get(key) or keys.get(key.replace("_", "-"))):
        guess = did_you_mean(nearest(key, [*keys, *_OWN_KEYS]))
        raise ValueError(f"there is no such key; {guess}".rstrip("; "))
    if flag.value or readers.is_on(text):
        return Option(flag, text if flag.value else None)
    whole = next(each for each in all_flags() if flag in each.halves)
    return next((Option(half) for half in whole.halves if half is not flag), Option(flag, is_on=False))


@cache
def _flags_by_key() -> dict[str, Flag]:
    keys = {name.lstrip("-"): half for flag in all_flags() for half in flag.halves for name in half.spellings}
    for flag in all_flags():
        keys |= dict.fromkeys(flag.variables, flag)
        if flag.opposite:
            keys |= dict.fromkeys(map(reading.negative_of, flag.variables), flag.opposite)
    return keys | dict.fromkeys(KEY_VARIABLES, keys["api-key"])


def read_sections(path: Path) -> dict[str, Section]:
    """As in llama-server, a key or a section that comes again replaces the earlier one."""
    sections = {"default": (section := Section(f"{path}:1"))}
    for place, line in _lines(path):
        if header := _HEADER.fullmatch(line):
            section = sections[header[1].strip() or "default"] = Section(place)
        elif not (pair := _PAIR.fullmatch(line)):  # The line is not shown, since it may hold a key.
            raise SetupError(f"{place}: the line is not a [section], a `key = value` or a comment")
        else:
            try:
                _add(section, pair[1], pair[2].strip())
            except (ValueError, SetupError) as error:
                raise SetupError(f"{place}: {pair[1]}: {error}") from None
    if not sections["default"].options:
        del sections["default"]
    return sections


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if line and line[0] not in ";#":
            yield f"{path}:{number}", line


def _add(section: Section, key: str, text: str) -> None:
    if read := _OWN_KEYS.get(name := key.replace("_", "-")):
        section.own[name] = read(text, Flag("", ()))
        return
    new = option(key, text)
    try:
        if reading.read(new.words, {}, SERVING).others:
            raise ValueError(f"{text!r} is not one of {new.flag.value}")
    except SetupError as error:
        raise ValueError(str(error).removeprefix(f"{new.name}: ")) from None
    section.options = [*(each for each in section.options if each.subject != new.subject), new]
