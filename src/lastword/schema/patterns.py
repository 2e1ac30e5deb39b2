"""Get patterns ready for the validator, which is stricter than JavaScript and writes every repetition out."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from lastword.grammar.regex import PatternReader
from lastword.grammar.regex_faults import MEANINGLESS_ESCAPES, doubts
from lastword.grammar.scanning import MOST_NOTES
from lastword.schema.outline import BY_NAME

_ESCAPE = r"\\(?:[ux]\{\w*\}|[pP]\{[\w =:!^.&-]*\}|k<\w+>|.)"
_OUTSIDE = re.compile(rf"{_ESCAPE}|\[(\^?)((?:\\.|[^\]\\])*+)(\]?)|\{{[0-9]+(?:,[0-9]*)?\}}|[\]{{}}]", re.DOTALL)
_INSIDE = re.compile(rf"(-?)(\\[dwsDWS])(-?)|{_ESCAPE}", re.DOTALL)
_PIECE = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|\{{(?:[0-9]*,)?([0-9]{{1,20}}),?\}}|.", re.DOTALL)
_MEANINGLESS = MEANINGLESS_ESCAPES | {"<", ">"}
_OVERHEAD = 400
_DATA = frozenset(("const", "default", "enum", "examples"))


@lru_cache(maxsize=1024)
def strict(pattern: str) -> str:
    return _OUTSIDE.sub(_outside, pattern)


def _outside(found: re.Match[str]) -> str:
    if found[3] and not found[2]:
        return r"[\s\S]" if found[1] else r"[^\s\S]"
    if found[3]:
        return f"[{found[1]}{_INSIDE.sub(_inside, found[2])}]"
    return "\\" + found[0] if found[0] in ("]", "{", "}") else _escape(found[0])


def _inside(found: re.Match[str]) -> str:
    """A hyphen beside a shorthand makes no range."""
    if not found[2]:
        return _escape(found[0])
    before = r"\-" if found[1] and found.start() else found[1]
    return before + found[2] + (r"\-" if found[3] and found.end() < len(found.string) else found[3])


def _escape(text: str) -> str:
    return text[1] if text[0] == "\\" and text[1:] in _MEANINGLESS else text


@lru_cache(maxsize=1024)
def unrolled_size(pattern: str) -> int:
    """Roughly, the states of the validator's automaton. Classes that reach beyond ASCII take many."""
    groups, last = [_OVERHEAD], 0
    for found in _PIECE.finditer(pattern):
        piece = found[0]
        if piece == "(":
            groups.append(0)
            continue
        if found[1]:
            last *= max(int(found[1]) - 1, 0)
        elif piece == ")" and len(groups) > 1:
            last = groups.pop()
        else:
            wide = piece == "." or piece.startswith("[^") or not piece.isascii() or re.search(r"\\[DSWs]", piece)
            last = 400 * piece.lower().count("\\p") or (12 if wide else 2)
        groups[-1] += last
    return sum(groups)


def notes_on_patterns(patterns: list[str]) -> list[str]:
    """On what is valid, but was probably meant otherwise."""
    notes: list[str] = []
    for pattern in dict.fromkeys(patterns):
        if len(notes) < MOST_NOTES and (faults := list(doubts(pattern))):
            notes += (f"in the pattern {pattern[:80]}, {note}" for note in PatternReader(pattern).notes_on(faults))
    return notes[:MOST_NOTES]


def with_strict_patterns(schema: Any) -> Any:
    """A copy of a schema."""
    if isinstance(schema, list):
        return [with_strict_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword == "pattern" and isinstance(value, str):
            copy[keyword] = strict(value)
        elif keyword in BY_NAME and isinstance(value, dict):
            spell = strict if keyword == "patternProperties" else str
            copy[keyword] = {spell(name): with_strict_patterns(item) for name, item in value.items()}
        else:
            copy[keyword] = value if keyword in _DATA else with_strict_patterns(value)
    return copy
