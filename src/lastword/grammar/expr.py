"""Grammar expressions, and constructors that keep them small."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from lastword.base.symbols import LAST_CHAR, pieces
from lastword.grammar.limits import LONGEST_EXAMPLE, MAX_HEIGHT, MAX_WEIGHT, TooCostly, TooDeep, TooLong
from lastword.grammar.limits import GrammarError as GrammarError
from lastword.grammar.ranges import Ranges, complement

_LARGEST_COUNT = 1 << 30
"""llguidance counts in 32 bits."""


class Expr:
    """Immutable and compared by structure. `regular` means that it fits inside one lexeme.

    No text is shorter than `floor`. That, `weight` and `height` are checked here, so nothing can outgrow its limits.
    """

    __slots__ = ("_hash", "_key", "_nullable", "floor", "height", "regular", "weight")

    def __init__(self, key: Hashable, regular: bool, floor: int = 0, weight: int = 1, height: int = 1) -> None:
        if floor > LONGEST_EXAMPLE or weight > MAX_WEIGHT or height > MAX_HEIGHT:
            raise TooLong if floor > LONGEST_EXAMPLE else TooDeep if height > MAX_HEIGHT else TooCostly
        self._key = key
        self._hash = hash((type(self), key))
        self._nullable: bool | None = False if floor else None
        self.regular = regular
        self.floor = floor
        self.weight = weight
        self.height = height

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._hash == other._hash and self._key == other._key)

    @property
    def nullable(self) -> bool:
        if self._nullable is None:
            self._nullable = _matches_empty(self)
        return self._nullable


class Text(Expr):
    __slots__ = __match_args__ = ("text",)

    def __init__(self, text: str) -> None:
        super().__init__(text, True, len(text), 1 + len(text) // 8)
        self.text = text


class Chars(Expr):
    __slots__ = __match_args__ = ("ranges",)

    def __init__(self, ranges: Ranges) -> None:
        super().__init__(ranges, True, 1, 1 + len(ranges) // 4)
        self.ranges = ranges


class Token(Expr):
    """One marker token; when negated, any one token but that and those in `also`."""

    __slots__ = ("also", "id", "negated")
    __match_args__ = ("id", "negated")

    def __init__(self, id: int, negated: bool = False, also: tuple[int, ...] = ()) -> None:
        super().__init__((id, negated, also), False, 1, 1 + len(also))
        self.id = id
        self.negated = negated
        self.also = also


class Group(Expr):
    __slots__ = __match_args__ = ("items",)

    def __init__(self, items: tuple[Expr, ...]) -> None:
        regular, total, weight, height = True, 0, 1, 0
        for item in items:
            regular &= item.regular
            total += item.floor
            weight += item.weight
            if item.height > height:
                height = item.height
        if isinstance(self, Seq):
            super().__init__(items, regular, total, weight, height + 1)
        else:
            super().__init__(frozenset(items), regular, min([i.floor for i in items] or [0]), weight, height + 1)
        self.items = items


class Seq(Group):
    __slots__ = ()


class Alt(Group):
    __slots__ = ()


class And(Group):
    """Regular items only."""

    __slots__ = ()


class Not(Expr):
    """Of a regular item, and only inside an `And` that keeps the result valid text."""

    __slots__ = __match_args__ = ("item",)

    def __init__(self, item: Expr) -> None:
        super().__init__(item, True, 0, item.weight + 1, item.height + 1)
        self.item = item


class Repeat(Expr):
    __slots__ = __match_args__ = ("item", "least", "most")

    def __init__(self, item: Expr, least: int, most: int | None) -> None:
        super().__init__((item, least, most), item.regular, item.floor * least, item.weight + 1, item.height + 1)
        self.item = item
        self.least = least
        self.most = most


class Lexeme(Expr):
    """A regular expression that llguidance's greedy lexer takes in one piece.

    Outside a lexeme, each `Text` and `Chars` is a lexeme of its own.
    """

    __slots__ = __match_args__ = ("item",)

    def __init__(self, item: Expr) -> None:
        super().__init__(item, False, item.floor, 1, item.height + 1)
        self.item = item


class Rule(Expr):
    """A named expression, equal only to itself. Its body may be set later and may recur, but not on the left."""

    __slots__ = ("_body", "name")
    __match_args__ = ("body",)

    def __init__(self, name: str, body: Expr | None = None) -> None:
        self.name = name
        self.body = NEVER if body is None else body

    @property
    def body(self) -> Expr:
        return self._body

    @body.setter
    def body(self, body: Expr) -> None:
        super().__init__(id(self), False, body.floor, 1, body.height + 1)
        self._body = body


class AnyOrder(Expr):
    """Each item at most once and `extra` at will, every one after `separator`.

    The last `required` items must all come, and `count` bounds how many of the others do. `seen` has a bit for each
    item. If `waits` is given, it names for each item, and last for `extra`, an item that has to come before it.
    """

    __slots__ = ("count", "extra", "items", "required", "seen", "separator", "waits")
    CAPACITY = 63
    UNCOUNTED = (0, CAPACITY)

    def __init__(
        self, items: tuple[Expr, ...], required: int, extra: Expr, separator: Expr, seen: int = 0,
        count: tuple[int, int] = UNCOUNTED, waits: tuple[int | None, ...] = (),
    ) -> None:  # fmt: skip
        self.items, self.required, self.extra, self.separator = items, required, extra, separator
        self.seen, self.count, self.waits = seen, count, waits or (None,) * (len(items) + 1)
        floor = sum(items[index].floor for index in self._unseen(self.optional, len(items)))
        height = 1 + max(item.height for item in (*items, extra))
        super().__init__((items, required, extra, separator, seen, count, self.waits), False, floor, 1, height)

    @property
    def optional(self) -> int:
        return len(self.items) - self.required

    def having(self, seen: int) -> AnyOrder:
        return AnyOrder(self.items, self.required, self.extra, self.separator, seen, self.count, self.waits)

    def after(self, index: int) -> AnyOrder:
        return self.having(self.seen | 1 << index)

    def owed(self) -> list[Expr]:
        """The fewest and shortest items that complete it, in an order that it allows."""
        left = [self.items[index] for index in self._unseen(0, self.optional)]
        missing = max(self.count[0] - (self.optional - len(left)), 0)
        required = [self.items[index] for index in self._unseen(self.optional, len(self.items))]
        return required + sorted(left, key=lambda item: item.floor)[:missing]

    def onward(self) -> Expr:
        """One more entry, without the separator before it, and all that may follow."""
        is_full = self.optional - len(self._unseen(0, self.optional)) >= self.count[1]
        ready = filter(self._is_ready, self._unseen(self.optional if is_full else 0, len(self.items)))
        extra = self.extra if self._is_ready(len(self.items)) else NEVER
        return alt(*(seq(self.items[index], self.after(index)) for index in ready), seq(extra, self))

    def unfold(self) -> Expr:
        return alt(EMPTY if self.nullable else NEVER, seq(self.separator, self.onward()))

    def _unseen(self, start: int, end: int) -> list[int]:
        return [index for index in range(start, end) if not self.seen >> index & 1]

    def _is_ready(self, index: int) -> bool:
        awaited = self.waits[index]
        return awaited is None or bool(self.seen >> awaited & 1)


class Foreign(Expr):
    """A language that llguidance runs from its own Lark `source`, and that works out its own derivatives."""

    __slots__ = ()
    alphabet = ""

    @property
    def source(self) -> str:
        raise NotImplementedError

    def after(self, char: str) -> Expr:
        raise NotImplementedError

    def shortest(self) -> str | None:
        raise NotImplementedError


def _matches_empty(expr: Expr) -> bool:
    match expr:
        case Seq(items) | And(items):
            return all(item.nullable for item in items)
        case Alt(items):
            return any(item.nullable for item in items)
        case Repeat(item, least, _):
            return least == 0 or item.nullable
        case Not(item):
            return not item.nullable
        case Lexeme(item) | Rule(item):
            return item.nullable
        case Foreign():
            return expr.shortest() == ""
        case AnyOrder():
            return not expr.owed()
    return False


EMPTY: Expr = Seq(())
NEVER: Expr = Alt(())


def text(value: str) -> Expr:
    return Text(value) if value else EMPTY


def literal(marked: str) -> Expr:
    """Text that may hold marker tokens."""
    return seq(*(Token(piece) if isinstance(piece, int) else Text(piece) for piece in pieces(marked)))


def chars(ranges: Iterable[tuple[int, int]], negated: bool = False) -> Expr:
    """A character class; surrogates are never part of one."""
    others = complement(ranges)
    kept = others if negated else complement(others)
    return Chars(kept) if kept else NEVER


def one_of(characters: str, negated: bool = False) -> Expr:
    return chars(((ord(char), ord(char)) for char in characters), negated)


def seq(*parts: Expr) -> Expr:
    items: list[Expr] = []
    for part in parts:
        if part is NEVER:
            return NEVER
        if isinstance(part, Seq):
            items += part.items
        else:
            items.append(part)
    return items[0] if len(items) == 1 else Seq(tuple(items)) if items else EMPTY


def _flatten(kind: type[Group], parts: Iterable[Expr]) -> dict[Expr, None]:
    items: dict[Expr, None] = {}
    for part in parts:
        if not isinstance(part, kind):
            items[part] = None
        elif part.items:
            items.update(dict.fromkeys(part.items))
    return items


def alt(*parts: Expr) -> Expr:
    if len(parts) == 1:
        return parts[0]
    items = _flatten(Alt, parts)
    if len(items) < 2:
        return next(iter(items), NEVER)
    return ANYTHING if ANYTHING in items and all(item.regular for item in items) else Alt(tuple(items))


def both(*parts: Expr) -> Expr:
    items = _flatten(And, parts)
    if NEVER in items:
        return NEVER
    if EMPTY in items:
        return EMPTY if all(item.nullable for item in items) else NEVER
    if any(item != ANYTHING and not isinstance(item, Not) for item in items):
        items.pop(ANYTHING, None)
    return And(tuple(items)) if len(items) > 1 else next(iter(items), ANYTHING)


def without(kept: Expr, removed: Expr) -> Expr:
    if removed is NEVER:
        return kept
    return NEVER if removed == ANYTHING else both(kept, Not(removed))


def repeat(item: Expr, least: int = 0, most: int | None = None) -> Expr:
    if most is not None and most < least:
        return NEVER
    if most == 0 or item is EMPTY:
        return EMPTY
    if item is NEVER:
        return NEVER if least else EMPTY
    if isinstance(item, Repeat) and item.least <= 1 and (least, most) != (0, 1):
        # The counts leave no gaps, and one loop has far fewer states than two.
        return repeat(item.item, item.least * least, most and item.most and most * item.most)
    if most is not None and most > _LARGEST_COUNT >= least:
        most = _LARGEST_COUNT
    return item if least == most == 1 else Repeat(item, least, most)


def optional(item: Expr) -> Expr:
    return repeat(item, 0, 1)


def lexeme(item: Expr) -> Expr:
    assert item.regular
    return item if item is NEVER or item is EMPTY or isinstance(item, Text | Chars) else Lexeme(item)


def rule(name: str, body: Expr) -> Expr:
    """Name an expression that is used more than once, so that it is walked and written once."""
    return Rule(name, body) if isinstance(body, Group | Repeat) and body not in (EMPTY, NEVER) else body


def containing(item: Expr) -> Expr:
    return seq(ANYTHING, item, ANYTHING)


def up_to_first(item: Expr) -> Expr:
    """Any text that ends with the first occurrence of `item`."""
    return without(seq(ANYTHING, item), seq(ANYTHING, item, ANY_CHAR, ANYTHING))


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Group(items):
            return items
        case Repeat(item, _, _) | Not(item) | Lexeme(item) | Rule(item):
            return (item,)
        case AnyOrder():
            return (*expr.items, expr.extra, expr.separator)
    return ()


def rebuilt(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """A sequence, choice, intersection or repetition with each child changed; anything else as it is."""
    match expr:
        case Seq(items):
            return seq(*map(change, items))
        case Alt(items):
            return alt(*map(change, items))
        case And(items):
            return both(*map(change, items))
        case Repeat(item, least, most):
            return repeat(change(item), least, most)
    return expr


def rules_in(root: Expr, known: Callable[[Rule], bool] = lambda _: False) -> list[Rule]:
    """The rules that `root` reaches without passing a known one, users before what they use."""
    found: dict[Rule, None] = {}
    pending = [root]
    for expr in pending:
        if isinstance(expr, Rule):
            if expr in found or known(expr):
                continue
            found[expr] = None
        pending += (child for child in children(expr) if not child.regular)
    return list(found)


ANY_CHAR = chars([(0, LAST_CHAR)])
ANYTHING: Expr = Repeat(ANY_CHAR, 0, None)
