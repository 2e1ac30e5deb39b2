"""Keywords without effect. The standard ignores them in silence, but many are slips that leave a value unchecked."""

from __future__ import annotations

import difflib
from collections import Counter
from typing import Any

from lastword.schema.outline import STANDARD, TYPE_NAMES, UNKNOWN_TO, Keywords, Path, path_of, pointer_to, subschemas

_MOST_NOTES = 3
_MOST_COMPARED = 40
_LONGEST_NAME, _LONGEST_POINTER = 40, 120
_VENDOR_PREFIXES = ("x-", "X-", "x_", "ui:", "_", "@")
_VENDOR_ANNOTATIONS = frozenset(
    (
        *("example", "discriminator", "xml", "externalDocs", "propertyOrdering", "property_ordering", "propertyOrder"),
        *("markdownDescription", "enumDescriptions", "markdownEnumDescriptions", "enumNames", "enumTitles"),
        *("deprecationMessage", "errorMessage", "defaultSnippets", "doNotSuggest", "javaType", "tsType", "links"),
    )
)
_SYNONYMS = {
    "min": "minimum",
    "minvalue": "minimum",
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "max": "maximum",
    "maxvalue": "maximum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "choices": "enum",
    "options": "enum",
    "values": "enum",
    "regex": "pattern",
    "fields": "properties",
    "unique": "uniqueItems",
    "desc": "description",
}
_BY_LOWER_CASE = {keyword.lower(): keyword for keyword in sorted({*STANDARD, "nullable"})}
_ANNOTATIONS = frozenset(
    (
        *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"),
        *("$defs", "definitions", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
        *("contentEncoding", "contentMediaType", "contentSchema"),
    )
)
"""The keywords that limit no value."""
SHORT_TYPE_NAMES = (*TYPE_NAMES, "str", "int", "float", "bool", "list", "dict")
_EXAMPLE = '{"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}'


def has_limits(schema: Keywords) -> bool:
    """A `format` that names a type is a field in a map of names to types."""
    keywords = schema.keys() & STANDARD - _ANNOTATIONS
    return bool(keywords - {"format"} if schema.get("format") in SHORT_TYPE_NAMES else keywords)


def unknown_keys(schema: Keywords) -> list[str]:
    return [key for key, value in schema.items() if key not in STANDARD and not _is_vendors(key, value)]


def why_no_schema(document: Any) -> str | None:
    """The complaint about unknown keys where nothing is limited, as in a sample answer or a map of names to types."""
    if not isinstance(document, dict) or has_limits(document) or not (unknown := unknown_keys(document)):
        return None
    names = ", ".join(repr(key[:_LONGEST_NAME]) for key in unknown[:_MOST_NOTES])
    nearest = _nearest(unknown[0]) if len(unknown) == 1 else None
    hint = f" (did you mean {nearest!r}?)" if nearest else ""
    cause = f"it has no JSON Schema keyword that limits a value, only keys such as {names}{hint}"
    return f"{cause}; a schema looks like {_EXAMPLE}"


def _is_vendors(key: str, value: Any) -> bool:
    if key == "nullable":
        return isinstance(value, bool)
    return key in _VENDOR_ANNOTATIONS or key.startswith(_VENDOR_PREFIXES)


def notes_on_keywords(document: Any, draft: int) -> list[str]:
    """A few notes, one for each keyword, with likely slips first."""
    places: list[Path] = []
    referred_to: set[Path] = set()
    for path, schema in subschemas(document):
        for key, value in schema.items():
            if key == "$ref" and (target := path_of(value)):
                referred_to.add(target[:1])
            if key in STANDARD:
                has_no_effect = key in UNKNOWN_TO[draft]
            else:  # Where `nullable` counts, it has been rewritten by now.
                has_no_effect = value is True if key == "nullable" else not _is_vendors(key, value)
            if has_no_effect:
                places.append((*path, key))
    places = [place for place in places if place not in referred_to]
    counts = Counter(place[-1] for place in places)
    first = {place[-1]: place for place in reversed(places)}
    advice = {key: _advice(key, draft) for key in list(counts)[:_MOST_COMPARED]}
    notes = []
    for key in sorted(advice, key=lambda key: not advice[key])[:_MOST_NOTES]:
        others = f" and {counts[key] - 1} more" if counts[key] > 1 else ""
        pointer = pointer_to(*first[key])
        pointer = pointer if len(pointer) <= _LONGEST_POINTER else f"...{pointer[-_LONGEST_POINTER:]}"
        notes.append(f"unknown keyword {key[:_LONGEST_NAME]!r} at {pointer}{others} has no effect{advice[key]}")
    if len(counts) > len(notes):
        notes.append(f"other unknown keywords without effect: {len(counts) - len(notes)}")
    return notes


def _advice(key: str, draft: int) -> str:
    if key in STANDARD:
        return f" in draft {draft}"
    if key == "nullable":
        return ' under this $schema; add "null" to the type'
    nearest = _nearest(key)
    return f"; did you mean {nearest!r}?" if nearest else ""


def _nearest(key: str) -> str | None:
    plain = key[:_LONGEST_NAME].lower().replace("_", "").replace("-", "")
    if plain in _SYNONYMS:
        return _SYNONYMS[plain]
    return next((_BY_LOWER_CASE[near] for near in difflib.get_close_matches(plain, _BY_LOWER_CASE, 1, 0.74)), None)
