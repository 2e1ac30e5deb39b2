"""A Python type as a schema to hold the model to, and the way back from its answer to a value.

Pydantic's own JSON Schema often allows more than Pydantic accepts, such as any string for a `Decimal`.
"""

from __future__ import annotations

import copy
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import jsonschema_rs
from pydantic import GetJsonSchemaHandler, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from lastword.core import exact_json
from lastword.core.errors import RequestError
from lastword.schema import quotes
from lastword.schema.formats import FORMATS
from lastword.schema.outline import pointer_to, subschemas
from lastword.schema.source import Schema

_DECIMAL = "x-lastword-decimal"
"""Marks the numbers that become a `Decimal`. The model never sees it."""
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_WHOLE = r"-?(0|[1-9]\d*)"
_UNSIGNED = r"\d+(\.\d+)?"
_DECIMAL_TEXT = {"type": "string", "pattern": f"^-?{_UNSIGNED}$"}
_ZONELESS_TIME = r"([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{1,6})?"
_KEYS = {"integer": _WHOLE, "number": rf"{_WHOLE}(\.\d+)?", "boolean": "true|false"}
_IPV4_PREFIX = rf"{FORMATS['ipv4']}(/(3[0-2]|[12]?\d))?"
_IPV6_PREFIX = rf"({FORMATS['ipv6']})(/(12[0-8]|1[01]\d|[1-9]?\d))?"
_BASE64 = "([{0}]{{4}})*([{0}]{{2}}[AEIMQUYcgkosw048]=|[{0}][AQgw]==)?"
_UUID = "{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}"
_PATTERNS = {
    **{f"uuid{version}": _UUID.format("[0-9a-fA-F]", version) for version in range(1, 9)},
    "fraction": rf"-?(\d+/[1-9]\d*|{_UNSIGNED})",
    "base64": _BASE64.format("A-Za-z0-9+/"),
    "base64url": _BASE64.format("A-Za-z0-9_-"),
    "ipvanyaddress": f"{FORMATS['ipv4']}|{FORMATS['ipv6']}",
    **dict.fromkeys(("ipv4interface", "ipv4network"), _IPV4_PREFIX),
    **dict.fromkeys(("ipv6interface", "ipv6network"), _IPV6_PREFIX),
    **dict.fromkeys(("ipvanyinterface", "ipvanynetwork"), f"{_IPV4_PREFIX}|{_IPV6_PREFIX}"),
}
"""For the formats that are Pydantic's own."""


class Quote:
    """`Annotated[str, Quote]` is a string that must be an exact span of a user's or a tool's message.

    On a number, a date or a time, the model copies the span as it is written, and the value is its reading.
    """

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: core_schema.CoreSchema, write: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return _as_quote(write(schema), write)


def _as_quote(schema: JsonSchemaValue, write: GetJsonSchemaHandler, is_member: bool = False) -> JsonSchemaValue:
    """Each member of a union is marked, so that none is a way around the quote."""
    if "$ref" in schema:
        with suppress(LookupError):  # A class that holds itself is not written yet.
            schema = write.resolve_ref_schema(schema) | {key: schema[key] for key in schema if key != "$ref"}
    if _ZONELESS_TIME in schema.get("pattern", "") and not is_member:
        raise RequestError("Quote: a NaiveDatetime cannot be quoted; use datetime, which adds no zone either")
    if schema.get("type") in ("string", "number", "integer"):
        return schema | {quotes.KEYWORD: True}
    if "type" in schema or "anyOf" not in schema:
        kind = schema.get("type", "this type")
        raise RequestError(f"Quote: only a string, a number, a date or a time can be quoted, and not {kind}")
    members = [
        each if each == {"type": "null"} else _as_quote(each, write, is_member=True)
        for each in schema["anyOf"]
        if each != _DECIMAL_TEXT
    ]
    rest = {key: schema[key] for key in schema if key != "anyOf"}
    return rest | (members[0] if len(members) == 1 else {"anyOf": members})


class PythonType:
    def __init__(self, annotation: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._marked = self._adapter.json_schema(schema_generator=_Narrower)
        for _, schema in subschemas(self._marked):
            _hold_format(schema)
        self.schema = copy.deepcopy(self._marked)
        for _, schema in subschemas(self.schema):
            schema.pop(_DECIMAL, None)

    @cached_property
    def _finder(self) -> jsonschema_rs.Validator | None:
        """Finds an answer's `Decimal` numbers. Built at the first answer, when the schema is known to be valid."""
        return None if self._marked == self.schema else Schema(json.loads(json.dumps(self._marked))).validator

    def parse(self, text: str) -> Any:
        """Pydantic takes a JSON number through a float, so a `Decimal` is passed to it as a string."""
        if self._finder:
            notes = self._finder.evaluate(json.loads(text)).annotations()
            places = {
                "#" + note["instanceLocation"]
                for note in notes
                if isinstance(note["annotations"], dict) and _DECIMAL in note["annotations"]
            }
            text = exact_json.dumps(_quoted(exact_json.loads(text), "#", places))
        return self._adapter.validate_json(text)


def _quoted(value: Any, pointer: str, places: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _quoted(item, pointer_to(key, base=pointer), places) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item, pointer_to(index, base=pointer), places) for index, item in enumerate(value)]
    return repr(value) if isinstance(value, float | exact_json.Digits) and pointer in places else value


