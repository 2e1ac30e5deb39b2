"""Why a GBNF text cannot be read, and where the cause starts. That is often well before the reader has to stop."""

from __future__ import annotations

import re

from lastword.grammar.scanning import POSIX_CLASS, Fault, posix_hint

_QUOTED = {
    '"': re.compile(r'"((?:[^"\\]|\\.)*+)("?)', re.DOTALL),
    "[": re.compile(r"\[((?:[^\]\\]|\\.)*+)(\]?)", re.DOTALL),
}
_RULE_ON_A_LINE = re.compile(r"[\r\n][ \t]*+[\w-]++[ \t]*+::=")
_OTHER_HEAD = re.compile(r"[ \t]*+[\w-]+?[ \t]*+(:=|::(?!=)|:(?!:)|==?|->|<-|→)")
_LOOKS_LIKE_AN_OPENER = re.compile(r'(?<=[\s(|])"[^\s)|*+?{]')
_POSIX_CLASS = re.compile(POSIX_CLASS)
_QUOTES_HINT = 'text stands in straight double quotes, as in "yes"'
_HINTS = {
    **dict.fromkeys("‘’“”„", _QUOTES_HINT),
    **dict.fromkeys("*+?", "there is nothing before it to repeat"),
    "{": "a repetition follows an item, and is {2}, {2,} or {2,5}",
    ")": "no '(' is open",
    "]": "no '[' is open",
    "/": "comments start with #, and GBNF has no /patterns/",
    "\\": "escapes stand only in quotes and brackets",
    ";": "a rule needs no sign at its end",
    ",": "the items of a sequence have only spaces between them",
    "`": "leave out Markdown's code fence",
    ":": "a rule is 'name ::= ...', and its name has only letters, digits, - and _",
}
ESCAPE_HINTS = {"d": "write [0-9]", "w": "write [a-zA-Z0-9_]", "s": r"write [ \t\r\n]"}


def posix_class(source: str, start: int, end: int) -> Fault | None:
    """In the class that spans these positions."""
    found = _POSIX_CLASS.search(source, start, end)
    return found and Fault(
        f"the POSIX class {found[0]} is read as single characters", found.start(), posix_hint(found[0])
    )


def unexpected(source: str, position: int) -> Fault:
    """For a character that starts nothing."""
    line = source.rfind("\n", 0, position) + 1
    if (head := _OTHER_HEAD.match(source, line)) and position < head.end():
        return Fault(f"expected '::=' in place of {head[1]!r}", head.start(1))
    char = source[position]
    if char == "]" and (fault := posix_class(source, line, position)):
        return fault
    if char == "'":
        return Fault("single quotes are not GBNF", position, _QUOTES_HINT)
    if char not in _HINTS and not re.search(r"(?m)^[^#\n]*?::=", source[:position]):
        return Fault("expected a rule, 'name ::= ...',", position)
    return Fault(f"unexpected {char!r}", position, _HINTS.get(char, ""))


class Quotes:
    """Quotes and brackets may span lines, so one that is left open runs on to the next, and the reader fails later."""

    def __init__(self, source: str) -> None:
        self.left_open: Fault | None = None
        """What to blame if the text turns out to be wrong."""
        self._source = source
        self._doubtful: int | None = None
        """The first quote of the current rule that may have been closed by the opener of another."""

    def start_rule(self) -> None:
        self._doubtful = None

    def see(self, position: int) -> None:
        """Look at the text or class that opens at `position`."""
        if self.left_open:
            return
        opener = self._source[position]
        found = _QUOTED[opener].match(self._source, position)
        assert found
        spans_lines = "\n" in found[1]
        if opener == "[":
            if spans_lines or not found[2]:
                self._blame(position, "expected a closing ] for the bracket that opens")
        elif not found[2] or _RULE_ON_A_LINE.search(found[1]):
            self._blame(position if self._doubtful is None else self._doubtful)
        elif self._doubtful is None and (spans_lines or _LOOKS_LIKE_AN_OPENER.match(self._source, found.start(2))):
            self._doubtful = position

    def suspect(self, position: int) -> None:
        """The reader has failed at `position`. If its line has a quote too few, a doubtful one is the cause."""
        if self.left_open or self._doubtful is None:
            return
        line = self._source[self._doubtful :].partition("\n")[0]
        if position > self._doubtful and re.sub(r"\\.|\[(?:[^\]\\\[]|\\.)*+\]", "", line).count('"') % 2:
            self._blame(self._doubtful)

    def _blame(self, position: int, cause: str = 'expected a closing " for the quote that opens') -> None:
        self.left_open = Fault(cause, position)
