"""The schemas for a part of a document and for a scan, neither of which can meet all that the user's schema asks."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from lastword.schema import quotes
from lastword.schema.outline import subschemas

_LEAST_AMOUNTS = ("minItems", "minProperties", "contains", "minContains", "maxContains")
_BESIDE_A_TYPE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "enum")
"""These would still refuse a null that `type` allows."""


def allowing_gaps(document: Any) -> Any:
    """A required value may be null, and a list may be empty, so that the model need not invent them."""
    document = deepcopy(document)
    for _, schema in list(subschemas(document)):
        for keyword in _LEAST_AMOUNTS:
            schema.pop(keyword, None)
        if "oneOf" in schema and "anyOf" not in schema:  # With nulls, several branches may fit.
            schema["anyOf"] = schema.pop("oneOf")
        properties, required = schema.get("properties", {}), schema.get("required")
        for name in properties.keys() & required if isinstance(required, list) else ():
            properties[name] = _or_null(properties[name])
    return document


def _or_null(schema: Any) -> Any:
    """In place where that works, so that references into it stay right. A constant tells a union's branches apart."""
    if not isinstance(schema, dict) or "const" in schema:
        return schema
    if "type" not in schema or any(keyword in schema for keyword in _BESIDE_A_TYPE):
        return {"anyOf": [schema, {"type": "null"}]}
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    schema["type"] = list(dict.fromkeys([*types, "null"]))
    return schema


def without_quotes(document: Any) -> Any:
    """A scan has no text to quote."""
    document = deepcopy(document)
    for _, schema in subschemas(document):
        schema.pop(quotes.KEYWORD, None)
    return document
