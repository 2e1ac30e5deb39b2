"""Read ECMA-262 regular expressions into grammar expressions."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cache, lru_cache
from typing import NamedTuple

from lastword.base.symbols import SURROGATE
from lastword.grammar import expr as g
from lastword.grammar.expr import ANYTHING, EMPTY, NEVER, Expr, GrammarError
from lastword.grammar.limits import SECONDS, depth_checked
from lastword.grammar.properties import having
from lastword.grammar.ranges import Ranges, complement
from lastword.grammar.scanning import Fault, SourceReader
from lastword.grammar.walk import Walker

MAX_LENGTH = 50_000
MAX_NESTING = 64
_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_SHORTHANDS: dict[str, Ranges] = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": (*((ord(space), ord(space)) for space in _SPACES), (0x2000, 0x200A)),
}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0, "b": 8}
_PROPERTY = r"([pP])(?:\{([\w =:!^.&-]{1,80})\}|([A-Z]))"
_MOST_PROPERTIES = 64
_LAST_CASED = 0x1E943
_DOT = g.one_of("\n\r\u2028\u2029", negated=True)
_ANCHOR_HINTS = {"^": r"write \^ for the sign itself", "$": r"write \$ for a dollar sign"}


class Pattern(NamedTuple):
    language: Expr
    exact: bool
    """False if `language` is wider than the pattern: back-references, lookbehind and word boundaries are left out."""


class _Assertion(Expr):
    """`^`, `$`, or a lookahead: `=` or `!`."""

    __slots__ = ("fault", "item", "kind")

    def __init__(self, kind: str, fault: Fault, item: Expr = EMPTY) -> None:
        """`fault` is what to say if no text can get past it."""
        super().__init__((kind, item), False, 0, item.weight + 1, item.height + 1)
        self.kind = kind
        self.fault = fault
        self.item = item


@lru_cache(maxsize=512)
@depth_checked
def read_regex(source: str, *, anchored: bool) -> Pattern:
    """The texts that match as a whole if `anchored`, and otherwise those that contain a match."""
    reader = PatternReader(source)
    return Pattern(reader.language(anchored), not reader.widenings)


def regex(source: str) -> Expr:
    """One of our own patterns, matched as a whole."""
    return read_regex(source, anchored=True).language


def look_up_properties(source: str) -> None:
    """Each is worked out once for all patterns. Done in advance, that does not count as this one's time to compile."""
    found = dict.fromkeys(re.findall(rf"\\{_PROPERTY}", source))
    if len(found) > _MOST_PROPERTIES:
        raise GrammarError(f"more than {_MOST_PROPERTIES} different Unicode properties are used")
    for sign, name, letter in found:
        having(name or letter, negated=sign == "P", any_case=False)


@cache
def _cases() -> list[list[int]]:
    """The sets of characters that differ only in case."""
    groups: dict[str, list[int]] = {}
    for code in range(_LAST_CASED + 1):
        char = chr(code)
        groups.setdefault(char.casefold() if len(char.casefold()) == 1 else char.lower(), []).append(code)
    return [group for group in groups.values() if len(group) > 1]


@lru_cache(maxsize=1024)
def _in_any_case(ranges: Ranges) -> Ranges:
    edges = [edge for low, high in complement(complement(ranges)) for edge in (low, high + 1)]
    touched = (group for group in _cases() if any(bisect_right(edges, code) % 2 for code in group))
    return (*ranges, *((code, code) for group in touched for code in group))