def _hold_format(schema: JsonSchemaValue) -> None:
    name = schema.get("format")
    if isinstance(name, str) and name in _PATTERNS and "pattern" not in schema:
        schema["pattern"] = f"^({_PATTERNS[name]})$"
        if not name.endswith("network"):  # No pattern can hold its host bits to zero, so the format's note stays.
            del schema["format"]


class _Narrower(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Limits hold only for numbers, so a string is allowed only where there are none."""
        given: dict[str, Any] = dict(schema)
        limits: JsonSchemaValue = {
            keyword: float(given[name])
            for name, keyword in (_BOUNDS | {"multiple_of": "multipleOf"}).items()
            if given.get(name) is not None
        }
        digits, places = given.get("max_digits"), given.get("decimal_places")
        if places is not None:
            limits["allOf"] = [_fitting(digits, places)]
        elif digits is not None:
            limits["anyOf"] = [_fitting(digits, places) for places in range(digits + 1)]
        if limits:
            return {"type": "number", _DECIMAL: True} | limits
        return {"anyOf": [{"type": "number", _DECIMAL: True}, dict(_DECIMAL_TEXT)]}

    def union_schema(self, schema: core_schema.UnionSchema) -> JsonSchemaValue:
        """Beside `str` or `float`, a number in quotes would change which member of the union takes it."""
        result = super().union_schema(schema)
        choices = result.get("anyOf", [])
        if {"type": "string"} in choices or {"type": "number"} in choices:
            for choice in choices:
                choice.pop(_DECIMAL, None)
        return result

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        result = super().dict_schema(schema)
        if "patternProperties" in result:
            result.setdefault("additionalProperties", False)
        if "keys_schema" in schema and (names := self._keys(schema["keys_schema"])):
            result["propertyNames"] = names
        return result

    def _keys(self, schema: core_schema.CoreSchema) -> JsonSchemaValue | None:
        """JSON's keys are strings, so keys of another type are held to that type's spelling."""
        keys = self.generate_inner(schema)
        keys = self.definitions.get(self.json_to_defs_refs[keys["$ref"]], {}) if "$ref" in keys else keys
        kind = str(keys.get("anyOf", [keys])[0].get("type"))
        if schema["type"] != "str" and any(quotes.KEYWORD in each for each in keys.get("anyOf", [keys])):
            raise RequestError("Quote: the keys of a dict can be quoted only if they are of type str")
        if schema["type"] in ("time", "datetime") and "anyOf" in keys:
            return keys
        if kind not in _KEYS or (schema["type"] != "decimal" and "anyOf" in keys):
            return None
        return {"enum": list(map(json.dumps, keys["enum"]))} if "enum" in keys else {"pattern": f"^({_KEYS[kind]})$"}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        zoneless = f"{FORMATS['date']}T{_ZONELESS_TIME}"
        return _by_zone(schema.get("tz_constraint"), super().datetime_schema(schema), zoneless)

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _by_zone(schema.get("tz_constraint"), super().time_schema(schema), _ZONELESS_TIME)

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        result = super().url_schema(schema)
        if schemes := schema.get("allowed_schemes"):
            host = "" if "file" in schemes else r"[\w\[]"
            result["pattern"] = f"^({'|'.join(map(re.escape, schemes))})://{host}"
        return result

    def complex_schema(self, schema: core_schema.ComplexSchema) -> JsonSchemaValue:
        return {"type": "string", "pattern": f"^-?{_UNSIGNED}(j|[+-]{_UNSIGNED}j)?$"}


def _by_zone(rule: str | int | None, zoned: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
    """The formats `time` and `date-time` demand a zone, which the model would have to make up."""
    zoneless = {"type": "string", "pattern": f"^{pattern}$"}
    if rule is None:
        return {"anyOf": [zoned, zoneless]}
    return zoneless if rule == "naive" else zoned


def _fitting(digits: int | None, places: int) -> JsonSchemaValue:
    """The numbers with a limited count of digits, of which `places` are kept for the fraction."""
    limits: JsonSchemaValue = {"multipleOf": float(f"1e-{places}")}
    if digits is not None:
        end = 10 ** max(digits - places, 0)
        limits |= {"exclusiveMinimum": -end, "exclusiveMaximum": end}
    return limits
