"""Read the keywords of one subschema that need no logic."""

from __future__ import annotations

import math
from fractions import Fraction

from lastword.schema import quotes
from lastword.schema.formats import FORMATS
from lastword.schema.outline import UNKNOWN_TO
from lastword.schema.shapes import (
    ALL_TYPES,
    ANY,
    NOTHING,
    NUMBERS,
    Bound,
    Guard,
    Members,
    Scalar,
    Shape,
    Terms,
    meet,
    scalar_of,
)
from lastword.schema.source import Json, Schema, SchemaError, Term

_NUMBER_KEYWORDS = frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"))
_STRING_KEYWORDS = frozenset(("minLength", "maxLength", "pattern", "format", quotes.KEYWORD))
_ARRAY_KEYWORDS = frozenset(("items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"))
_OBJECT_KEYWORDS = frozenset(("properties", "patternProperties", "additionalProperties", "propertyNames")) | {
    "required",
    "minProperties",
    "maxProperties",
}
LIMITS = _NUMBER_KEYWORDS | _STRING_KEYWORDS | _ARRAY_KEYWORDS | _OBJECT_KEYWORDS | {"type"}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
LOGIC = ("enum", "const", "anyOf", "oneOf", "if", "dependencies", "dependentRequired", "dependentSchemas", "not")
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
ASSERTIONS = LIMITS | {*REFERENCES, *LOGIC, *UNEVALUATED, "allOf"}
_COMPANIONS = frozenset(("then", "else", "additionalItems", "minContains", "maxContains"))


def in_force(schema: Schema, term: Term) -> dict[str, Json]:
    """The subschema's keywords that its draft knows; old drafts ignore all that stands beside `$ref`."""
    keywords: dict[str, Json] = term.schema
    if schema.draft <= 7 and "$ref" in keywords:
        if keywords.get(quotes.KEYWORD):
            cause = f'draft {schema.draft} ignores it beside "$ref"; write "allOf": [{{"$ref": ...}}] there instead'
            raise SchemaError(f"{term.pointer}/{quotes.KEYWORD}", cause)
        return {"$ref": keywords["$ref"]}
    unknown = UNKNOWN_TO[schema.draft]
    return keywords if unknown.isdisjoint(keywords) else {k: v for k, v in keywords.items() if k not in unknown}


def asserted(schema: Schema, term: Term) -> set[str]:
    """The subschema's keywords that limit a value."""
    keywords = {} if isinstance(term.schema, bool) else in_force(schema, term)
    found = keywords.keys() & (ASSERTIONS | _COMPANIONS)
    return found if keywords.get("format") in FORMATS else found - {"format"}


def exactly(number: float) -> Fraction:
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)


def limits(schema: Schema, term: Term) -> Shape:
    keywords = in_force(schema, term)
    if LIMITS.isdisjoint(keywords):
        return ANY
    shape = Shape(types=_types(keywords.get("type")), pointer=term.pointer)
    if not _NUMBER_KEYWORDS.isdisjoint(keywords):
        shape = meet(shape, _number(keywords))
    if not _STRING_KEYWORDS.isdisjoint(keywords):
        _fill_string(shape, schema, keywords)
    if not _ARRAY_KEYWORDS.isdisjoint(keywords):
        _fill_array(shape, schema, term, keywords)
    if not _OBJECT_KEYWORDS.isdisjoint(keywords):
        _fill_object(shape, schema, term, keywords)
    return shape


def constants(values: list[Json], pointer: str) -> list[Shape]:
    """The shapes of an `enum`: one for all its scalars, and one for each array and object."""

    def slot(value: Json) -> Terms:
        return (Term.of({"enum": [value]}, pointer),)

    scalars = tuple(dict.fromkeys(_scalar(value) for value in values if not isinstance(value, list | dict)))
    shapes = [Shape(types=frozenset(scalar.type for scalar in scalars), values=scalars)] if scalars else []
    for value in values:
        if isinstance(value, list):
            size = len(value)
            shapes.append(Shape(types=frozenset(["array"]), prefix=tuple(map(slot, value)), item_count=(size, size)))
        elif isinstance(value, dict):
            members = Members(
                pointer, {name: slot(item) for name, item in value.items()}, others=NOTHING, constant=True
            )
            shapes.append(Shape(types=frozenset(["object"]), members=(members,), required=tuple(value)))
    return shapes


