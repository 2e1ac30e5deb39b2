"""Find a schema that was sent inside a response format, a tool definition or some other wrapper."""

from __future__ import annotations

from typing import Any, NamedTuple

from lastword.schema.outline import STANDARD, Keywords, Path
from lastword.schema.unknown import SHORT_TYPE_NAMES, has_limits, unknown_keys

_SCHEMA_HOLDERS = (
    *("schema", "json_schema", "jsonSchema", "parameters", "input_schema", "inputSchema"),
    *("response_schema", "responseSchema", "response_json_schema", "responseJsonSchema", "parametersJsonSchema"),
)
_WRAPPER_HOLDERS = ("response_format", "function", "format", "text", "output_format", "output_config", "toolSpec")
"""Fields of ordinary data have such names too, so these count only around another wrapper."""
_WRAPPER_TYPES = (None, "json_schema", "json_object", "json", "function", "custom")
_CARRIED = ("$defs", "definitions", "x-guidance")
"""What was meant for the schema, although it stands beside it."""
_LABELS = frozenset(("type", "title", "description", "$schema", "$comment", "id", *_CARRIED))
_TOOL_DETAILS = frozenset(("annotations", "outputSchema", "output_schema", "response", "_meta", "cache_control"))
_OF_A_WHOLE_SCHEMA = frozenset(("$schema", "$ref", "properties", "items", "anyOf", "oneOf", "allOf"))
_DEEPEST = 4


class Opened(NamedTuple):
    schema: Any
    path: Path = ()
    """Where the schema stood. Empty if there was no wrapper."""
    description: str = ""
    """The wrapper's own."""


def open_wrapper(document: Any, depth: int = _DEEPEST) -> Opened:
    """The schema inside any wrappers, or else the document itself."""
    if not depth or not isinstance(document, dict) or document.get("type") not in _WRAPPER_TYPES:
        return Opened(document)
    for holder in (*_SCHEMA_HOLDERS, *_WRAPPER_HOLDERS):
        if isinstance(document.get(holder), dict | bool) and _only_labels_beside(holder, document):
            inner = open_wrapper(document[holder], depth - 1)
            if inner.path or holder in _SCHEMA_HOLDERS:
                return _opened(document, holder, inner)
    return _open_other_wrapper(document, depth)


def _opened(wrapper: Keywords, holder: str, inner: Opened) -> Opened:
    own = wrapper.get("description")
    description = inner.description or (own if isinstance(own, str) else "")
    return Opened(_with_carried(inner.schema, wrapper), (holder, *inner.path), description)


def _open_other_wrapper(document: Keywords, depth: int) -> Opened:
    """A document that limits nothing itself, and holds exactly one schema under a key of any name."""
    if has_limits({key: value for key, value in document.items() if key != "type"}):
        return Opened(document)
    inside = {key: open_wrapper(document[key], depth - 1) for key in unknown_keys(document)}
    holders = [key for key, inner in inside.items() if isinstance(inner.schema, dict) and has_limits(inner.schema)]
    if len(holders) != 1 or any(value in SHORT_TYPE_NAMES for value in document.values()):
        return Opened(document)
    holder, inner = holders[0], inside[holders[0]]
    # `{"age": {"type": "integer"}}` is more likely a list of properties that lacks its `properties`.
    is_whole = "schema" in holder.lower() or isinstance(document.get("name"), str)
    if is_whole or not _OF_A_WHOLE_SCHEMA.isdisjoint(inner.schema):
        return _opened(document, holder, inner)
    return Opened(document)


def _only_labels_beside(holder: str, document: Keywords) -> bool:
    """A keyword would make it a schema, and another object a list of properties that lacks its `properties`."""
    for key, value in document.items():
        if key == holder or key in _CARRIED or key in _TOOL_DETAILS:
            continue
        if isinstance(value, dict) or (key in STANDARD and key not in _LABELS):
            return False
    return True


def _with_carried(schema: Any, wrapper: Keywords) -> Any:
    for key in _CARRIED:
        if isinstance(schema, dict) and isinstance(wrapper.get(key), dict) and isinstance(schema.get(key, {}), dict):
            schema = schema | {key: wrapper[key] | schema.get(key, {})}
    return schema
