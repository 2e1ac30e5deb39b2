"""Habits from other languages that make a pattern mean something else in ECMA-262."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lastword.grammar.scanning import POSIX_CLASS, Fault, posix_hint

_BLANKS = " \t\r\n\xa0\u200b\ufeff"
_WRAPPERS = {
    "a slash": re.compile(r"/(?P<inner>.+)/[dgimsuvxy]{0,8}", re.DOTALL),
    "a string's prefix": re.compile(r"(?:[rR]|[bu]r?|rb|@)(\"{3}|'{3}|[\"'])(?P<inner>.+)\1", re.DOTALL),
    "a quote": re.compile(r"(?:`{3}|[`\"'“‘])(?P<inner>.+?)(?:`{3}|[`\"'”’])", re.DOTALL),
}
_BARE = "write the bare pattern, with nothing around it"
_SIGNS = re.compile(r"\\[dws]|[\[{+*|]")
_ESCAPE = r"\\(?:[pPux]\{[\w =:!^.&-]{0,80}\}|.)"
_PIECE = re.compile(
    rf"\\\\[dws](?![a-z])|{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|\{{ ?[0-9]{{0,20}} ?(?:, ?[0-9]{{0,20}} ?)?\}}", re.DOTALL
)
_IN_CLASS = re.compile(rf"{_ESCAPE}|{POSIX_CLASS}|(?:&&|--)(?=\[)", re.DOTALL)
MEANINGLESS_ESCAPES = frozenset("aeghijlmoqyCEFGHIJKLMNOQRTUVXY")


def unwrappings(source: str) -> Iterator[tuple[str, Fault]]:
    """Each pattern that may have been meant, and the fault of what stands around it."""
    bare = source.strip(_BLANKS)
    start = len(source) - len(source.lstrip(_BLANKS))
    end = start + len(bare)
    if end < len(source):
        yield source[:end], Fault(f"{_blank(source[end])} follows the pattern's end", end, "delete it")
    if start:
        yield bare, Fault(f"{_blank(source[0])} comes before the pattern's start", 0, "delete it")
    for name, wrapper in _WRAPPERS.items():
        if found := wrapper.fullmatch(bare):
            yield found["inner"], Fault(f"{name} is matched as text", start, _BARE)


def _blank(char: str) -> str:
    return {" ": "a space", "\t": "a tab", "\n": "a line break", "\r": "a line break"}.get(char, "an invisible sign")


def doubts(source: str) -> Iterator[Fault]:
    """What is valid, but was probably meant otherwise."""
    for inner, fault in unwrappings(source):
        # Quoted texts and paths are often meant.
        is_literal = source[fault.position] in "/rRbu@" and not re.search(r"(?<!\\)/", inner)
        if fault.hint == _BARE and is_literal and _SIGNS.search(inner):
            yield fault
    for found in _PIECE.finditer(source):
        piece, start = found[0], found.start()
        if piece.startswith("["):
            yield from _doubts_in_class(piece, start)
        elif piece.startswith("{"):
            if re.search("[0-9]", piece) and (" " in piece or piece.startswith("{,")):
                meant = piece.replace(" ", "").replace("{,", "{0,")
                yield Fault(f"{piece} is matched as text", start, f"the repetition is {meant}")
        elif len(piece) == 3 and piece.startswith("\\\\"):
            yield Fault(f"{piece} matches a backslash and the letter {piece[2]}", start, f"the class is {piece[1:]}")
        else:
            yield from _doubts_in_escape(piece, start)


def _doubts_in_class(text: str, start: int) -> Iterator[Fault]:
    for found in _IN_CLASS.finditer(text):
        piece, position = found[0], start + found.start()
        if piece.startswith("\\"):
            yield from _doubts_in_escape(piece, position)
        elif piece.startswith("["):
            yield Fault(f"the POSIX class {piece} is read as single characters", position, posix_hint(piece))
        else:
            yield Fault("classes cannot be combined, so '[' is a character", start + found.end(), "use a lookahead")


def _doubts_in_escape(text: str, position: int) -> Iterator[Fault]:
    if text[1:] in MEANINGLESS_ESCAPES:
        yield Fault(f"{text} is no escape, and matches the letter {text[1]}", position)
