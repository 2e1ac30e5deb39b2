"""Where the subschemas of a document stand, and which keywords the standard has. The document may be invalid."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]

from lastword.base.priority import give_way

Path = tuple[str, ...]
Keywords = dict[str, Any]

TYPE_NAMES = ("null", "boolean", "integer", "number", "string", "array", "object")
STANDARD = frozenset(
    {"$ref"}.union(*(META_SCHEMAS.contents(uri).get("properties", ()) for uri in META_SCHEMAS if "draft-03" not in uri))
)
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    "if": 7,
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains", "$recursiveRef"), 2019),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
UNKNOWN_TO = {draft: {name for name, since in _SINCE.items() if since > draft} for draft in (4, 6, 7, 2019)}
"""For each draft, the keywords that limit a value only in other drafts."""
UNKNOWN_TO[2020] = {"$recursiveRef"}
BY_NAME = frozenset(("$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"))
"""The keywords that map names to subschemas."""
_APPLICATORS = BY_NAME | {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"),
}


def pointer_to(*path: str | int, base: str = "#") -> str:
    for part in path:
        base += "/" + str(part).replace("~", "~0").replace("/", "~1")
    return base


def abridged(text: str, most: int = 160) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-(most // 2) :]}"


def quoted(value: Any) -> str:
    """A value as it is shown in a note or an error."""
    return abridged(json.dumps(value, ensure_ascii=False), 80)


def path_of(reference: Any) -> Path | None:
    """The path of a reference that is a pointer from the top of its own document."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in unquote(reference[2:]).split("/"))


def subschemas(document: Any) -> Iterator[tuple[Path, Keywords]]:
    """Each once, outer ones first. References may lead to more, as into OpenAPI's `components`."""
    waiting: deque[tuple[Path, Any]] = deque([((), document)])
    seen = set()
    while waiting:
        give_way()
        path, schema = waiting.popleft()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield path, schema
        for keyword, value in schema.items():
            if keyword in BY_NAME and isinstance(value, dict):
                waiting.extend(((*path, keyword, name), item) for name, item in value.items())
            elif keyword in _APPLICATORS and isinstance(value, list):
                waiting.extend(((*path, keyword, str(index)), item) for index, item in enumerate(value))
            elif keyword in _APPLICATORS:
                waiting.append(((*path, keyword), value))
            elif keyword == "$ref" and (target := path_of(value)):
                waiting.append((target, value_at(document, target)))


def value_at(value: Any, path: Path) -> Any:
    for part in path:
        if isinstance(value, list) and part.isdecimal() and len(part) < 10 and int(part) < len(value):
            value = value[int(part)]
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value
