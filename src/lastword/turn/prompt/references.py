"""Write a schema's local references out in place, for templates that cannot follow them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from lastword.base.priority import give_way

ONE_SCHEMA = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
LIST_OF_SCHEMAS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
MAP_OF_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies"})
_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = frozenset({"description", "title", "default", "examples"})
_DEEPEST = 24
_REPEATED_CHARACTERS = 4000
"""The references of a schema may add its own length in text, and this much more."""


def inline_references(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema, and the targets of the references that remain in it because they recur or would repeat too much."""
    inliner = _Inliner(schema)
    return inliner.inline(schema, ("#",), 0), inliner.remaining_definitions()


def _map_subschemas(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy without definitions. Values such as those of `const` are data, whatever keys they have."""
    copy: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in MAP_OF_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: change(item) for name, item in value.items()}
        elif keyword in ONE_SCHEMA or keyword in LIST_OF_SCHEMAS:
            copy[keyword] = [change(item) for item in value] if isinstance(value, list) else change(value)
        elif keyword not in _DEFINITIONS:
            copy[keyword] = value
    return copy


def _merged(inner: Any, outer: dict[str, Any]) -> dict[str, Any]:
    """One schema that demands both. The outer one's annotations win, but both descriptions are kept."""
    if not isinstance(inner, dict) or any(inner[key] != outer[key] for key in (inner.keys() & outer) - _ANNOTATIONS):
        others = outer.get("allOf")
        return outer | {"allOf": [inner, *(others if isinstance(others, list) else ())]}
    merged = inner | outer
    descriptions = [text for part in (outer, inner) if isinstance(text := part.get("description"), str) and text]
    if descriptions:
        merged["description"] = " ".join(dict.fromkeys(descriptions))
    return merged


class _Inliner:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._sizes: dict[int, int] = {}
        self._allowance = self._size(root) + _REPEATED_CHARACTERS
        self._remaining: list[str] = []

    def inline(self, schema: Any, open_references: tuple[str, ...], depth: int) -> Any:
        give_way()
        if not isinstance(schema, dict):
            return schema
        copy = _map_subschemas(schema, lambda child: self.inline(child, open_references, depth + 1))
        if isinstance(parts := copy.get("allOf"), list) and len(parts) == 1:
            del copy["allOf"]
            copy = _merged(parts[0], copy)
        if isinstance(dynamic := schema.get("$dynamicRef"), str):
            self._remaining.append(dynamic)
        if not isinstance(reference := schema.get("$ref"), str):
            return copy
        target = self._target(reference)
        if target is None or reference in open_references or depth > _DEEPEST or self._size(target) > self._allowance:
            self._remaining.append(reference)
            return copy
        self._allowance -= self._size(target)
        del copy["$ref"]
        return _merged(self.inline(target, (*open_references, reference), depth + 1), copy)

    def _size(self, part: Any) -> int:
        if id(part) not in self._sizes:
            self._sizes[id(part)] = len(json.dumps(part))
        return self._sizes[id(part)]

    def remaining_definitions(self) -> dict[str, Any]:
        def note_references(schema: Any) -> Any:
            if not isinstance(schema, dict):
                return schema
            if isinstance(reference := schema.get("$ref"), str):
                self._remaining.append(reference)
            return _map_subschemas(schema, note_references)

        definitions: dict[str, Any] = {}
        seen, size = set(), 0
        while self._remaining:
            if (reference := self._remaining.pop()) in seen:
                continue
            seen.add(reference)
            if (target := self._target(reference)) is not None:
                if (size := size + self._size(target)) > 2 * self._size(self._root):
                    return {"#": self._root}  # The targets overlap so much that the whole schema is shorter.
                definitions[reference] = note_references(target)
            else:  # It names an anchor or an id, which any of the definitions may hold.
                definitions |= {key: self._root[key] for key in _DEFINITIONS if key in self._root}
        return definitions

    def _target(self, reference: str) -> Any:
        """None unless the reference is a JSON pointer into this schema."""
        if reference != "#" and not reference.startswith("#/"):
            return None
        found: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            if not isinstance(found, dict):
                return None
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        return found if isinstance(found, dict | bool) else None
