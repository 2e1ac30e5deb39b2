"""Give JSON the layout that the client asked for, whatever layout the model wrote it in."""

from __future__ import annotations

import re
from functools import lru_cache

from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, Expr
from lastword.grammar.walk import Walker
from lastword.schema.syntax import Syntax

_BLANK = " \t\r\n"
_BEFORE_THE_VALUE = _BLANK + "`"
_IN_STRING = re.compile(r'[^"\\]*')


class Respeller:
    """Reads one value, in pieces of any size. A code fence or whitespace before it is dropped.

    A *joint* is all that stands between two strings, words or brackets: whitespace, and at most one comma or colon.
    """

    def __init__(self, syntax: Syntax, given: int = 0) -> None:
        """The first `given` characters are the client's own, and stay as they are."""
        self._syntax = syntax
        self._given = given
        self._begun = given > 0
        self._in_fence = self._in_string = self._escaped = False
        self._joint = ""
        self._shown = ""
        """The start of the joint's spelling, which has been passed on already."""

    def feed(self, text: str) -> str:
        own, text = text[: self._given], text[self._given :]
        if own:
            self._given -= len(own)
            self._respell(own)
            self._shown = self._joint
        return own + self._respell(text)

    def _respell(self, text: str) -> str:
        output, at = [], 0
        while at < len(text):
            end = at + 1
            if self._in_string and not self._escaped:
                end = max(_IN_STRING.match(text, at).end(), end)  # type: ignore[union-attr]
            part, at = text[at:end], end
            output.append(self._inside(part) if self._in_string else self._outside(part))
        return "".join(output)

    def _inside(self, text: str) -> str:
        self._in_string = self._escaped or text != '"'
        self._escaped = not self._escaped and text == "\\"
        return text

    def _outside(self, char: str) -> str:
        if not self._begun and (self._in_fence or char in _BEFORE_THE_VALUE):
            self._in_fence = char == "`" or (self._in_fence and char != "\n")
            return ""
        self._begun = True
        if char in _BLANK:
            self._joint += char
            return ""
        if char in ",:":
            self._joint += char
            # The rules follow the respelled text, so every layout has to show them a sign at once.
            return self._rest_of_joint("" if self._syntax.gap is EMPTY and isinstance(self._sign(), g.Text) else char)
        rest = self._rest_of_joint() if self._joint else ""
        self._joint = self._shown = ""
        self._in_string = char == '"'
        return rest + char

    def _sign(self) -> Expr:
        return self._syntax.comma if "," in self._joint else self._syntax.colon if ":" in self._joint else EMPTY

    def _rest_of_joint(self, up_to: str = "") -> str:
        spelled = _spelled(self._joint, self._syntax.gap, self._sign())
        if not spelled.startswith(self._shown):  # The client began this joint in a way of its own.
            spelled = self._joint
        spelled = _through(spelled, up_to) if up_to else spelled
        rest, self._shown = spelled[len(self._shown) :], spelled
        return rest


@lru_cache(maxsize=1024)
def _spelled(joint: str, gap: Expr, sign: Expr) -> str:
    """As much of the model's own joint as the layout allows. What follows its sign changes nothing before that."""
    walker, state = Walker(), g.seq(gap, sign, EMPTY if sign is EMPTY else gap)
    head = _through(joint, symbol := joint.strip(_BLANK))
    joint = joint.removeprefix(head)
    if walker.shortest(walker.after(state, head)) is None:
        head = _through(walker.shortest(state) or "", symbol)
    best = walker.shortest(state := walker.after(state, head)) or ""
    for size, char in enumerate(joint, 1):
        if (state := walker.after(state, char)) is g.NEVER:
            break
        if state.nullable:
            best = joint[:size]
    return head + best


def _through(text: str, sign: str) -> str:
    return text[: text.find(sign) + len(sign)]
