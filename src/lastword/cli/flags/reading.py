"""Read a command line and the environment as llama-server does: variables first, then flags, and later ones win."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lastword.cli.credentials import VARIABLES as KEY_VARIABLES
from lastword.cli.flags import readers
from lastword.cli.flags.table import Flag, all_flags
from lastword.core.errors import SetupError
from lastword.grammar.suggestions import did_you_mean, nearest

_PREFIX = "LLAMA_ARG_"
_GLUED = re.compile(r"(-[a-zA-Z])(.*[^a-zA-Z-].*)")
"""`-c4096`. Letters alone are never taken for a value, or an unknown `-tx` would be read as `-t x`."""


@dataclass
class Given:
    """What the flags and variables said, by the places that the table's `sets` name."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """The flag or variable behind each value, for messages."""
    groups: dict[str, str] = field(default_factory=dict)
    """The first flag or variable that set something in each group."""
    remarks: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The arguments that the table does not know, for the command's own parser."""
    said: list[_Said] = field(default_factory=list)
    """The flags themselves, for a router to pass on."""

    def under(self, section: str) -> dict[str, Any]:
        parted = ((place.partition("."), value) for place, value in self.values.items())
        return {name: value for (head, _, name), value in parted if head == section and value is not None}


def read(arguments: Sequence[str], environment: Mapping[str, str], groups: Sequence[str]) -> Given:
    reader = _Reader([flag for flag in all_flags() if flag.group in groups])
    said = reader.given.said = reader.split(arguments)
    overridden = {flag.sets or flag for flag, _, _ in said}
    for flag, origin, text in reader.from_variables(environment):
        if (flag.sets or flag) not in overridden and flag.opposite not in overridden:
            reader.apply(flag, origin, text)
    for flag, origin, text in said:
        reader.apply(flag, origin, text)
    reader.remark_on_the_rest(environment)
    return reader.given


def settle_for_mlx(given: Given) -> None:
    """Refuse, or drop with a remark, what was given for libllama."""
    accepted: dict[str, list[str]] = {}
    for flag in all_flags():
        if (fate := flag.on_mlx) and flag.sets in given.values:
            if fate.refused:
                raise SetupError(f"{given.origins[flag.sets]}: {fate.refused}")
            accepted.setdefault(fate.accepted, []).append(given.origins[flag.sets])
            del given.values[flag.sets]
    given.remarks += _no_effect(accepted)


def _no_effect(origins_by_reason: Mapping[str, list[str]]) -> list[str]:
    reasons = origins_by_reason.items()
    return [f"{', '.join(dict.fromkeys(origins))}: no effect, because {reason}" for reason, origins in reasons]


def unknown_flag(argument: str, groups: Sequence[str]) -> str:
    name = argument.partition("=")[0]
    known = [each for flag in all_flags() if flag.group in groups for half in flag.halves for each in half.spellings]
    if any(name in half.spellings for flag in all_flags() for half in flag.halves):
        return f"{name}: it is a flag of `lastword serve`, and not of this command"
    guess = did_you_mean(nearest(name, known))
    return f"{name}: there is no such flag" + (f"; {guess}" if guess else "")


_Said = tuple[Flag, str, str | None]
"""A flag, how it was spelled, and its value."""


class _Reader:
    def __init__(self, flags: Sequence[Flag]) -> None:
        self.given = Given()
        self._flags = flags
        self._by_spelling = {name: half for flag in flags for half in flag.halves for name in half.spellings}
        self._accepted: dict[str, list[str]] = {}

    def split(self, arguments: Sequence[str]) -> list[_Said]:
        said: list[_Said] = []
        waiting = deque(arguments)
        while waiting and waiting[0] != "--":
            argument = waiting.popleft()
            name, text = self._name_and_value(argument)
            if not (flag := self._by_spelling.get(name)):
                self.given.others.append(argument)
                continue
            if text is None and flag.value_is_optional:
                text = waiting.popleft() if waiting and waiting[0].lower() in readers.POSITIONS else "on"
            elif text is None and flag.value:
                if not waiting or (waiting[0] in self._by_spelling and not flag.refused):
                    raise SetupError(f"{name}: {flag.refused or f'it needs a value ({flag.value})'}")
                text = waiting.popleft()
            elif text is not None and not flag.value:
                raise SetupError(f"{name}: it takes no value")
            said += self._expanded(flag, name, text)
        self.given.others += waiting
        return said

    def _name_and_value(self, argument: str) -> tuple[str, str | None]:
        name, has_value, text = argument.partition("=")
        if name.startswith("--"):
            name = name.replace("_", "-")
        glued = _GLUED.fullmatch(argument)
        if name not in self._by_spelling and glued and argument[:3] not in self._by_spelling:
            return glued[1], glued[2]
        return name, text if has_value else None

    def _expanded(self, flag: Flag, origin: str, text: str | None) -> list[_Said]:
        if flag.implies:
            return [(each, origin, value) for each, _, value in self.split(flag.implies.split())]
        return [(flag, origin, text)]

    def from_variables(self, environment: Mapping[str, str]) -> list[_Said]:
        """An empty variable counts as unset, since that is what compose files and scripts mean by it."""
        said: list[_Said] = []
        for flag in self._flags:
            for variable in reversed(flag.variables):
                negative = negative_of(variable)
                if flag.opposite and environment.get(negative):
                    is_off = _switch(negative, environment[negative])
                    said += self._expanded(flag.opposite if is_off else flag, negative, None)
                elif not (text := environment.get(variable)):
                    continue
                elif flag.value:
                    said += self._expanded(flag, variable, text)
                elif half := flag if _switch(variable, text) else flag.opposite:
                    said += self._expanded(half, variable, None)
        return said

    def apply(self, flag: Flag, origin: str, text: str | None) -> None:
        given = self.given
        if flag.refused and text not in flag.unless:
            raise SetupError(f"{origin}: {flag.refused}")
        if not flag.sets:
            self._accepted.setdefault(flag.accepted or "it asks for nothing", []).append(origin)
            return
        try:
            value = flag.const if text is None else getattr(readers, flag.reads)(text, flag)
        except (ValueError, SetupError) as error:
            raise SetupError(f"{origin}: {error}") from None
        if flag.many:
            value = (*given.values.get(flag.sets, ()), *(value if isinstance(value, tuple) else [value]))
        given.values[flag.sets], given.origins[flag.sets] = value, origin
        given.groups.setdefault(flag.group, origin)

    def remark_on_the_rest(self, environment: Mapping[str, str]) -> None:
        self.given.remarks += _no_effect(self._accepted)
        known = [*KEY_VARIABLES, *(variable for flag in all_flags() for variable in flag.variables)]
        known += [negative_of(variable) for flag in all_flags() if flag.opposite for variable in flag.variables]
        for name in sorted(name for name in environment if name.startswith(_PREFIX) and name not in known):
            guess = did_you_mean(nearest(name, known))
            self.given.remarks.append(f"{name}: no effect, because there is no such variable; {guess}".rstrip("; "))


def negative_of(variable: str) -> str:
    return variable.replace(_PREFIX, f"{_PREFIX}NO_") if variable.startswith(_PREFIX) else ""


def _switch(variable: str, text: str) -> bool:
    try:
        return readers.is_on(text)
    except ValueError as error:
        raise SetupError(f"{variable}: {error}") from None
