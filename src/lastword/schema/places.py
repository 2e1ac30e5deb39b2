"""What can stand at each place of a document, and where the guards are."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from lastword.schema import quotes
from lastword.schema.shapes import FALSE, NULL, NUMBERS, TRUE, Guard, Scalar, Shape, admits

MOMENT_FORMATS = frozenset(("date", "time", "date-time"))


@dataclass(eq=False)
class Place:
    """One value of a schema, and the values that can stand directly inside it."""

    guards: set[Guard] = field(default_factory=set)
    members: dict[str, set[Place]] = field(default_factory=dict)
    others: set[Place] = field(default_factory=set)
    branches: bool = False
    """Whether it has several shapes of one kind, so that a child is only known to be right once it is whole."""
    may_repeat_keys: bool = False
    """Whether the grammar lets a key come twice: it has unlisted keys, or too many listed ones to tell apart."""
    watched: bool = False
    """Whether there is a guard here or further in."""
    shapes: Sequence[Shape] = ()
    items: dict[int | None, set[Place]] = field(default_factory=dict)
    """Of a list with `prefixItems`: by their index, and None for those after them."""

    @cached_property
    def values(self) -> Values:
        return Values(tuple(self.shapes))

    def named(self, part: str | int) -> set[Place]:
        """The places of one member or item."""
        own = self.members.get(part) if isinstance(part, str) else self.items.get(part, self.items.get(None))
        return own or self.others

    def inside(self, key: str | None) -> set[Place]:
        return self.others | self.members.get(key, set()) if key is not None else self.others


@dataclass(frozen=True)
class Values:
    """What can stand at one path, in any of the schema's branches."""

    shapes: tuple[Shape, ...]

    @cached_property
    def types(self) -> frozenset[str]:
        return frozenset().union(*(shape.types for shape in self.shapes))

    @cached_property
    def labels(self) -> list[Scalar]:
        found = (shape.values if shape.values is not None else (TRUE, FALSE, NULL) for shape in self.shapes)
        pairs = zip(self.shapes, found, strict=True)
        return list(dict.fromkeys(label for shape, own in pairs for label in own if admits(shape, label)))

    @cached_property
    def are_labels(self) -> bool:
        return all(shape.values is not None or shape.types <= {"boolean", "null"} for shape in self.shapes)

    @cached_property
    def takes_any_word(self) -> bool:
        return any(
            is_quote(each) and not (each.patterns or each.formats or each.values) and each.length[1] is None
            for each in self.shapes
        )

    @cached_property
    def has_scalars(self) -> bool:
        return bool(self.types - {"array", "object"})

    @cached_property
    def moment_formats(self) -> frozenset[str]:
        return MOMENT_FORMATS.intersection(name for shape in self._strings for name in shape.formats)

    @cached_property
    def _strings(self) -> list[Shape]:
        return [shape for shape in self.shapes if "string" in shape.types]

    @cached_property
    def is_free_text(self) -> bool:
        """Whether it takes strings, and limits nothing but their length."""
        strings = self._strings
        limited = (
            each.values or each.patterns or each.antipatterns or each.formats or is_quote(each) for each in strings
        )
        return bool(strings) and not any(limited) and not self.is_typed_quote

    @cached_property
    def free_text_from(self) -> int | None:
        """From how many characters on a string here may end anywhere, and stays as it is."""
        return (
            min(shape.length[0] for shape in self._strings)
            if self.is_free_text and not self.is_number_or_text
            else None
        )

    @cached_property
    def is_number_or_text(self) -> bool:
        return "string" in self.types and bool(self.types & NUMBERS) and self.types <= {"string", "null", *NUMBERS}

    def accept(self, scalar: Scalar, quotable: Container[object]) -> bool:
        return any(
            admits(shape, scalar)
            and (shape.values is None or scalar in shape.values)
            and not (
                scalar.type == "string" and is_quote(shape) and scalar.value not in quotable and self.has_text_quotes
            )
            for shape in self.shapes
        )

    @cached_property
    def has_text_quotes(self) -> bool:
        return any(map(is_quote, self.shapes)) and not (self.moment_formats and self.is_typed_quote)

    @cached_property
    def is_typed_quote(self) -> bool:
        """Whether a number, a date or a time here is the reading of a span."""
        return any(
            has_quote_keyword(shape) and (shape.types & NUMBERS or MOMENT_FORMATS.intersection(shape.formats))
            for shape in self.shapes
            if MOMENT_FORMATS.intersection(shape.formats) or shape.types.isdisjoint(("array", "object"))
        )

    @cached_property
    def has_only_quotes(self) -> bool:
        """Whether each string is a quote or a label."""
        texts = [shape for shape in self.shapes if "string" in shape.types and shape.values is None]
        return self.has_text_quotes and all(map(is_quote, texts))


def has_quote_keyword(shape: Shape) -> bool:
    return any(guard.keyword == quotes.KEYWORD for guard in shape.guards)


def is_quote(shape: Shape) -> bool:
    """Whether its strings are spans of the messages, character for character."""
    return "string" in shape.types and has_quote_keyword(shape) and MOMENT_FORMATS.isdisjoint(shape.formats)


def string_limits(shape: Shape) -> str:
    """Equal for shapes that allow the same strings, whichever schema they are from."""
    return repr((shape.length, shape.patterns, shape.antipatterns, shape.formats, shape.values, shape.excluded))


def within_reach(shape: Shape, unquotable: Container[str]) -> Shape:
    """Without its strings, if they are quotes whose limits the request's text cannot meet."""
    if not (is_quote(shape) and string_limits(shape) in unquotable):
        return shape
    values = shape.values and tuple(scalar for scalar in shape.values if scalar.type != "string")
    return replace(shape, types=shape.types - {"string"}, values=values)


def values_at(root: Place, path: Iterable[str | int]) -> Values:
    places = [root]
    for part in path:
        places = list(dict.fromkeys(inner for place in places for inner in place.named(part)))
    return places[0].values if len(places) == 1 else Values(tuple(shape for place in places for shape in place.shapes))


def mark_watched(places: Iterable[Place]) -> None:
    parents: dict[Place, list[Place]] = {place: [] for place in places}
    pending = [place for place in parents if place.guards]
    if not pending:
        return
    for place in parents:
        for child in place.others.union(*place.members.values()):
            parents[child].append(place)
    for place in pending:
        if not place.watched:
            place.watched = True
            pending += parents[place]
