"""What the readers of GBNF, Lark and patterns share."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from lastword.grammar.expr import Expr, GrammarError, Rule
from lastword.grammar.suggestions import did_you_mean, nearest

MOST_NOTES = 5
_POSIX_MEMBERS = {
    "digit": "0-9",
    "xdigit": "0-9a-fA-F",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "word": "a-zA-Z0-9_",
    "blank": r" \t",
    "space": r" \t\r\n",
    "punct": r"!-/:-@\[-`{-~",
    "graph": "!-~",
    "print": " -~",
    "cntrl": r"\x00-\x1f\x7f",
    "ascii": r"\x00-\x7f",
}
POSIX_CLASS = rf"\[:(?:{'|'.join(_POSIX_MEMBERS)}):\]"
_compiled = cache(re.compile)


class Fault(NamedTuple):
    cause: str
    position: int
    hint: str = ""


class Reading(NamedTuple):
    expr: Expr
    notes: tuple[str, ...]
    """On what is valid, but was probably meant otherwise."""


def posix_hint(posix_class: str) -> str:
    return f"write [{_POSIX_MEMBERS[posix_class[2:-2]]}]"


class SourceReader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0

    def error(self, cause: str, position: int | None = None, hint: str = "") -> GrammarError:
        """The error for a fault that starts at `position`, or else where the reader is."""
        return GrammarError(self.describe(cause, self.position if position is None else position, hint))

    def describe(self, cause: str, position: int, hint: str = "") -> str:
        place = self._place(position)
        return f"{cause} at {place}; {hint}" if hint else f"{cause} at {place}"

    def notes_on(self, faults: Iterable[Fault]) -> tuple[str, ...]:
        """The first place of each cause."""
        first: dict[str, Fault] = {}
        for fault in sorted(faults, key=lambda fault: fault.position):
            first.setdefault(fault.cause, fault)
        return tuple(self.describe(*fault) for fault in list(first.values())[:MOST_NOTES])

    def _place(self, position: int) -> str:
        before = self.source[:position].split("\n")
        return f"line {len(before)}, column {len(before[-1]) + 1}"

    def _take(self, pattern: str) -> re.Match[str] | None:
        found = _compiled(pattern).match(self.source, self.position)
        if found:
            self.position = found.end()
        return found


class RuleReader(SourceReader):
    """For a source that consists of named rules. It remembers where each is defined and first used."""

    def __init__(self, source: str, kind: str) -> None:
        super().__init__(source.removeprefix("\ufeff"))
        self.rules: dict[str, Rule] = {}
        self.defined_at: dict[str, int] = {}
        self.impossible: dict[str, Fault] = {}
        """For a rule, a class without characters that one of its alternatives needs."""
        self._first_seen_at: dict[str, int] = {}
        self._kind = kind

    def _rule(self, name: str, position: int) -> Rule:
        if name not in self.rules:
            self.rules[name] = Rule(self._kind)
            self._first_seen_at[name] = position
        return self.rules[name]

    def _refuse_undefined(self, start: str) -> None:
        if start not in self.defined_at:
            if not self.defined_at:
                raise GrammarError(f"the rule '{start}' is not defined: the grammar has no rules")
            meant = nearest(start, self.defined_at) or next(iter(self.defined_at))
            cause = f"the rule '{start}' is not defined, and a grammar starts there; rename '{meant[:80]}'"
            raise self.error(cause, self.defined_at[meant])
        for name, position in self._first_seen_at.items():
            if name not in self.defined_at:
                hint = did_you_mean(nearest(name, self.defined_at))
                raise self.error(f"the rule '{name[:80]}' is not defined, but is used", position, hint)