class PatternReader(SourceReader):
    def __init__(self, source: str, walker: Walker | None = None, lenient_up_to: int = -1) -> None:
        """The obstacles that start at or before `lenient_up_to` let every text pass."""
        if len(source) > MAX_LENGTH:
            raise GrammarError(f"the pattern is longer than {MAX_LENGTH:,} characters")
        if SURROGATE.search(source):
            raise GrammarError("the pattern holds a lone surrogate, which is not a character")
        super().__init__(source)
        self.widenings: list[Fault] = []
        """The parts that are not regular, and that the language leaves out."""
        self.obstacles: list[Fault] = []
        """All that can leave a pattern with no text: anchors, lookaheads and empty classes."""
        self.dead_ends: list[Fault] = []
        """The obstacles that plainly no text gets past."""
        self._lenient_up_to = lenient_up_to
        self._flags = ""
        self._groups: dict[str, Expr] = {}
        self._group_count = 0
        self._excludes_start = False
        look_up_properties(source)
        if re.search(r"\(\?[ms]*i", source):
            _cases()  # It is built once, and that time is not this pattern's fault.
        self._walker = walker or Walker(20 * MAX_LENGTH, SECONDS / 2)

    def _place(self, position: int) -> str:
        return f"position {position} of the pattern"

    def language(self, anchored: bool) -> Expr:
        tree = self._choice(0)
        if self.position < len(self.source):
            raise self.error("unmatched ')'")
        end = EMPTY if anchored else ANYTHING
        at_start, later = self._resolve(tree, end, end)
        if anchored:
            return at_start
        if at_start == later:
            return g.seq(ANYTHING, later)
        return g.alt(at_start, g.seq(g.ANY_CHAR, ANYTHING, later))

    def _widen(self, stand_in: Expr, kinds: str, position: int, hint: str = "") -> Expr:
        self.widenings.append(Fault(f"{kinds} cannot be enforced here, and there is one", position, hint))
        return stand_in

    def _obstacle(self, expr: Expr, fault: Fault) -> Expr:
        self.obstacles.append(fault)
        if expr is NEVER:
            self.dead_ends.append(fault)
        if fault.position > self._lenient_up_to:
            return expr
        return g.ANY_CHAR if expr is NEVER else EMPTY

    def _anchor(self, kind: str, start: int) -> Expr:
        sign = self.source[start : self.position]
        side, edge = ("precede", "start") if kind == "^" else ("follow", "end")
        cause = f"something must {side} the '{sign}' that marks the {edge} of the text"
        fault = Fault(cause, start, _ANCHOR_HINTS.get(sign, ""))
        return self._obstacle(_Assertion(kind, fault), fault)

    def _choice(self, depth: int) -> Expr:
        if depth > MAX_NESTING:
            raise self.error(f"groups nest more than {MAX_NESTING} deep")
        options: list[list[Expr]] = [[]]
        while self.position < len(self.source) and self.source[self.position] != ")":
            self._walker.spend()
            if self._take(r"\|"):
                options.append([])
                continue
            item, items = self._repeated(self._atom(depth)), options[-1]
            if items and isinstance(item, g.Text) and isinstance(items[-1], g.Text):
                items[-1] = g.Text(items[-1].text + item.text)
            else:
                items.append(item)
        return g.alt(*(g.seq(*items) for items in options))

    def _repeated(self, item: Expr) -> Expr:
        found = self._take(r"(?:([*+?])|\{([0-9]{1,20})(,([0-9]{0,20}))?\})\??")
        if not found:
            return item
        if found[1]:
            return g.repeat(item, int(found[1] == "+"), 1 if found[1] == "?" else None)
        least = int(found[2])
        most = least if not found[3] else int(found[4]) if found[4] else None
        if most is not None and most < least:
            raise self.error("a repetition's bounds are out of order", found.start())
        return g.repeat(item, least, most)

    def _atom(self, depth: int) -> Expr:
        start = self.position
        char = self.source[start]
        if char in "*+?":
            raise self.error("nothing to repeat")
        self.position += 1
        match char:
            case "(":
                return self._group(depth)
            case "[":
                return self._class()
            case "^" | "$" if "m" in self._flags:
                return self._widen(EMPTY, "anchors under (?m)", start, r"write \n between lines")
            case "^" | "$":
                return self._anchor(char, start)
            case ".":
                return g.ANY_CHAR if "s" in self._flags else _DOT
            case "\\" if found := self._take("[AzZ]"):
                return self._anchor("^" if found[0] == "A" else "$", start)
            case "\\" if self._take("[bB]"):
                return self._widen(EMPTY, "word boundaries", start, "the whole text must match, so leave it out")
            case "\\" if found := self._take(r"[1-9]\d*|k<\w+>"):
                # It repeats a text that its group matched, or nothing if the group was passed by.
                group = self._groups.get(found[0], ANYTHING)
                stand_in = g.optional(group) if group.regular and "i" not in self._flags else ANYTHING
                return self._widen(stand_in, "back-references", start)
        return self._set(self._escape() if char == "\\" else ((ord(char), ord(char)),), False, start)

    def _group(self, depth: int) -> Expr:
        start = self.position - 1
        if found := self._take(r"\?([ims]+)\)"):
            self._flags += found[1]
            return EMPTY
        outer_flags, num_widenings = self._flags, len(self.widenings)
        opener = self._take(r"\?(?:(<?[=!])|([ims]*):|P?<\w+>)")
        if not opener and self._take(r"\?"):
            raise self.error("unknown kind of group", start)
        self._flags += (opener and opener[2]) or ""
        captures = not opener or opener[0].endswith(">")
        self._group_count += captures
        number = str(self._group_count)
        inner = self._choice(depth + 1)
        if captures:
            self._groups[number] = inner
        if not self._take(r"\)"):
            raise self.error("missing ')' for the '(' that opens", start)
        self._flags = outer_flags
        look = opener and opener[1]
        if not look:
            return inner
        if look.startswith("<"):
            return self._widen(EMPTY, "lookbehinds", start, "the whole text must match, so write what comes before")
        if len(self.widenings) > num_widenings:
            return EMPTY
        fault = Fault("a lookahead excludes all that the rest allows", start)
        return self._obstacle(_Assertion(look, fault, inner), fault)

    def _class(self) -> Expr:
        start = self.position - 1
        negated = bool(self._take(r"\^"))
        ranges: list[tuple[int, int]] = []
        while not self._take(r"\]"):
            member_start = self.position
            first = self._member(start)
            self._walker.spend(len(first))
            if not (_is_single(first) and self._take(r"-(?!\])")):
                ranges += first
            elif not _is_single(last := self._member(start)):
                ranges += (*first, (45, 45), *last)
            elif last < first:
                raise self.error("a range is out of order", member_start)
            else:
                ranges.append((first[0][0], last[0][0]))
        return self._set(tuple(ranges), negated, start)

    def _set(self, ranges: Ranges, negated: bool, start: int) -> Expr:
        if "i" in self._flags:
            ranges = _in_any_case(ranges)
        if _is_single(ranges) and not negated and not 0xD800 <= ranges[0][0] <= 0xDFFF:
            return g.Text(chr(ranges[0][0]))
        if (members := g.chars(ranges, negated)) is not NEVER:
            return members
        hint = r"write \] for a bracket" if self.source.startswith("[]", start) else ""
        return self._obstacle(NEVER, Fault("a class or escape stands for no character", start, hint))

    def _member(self, class_start: int) -> Ranges:
        found = self._take("(?s:.)")
        if not found:
            raise self.error("missing ']' for the '[' that opens", class_start)
        return self._escape() if found[0] == "\\" else ((ord(found[0]), ord(found[0])),)

    def _escape(self) -> Ranges:
        start = self.position - 1
        if found := self._take("[dwsDWS]"):
            ranges = _SHORTHANDS[found[0].lower()]
            return complement(ranges) if found[0].isupper() else ranges
        if found := self._take(_PROPERTY):
            name = found[2] or found[3]
            members = having(name, negated=found[1] == "P", any_case="i" in self._flags)
            if members is None:
                hint = "known are categories such as Lu, scripts such as Script=Greek, and others such as Emoji"
                raise self.error(f"unknown Unicode property {name!r}", start, hint)
            return members
        if self._take(r"[pP]\{"):
            raise self.error("expected a Unicode property's name and a closing '}'", start)
        if found := self._take("u([dD][89abAB][0-9a-fA-F]{2})\\\\u([dD][c-fC-F][0-9a-fA-F]{2})"):
            code = ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        elif found := self._take(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{(10[0-9a-fA-F]{4}|[0-9a-fA-F]{1,5})\}"):
            code = int(found[1] or found[2] or found[3], 16)
        elif found := self._take("c([a-zA-Z])"):
            code = ord(found[1]) % 32
        elif found := self._take("(?s:.)"):
            code = _CONTROLS.get(found[0], ord(found[0]))
        else:
            raise self.error("a backslash at the end", start)
        return ((code, code),)

    def _resolve(self, expr: Expr, at_start: Expr, later: Expr) -> tuple[Expr, Expr]:
        """`expr` and then the rest, without assertions. Like the rest, it comes in two versions: for the very
        start of the text, where `^` holds, and for anywhere later."""
        self._walker.spend()
        if expr.regular:
            joined = g.seq(expr, later)
            if not expr.nullable or at_start == later:
                return joined, joined
            # `(?!^)` makes the rest allow less at the start, so there it must follow something.
            narrower = self._excludes_start and later is not NEVER
            return g.alt(g.seq(g.without(expr, EMPTY), later) if narrower else joined, at_start), joined
        match expr:
            case g.Seq(items):
                for item in reversed(items):
                    at_start, later = self._resolve(item, at_start, later)
                return at_start, later
            case g.Alt(items):
                options = [self._resolve(item, at_start, later) for item in items]
                return g.alt(*(option[0] for option in options)), g.alt(*(option[1] for option in options))
            case g.Repeat(item, 0, 1):
                return self._resolve(g.alt(item, EMPTY), at_start, later)
            case _Assertion(kind="^"):
                return at_start, NEVER
            case _Assertion(kind="$", fault=fault):
                ends = g.both(at_start, EMPTY), g.both(later, EMPTY)
                if ends == (NEVER, NEVER) != (at_start, later):
                    self.dead_ends.append(fault)
                return ends
            case _Assertion(kind=kind, item=item):
                num_widenings = len(self.widenings)
                ahead = self._resolve(item, ANYTHING, ANYTHING)
                usable = len(self.widenings) == num_widenings
                self._excludes_start |= kind == "!" and ahead[0] != ahead[1]
                combine = g.both if kind == "=" else g.without
                return (combine(at_start, ahead[0]), combine(later, ahead[1])) if usable else (at_start, later)
        return self._resolve(self._without_assertions(expr), at_start, later)

    def _without_assertions(self, expr: Expr) -> Expr:
        if not isinstance(expr, _Assertion):
            return g.rebuilt(expr, self._without_assertions)
        kinds = "anchors" if expr.kind in "^$" else "lookaheads"
        return self._widen(EMPTY, f"{kinds} inside a repetition", expr.fault.position, expr.fault.hint)


def _is_single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][0] == ranges[0][1]