def _scalar(value: Json) -> Scalar:
    return scalar_of(value if value is None or isinstance(value, str | bool) else exactly(value))


def _types(declared: str | list[str] | None) -> frozenset[str]:
    if declared is None:
        return ALL_TYPES
    names = frozenset([declared] if isinstance(declared, str) else declared)
    return (names | NUMBERS) & ALL_TYPES if "number" in names else names


def _span(keywords: dict[str, Json], what: str) -> tuple[int, int | None]:
    most = keywords.get(f"max{what}")
    return int(keywords.get(f"min{what}", 0)), None if most is None else int(most)


def _number(keywords: dict[str, Json]) -> Shape:
    shape = Shape(steps=(exactly(keywords["multipleOf"]),) if "multipleOf" in keywords else ())
    for name, exclusive_name in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        exclusive = keywords.get(exclusive_name, False)
        bounds = [Bound(exactly(keywords[name]), exclusive is True)] if name in keywords else []
        if not isinstance(exclusive, bool):
            bounds.append(Bound(exactly(exclusive), True))
        for bound in bounds:
            shape = meet(shape, Shape(low=bound) if name == "minimum" else Shape(high=bound))
    return shape


def _fill_string(shape: Shape, schema: Schema, keywords: dict[str, Json]) -> None:
    shape.length = _span(keywords, "Length")
    if (is_quote := keywords.get(quotes.KEYWORD, False)) is not False:
        if is_quote is not True or not shape.types & {"string", *NUMBERS}:
            raise SchemaError(
                f"{shape.pointer}/{quotes.KEYWORD}", "it must be true or false, on a schema for strings or numbers"
            )
        shape.length, shape.guards = (max(shape.length[0], 1), shape.length[1]), (Guard(shape.pointer, quotes.KEYWORD),)
    if "pattern" in keywords:
        shape.patterns = (keywords["pattern"],)
    name = keywords.get("format")
    if name in FORMATS:
        shape.formats = (name,)
    elif name is not None and (note := f"unknown format {name!r} is taken as an annotation") not in schema.notes:
        schema.notes.append(note)


def _fill_array(shape: Shape, schema: Schema, term: Term, keywords: dict[str, Json]) -> None:
    old_tuple = isinstance(keywords.get("items"), list)
    prefix, rest = ("items", "additionalItems") if old_tuple else ("prefixItems", "items")
    shape.prefix = tuple((schema.child(term, prefix, i),) for i in range(len(keywords.get(prefix, ()))))
    shape.items = (schema.child(term, rest),) if rest in keywords else ()
    shape.evaluated_items = math.inf if rest in keywords else len(shape.prefix)
    shape.item_count = _span(keywords, "Items")
    shape.unique = bool(keywords.get("uniqueItems"))
    if "contains" in keywords:
        if least := int(keywords.get("minContains", 1)):
            shape.contains = (((schema.child(term, "contains"),), least),)
        if keywords.get("maxContains", least) < least:
            shape.types -= {"array"}
        elif "maxContains" in keywords:
            shape.guards = (Guard(term.pointer, "maxContains"),)


def _fill_object(shape: Shape, schema: Schema, term: Term, keywords: dict[str, Json]) -> None:
    def slots(keyword: str) -> dict[str, Terms]:
        return {name: (schema.child(term, keyword, name),) for name in keywords.get(keyword, ())}

    members = Members(
        term.pointer,
        slots("properties") if "properties" in keywords else None,
        tuple(slots("patternProperties").items()),
        (schema.child(term, "additionalProperties"),) if "additionalProperties" in keywords else None,
    )
    shape.members = (members,)
    shape.required = tuple(keywords.get("required", ()))
    shape.names = (schema.child(term, "propertyNames"),) if "propertyNames" in keywords else ()
    shape.member_count = _span(keywords, "Properties")
