"""A schema without logic: one record of limits, which can be intersected with another and turned inside out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import jsonschema_rs

from lastword.base.priority import give_way
from lastword.schema.source import Term

Terms = tuple[Term, ...]
"""All that one value must satisfy."""
Span = tuple[int, int | None]

_LARGE_COUNT = 5000
NUMBERS = frozenset(("integer", "fraction"))
ALL_TYPES = NUMBERS | {"null", "boolean", "string", "array", "object"}
NOTHING: Terms = (Term.of(False),)


class Scalar(NamedTuple):
    """Tagged with its type, because Python takes True for 1."""

    type: str
    value: str | bool | Fraction | None


class Guard(NamedTuple):
    """A keyword that the grammar does not hold in full."""

    pointer: str
    keyword: str


class Bound(NamedTuple):
    value: Fraction
    exclusive: bool


@dataclass(frozen=True, eq=False)
class Members:
    """`properties`, `patternProperties` and `additionalProperties` of one subschema; None is a keyword left out."""

    pointer: str
    properties: dict[str, Terms] | None = None
    patterns: tuple[tuple[str, Terms], ...] = ()
    others: Terms | None = None
    declared: bool = True
    """False for what a negation brings in: such keys are neither listed nor evaluated."""
    constant: bool = False
    """The keys of an `enum` or `const` are listed, but not evaluated."""

    def slot(self, name: str) -> Terms:
        found = [slot for pattern, slot in self.patterns if pattern_matches(pattern, name)]
        if self.properties and name in self.properties:
            found.append(self.properties[name])
        return sum(found, ()) if found else self.others or ()


@dataclass(slots=True, eq=False)
class Shape:
    """Never changed once made. As in JSON Schema, each limit concerns only values of its own type."""

    types: frozenset[str] = ALL_TYPES
    values: tuple[Scalar, ...] | None = None
    excluded: tuple[Scalar, ...] = ()
    low: Bound | None = None
    high: Bound | None = None
    steps: tuple[Fraction, ...] = ()
    length: Span = (0, None)
    patterns: tuple[str, ...] = ()
    antipatterns: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    prefix: tuple[Terms, ...] = ()
    items: Terms = ()
    item_count: Span = (0, None)
    contains: tuple[tuple[Terms, int], ...] = ()
    unique: bool = False
    evaluated_items: float = 0
    """How many items `unevaluatedItems` passes over; what a negation brings in does not count."""
    members: tuple[Members, ...] = ()
    required: tuple[str, ...] = ()
    names: Terms = ()
    member_count: Span = (0, None)
    guards: tuple[Guard, ...] = ()
    pointer: str = ""

    def item(self, index: int) -> Terms:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def member(self, name: str) -> Terms:
        return sum((members.slot(name) for members in self.members), ())

    def listed(self) -> list[str]:
        return [name for members in self.members if members.declared for name in members.properties or ()]

    def is_closed(self) -> bool:
        """Whether it allows only keys that it lists."""
        return any(
            members.declared
            and not members.patterns
            and any(term.schema is term.negated for term in members.others or ())
            for members in self.members
        )

    def guarded(self, guard: Guard) -> Shape:
        return self if guard in self.guards else replace(self, guards=(*self.guards, guard))


ANY = Shape()
NULL, TRUE, FALSE = Scalar("null", None), Scalar("boolean", True), Scalar("boolean", False)


@lru_cache(maxsize=1024)
def _string_validator(keyword: str, argument: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator({keyword: argument}, validate_formats=True)


def pattern_matches(pattern: str, text: str) -> bool:
    return _string_validator("pattern", pattern).is_valid(text)


def _overlap(a: Span, b: Span) -> Span:
    return max(a[0], b[0]), b[1] if a[1] is None else a[1] if b[1] is None else min(a[1], b[1])


def meet(a: Shape, b: Shape) -> Shape:
    """The shape of what has both."""
    give_way()
    if a is ANY or b is ANY:
        return b if a is ANY else a
    values = a.values if b.values is None else b.values
    if a.values is not None and b.values is not None:
        values = tuple(filter(set(b.values).__contains__, a.values))
    return Shape(
        types=a.types & b.types,
        values=values,
        excluded=a.excluded + b.excluded,
        low=max(a.low, b.low) if a.low and b.low else a.low or b.low,
        high=min(a.high, b.high, key=lambda x: (x.value, not x.exclusive)) if a.high and b.high else a.high or b.high,
        steps=a.steps + b.steps,
        length=_overlap(a.length, b.length),
        patterns=a.patterns + b.patterns,
        antipatterns=a.antipatterns + b.antipatterns,
        formats=a.formats + b.formats,
        prefix=tuple(a.item(i) + b.item(i) for i in range(max(len(a.prefix), len(b.prefix)))),
        items=a.items + b.items,
        item_count=_overlap(a.item_count, b.item_count),
        contains=a.contains + b.contains,
        unique=a.unique or b.unique,
        evaluated_items=max(a.evaluated_items, b.evaluated_items),
        members=a.members + b.members,
        required=tuple(dict.fromkeys(a.required + b.required)),
        names=a.names + b.names,
        member_count=_overlap(a.member_count, b.member_count),
        guards=tuple(dict.fromkeys(a.guards + b.guards)),
        pointer=a.pointer or b.pointer,
    )


def scalar_of(value: str | bool | Fraction | None) -> Scalar:
    if isinstance(value, Fraction):
        return Scalar("integer" if value.denominator == 1 else "fraction", value)
    return Scalar("null" if value is None else "boolean" if isinstance(value, bool) else "string", value)


def admits(shape: Shape, scalar: Scalar) -> bool:
    """Whether the limits allow this scalar; `values` is not consulted."""
    value = scalar.value
    if scalar.type not in shape.types or scalar in shape.excluded:
        return False
    if isinstance(value, Fraction):
        return (
            (not shape.low or (value, False) >= shape.low)
            and (not shape.high or (value, shape.high.exclusive) <= (shape.high.value, False))
            and not any(value % step for step in shape.steps)
        )
    return not isinstance(value, str) or (
        shape.length[0] <= len(value) <= (len(value) if shape.length[1] is None else shape.length[1])
        and all(pattern_matches(pattern, value) for pattern in shape.patterns)
        and not any(pattern_matches(pattern, value) for pattern in shape.antipatterns)
        and all(_string_validator("format", name).is_valid(value) for name in shape.formats)
    )


def only(*types: str) -> Shape:
    return Shape(types=frozenset(types))


def with_key(name: str, slot: Terms = ()) -> Shape:
    members = Members("", {name: slot}, declared=False)
    return Shape(types=frozenset(["object"]), required=(name,), members=(members,))


def without_key(name: str) -> Shape:
    return Shape(members=(Members("", {name: NOTHING}, declared=False),))


def violations(shape: Shape, guard: Guard, within: Shape = ANY) -> Iterator[Shape]:
    """Shapes that together hold every value of `within` that `shape` does not. Those that hold more carry `guard`."""
    if shape.types != ALL_TYPES:
        yield Shape(types=ALL_TYPES - shape.types)
    if shape.values is not None:
        yield Shape(types=shape.types, excluded=shape.values)
    if shape.excluded:
        yield Shape(values=shape.excluded)
    if shape.guards:
        yield Shape(types=shape.types, guards=(guard,))
    unsure = Shape(guards=(guard,))
    for types, of_type in _VIOLATIONS:
        if types & shape.types:
            yield from (replace(found, types=types & shape.types) for found in of_type(shape, unsure))
    if "object" in shape.types:
        yield from (replace(found, types=frozenset(["object"])) for found in _object_violations(shape, unsure, within))


def _outside(span: Span, unsure: Shape) -> Iterator[tuple[Shape, Span]]:
    """The counts below and above a span. A guard tells the very large ones apart, so that no part must be huge."""
    if span[0]:
        yield ANY, (0, span[0] - 1)
    if span[1] is not None:
        yield (ANY, (span[1] + 1, None)) if span[1] < _LARGE_COUNT else (unsure, (_LARGE_COUNT, None))


def _number_violations(shape: Shape, unsure: Shape) -> Iterator[Shape]:
    if shape.low:
        yield Shape(high=Bound(shape.low.value, not shape.low.exclusive))
    if shape.high:
        yield Shape(low=Bound(shape.high.value, not shape.high.exclusive))
    if shape.steps:
        yield unsure


def _string_violations(shape: Shape, unsure: Shape) -> Iterator[Shape]:
    yield from (replace(base, length=span) for base, span in _outside(shape.length, unsure))
    yield from (Shape(antipatterns=(pattern,)) for pattern in shape.patterns)
    yield from (Shape(patterns=(pattern,)) for pattern in shape.antipatterns)
    if shape.formats:
        yield unsure


def _array_violations(shape: Shape, unsure: Shape) -> Iterator[Shape]:
    yield from (replace(base, item_count=span) for base, span in _outside(shape.item_count, unsure))
    for index, slot in enumerate(shape.prefix):
        yield from (Shape(prefix=(*[()] * index, (~term,)), item_count=(index + 1, None)) for term in slot)
    for term in shape.items:
        some = Shape(contains=(((~term,), 1),), item_count=(len(shape.prefix) + 1, None))
        yield meet(some, unsure) if shape.prefix else some
    for slot, least in shape.contains:
        yield Shape(items=(~slot[0],)) if least == len(slot) == 1 else unsure
    if shape.unique:
        yield replace(unsure, item_count=(2, None))


def _object_violations(shape: Shape, unsure: Shape, within: Shape) -> Iterator[Shape]:
    yield from map(without_key, shape.required)
    yield from (replace(base, member_count=span) for base, span in _outside(shape.member_count, unsure))
    unnamed = [term for m in shape.members for slot in (m.others or (), *dict(m.patterns).values()) for term in slot]
    names = [name for members in shape.members for name in members.properties or ()]
    if _limiting(unnamed):
        names += [*within.listed(), *within.required]
    for name in dict.fromkeys(names):
        for term in _limiting(shape.member(name)):
            yield with_key(name, () if term.schema is term.negated else (~term,))
    if _limiting(shape.names) or (_limiting(unnamed) and not within.is_closed()):
        yield replace(unsure, member_count=(1, None))


def _limiting(terms: Iterable[Term]) -> list[Term]:
    return [term for term in terms if term.negated or term.schema not in (True, {})]


_VIOLATIONS = (
    (NUMBERS, _number_violations),
    (frozenset(["string"]), _string_violations),
    (frozenset(["array"]), _array_violations),
)
