"""Which parts of a tool's schema a template shows. Each question is put to the template once, with a sample schema."""

from __future__ import annotations

import json
import re
from functools import cache, cached_property
from typing import Any, NamedTuple

from lastword.core.errors import RequestError
from lastword.turn.prompt.detect.probes import ASK, NAMES, thinking_on
from lastword.turn.prompt.references import LIST_OF_SCHEMAS, MAP_OF_SCHEMAS, ONE_SCHEMA
from lastword.turn.prompt.template import Template

_LONG = "x" * 60
"""Some templates give up on a type whose text is long, so the samples are long."""
_NAME = f"zname{_LONG}"
_SENTINEL = re.compile(r"Zseen\w+|73\d\d\d")
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_UNION = ["string", "null"]
_COMBINATORS = ("oneOf", "anyOf", "allOf")
_RICH = {
    "type": "object",
    "description": "ZseenOuter",
    "properties": {"ZseenKey": {"type": "string", "description": "ZseenInner", "pattern": "ZseenPattern"}},
    "maxProperties": 73001,
}
_NUMERIC = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"),
)
_TEXTUAL = ("description", "pattern", "format", "contentEncoding", "contentMediaType", "$ref", "$dynamicRef")
SAMPLES: dict[str, Any] = {
    **dict.fromkeys(_NUMERIC, 73002),
    **dict.fromkeys((*_TEXTUAL, "const", "default"), "ZseenText"),
    **{key: [f"ZseenFirst{_LONG}", "ZseenSecond"] for key in ("enum", "examples")},
    **dict.fromkeys(("uniqueItems", "nullable", "deprecated"), True),
    **dict.fromkeys(ONE_SCHEMA, _RICH),
    **{key: [_RICH, {"type": "integer", "minimum": 73003}] for key in LIST_OF_SCHEMAS},
    **{key: {"ZseenEntry": _RICH} for key in MAP_OF_SCHEMAS},
    "dependentRequired": {"ZseenEntry": ["ZseenText"]},
    "required": ["ZseenText"],
}
"""A value for each keyword that tells the model something. Titles, ids and unknown keywords do not."""
_KEYWORD_NAMES = frozenset({*SAMPLES, "type", "title", "name"})


class Position(NamedTuple):
    """All that templates look at when they decide how to print a subschema."""

    path: tuple[str, ...]
    """The steps from the top of the schema, each `properties` or `items`."""
    type: str | None
    """`union` stands for any list of types."""
    has_properties: bool
    combinator: str | None

    @staticmethod
    def of(schema: dict[str, Any], path: tuple[str, ...]) -> Position:
        given = schema.get("type")
        kind = "union" if isinstance(given, list) else given if given in _TYPES else None
        combinator = next((keyword for keyword in _COMBINATORS if keyword in schema), None)
        return Position(path, kind, kind == "object" and bool(schema.get("properties")), combinator)

    def sample(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"description": "Zplain"}
        if self.type:
            schema["type"] = _UNION if self.type == "union" else self.type
        if self.has_properties:
            schema["properties"] = {_NAME: {"type": "string", "description": "Zplain"}}
        elif not self.path:
            schema["properties"] = {}
        if self.combinator:
            schema[self.combinator] = [{"type": "boolean"}, {"type": "number"}]
        return schema


class SchemaProbes:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._thinking_on = thinking_on(template)
        # The questions are drawn from small fixed sets, so these caches are bounded whatever clients send.
        self.takes = cache(self._takes)
        self.shows_whole = cache(self._shows_whole)
        self.shows_type = cache(self._shows_type)
        self.shows_required = cache(self._shows_required)
        self._shows_sample = cache(self._probe_sample)
        self._shows_name = cache(self._probe_name)

    def shows(self, position: Position, keyword: str, value: Any) -> bool:
        """Whether all of the value is shown. A template that asks `if schema.minimum` loses a zero."""
        sample = SAMPLES[keyword]
        if isinstance(value, bool) or not value:
            sample = value
        elif keyword == "items" and isinstance(value, list):
            sample = SAMPLES["prefixItems"]
        return self._shows_sample(position, keyword, json.dumps(sample))

    def shows_property(self, position: Position, name: str) -> bool:
        """Some templates take a property that is named like a keyword for that keyword."""
        return self._shows_name(position, name if name in _KEYWORD_NAMES else _NAME)

    @cached_property
    def needs_descriptions(self) -> bool:
        return not self._render(("properties",), {"type": "string"})

    def _takes(self, position: Position) -> bool:
        return bool(self._render(position.path, position.sample()))

    def _shows_whole(self, has_properties: bool) -> bool:
        """Some templates print a schema whole only if it lists properties."""
        schema: dict[str, Any] = {"type": "object", "minProperties": 73004, "$defs": {"berth": _RICH}}
        if has_properties:
            schema["properties"] = {
                "first": {"$ref": "#/$defs/berth", "description": "Zplain"},
                "type": {"type": "integer", "description": "ZseenText", "multipleOf": 73005, "not": {"const": 73006}},
            }
        return _has_sentinels(self._render((), schema), json.dumps(schema))

    def _shows_type(self, position: Position) -> bool:
        """An integer that is shown as a number counts, since that is the wording that the model was trained on."""
        sample = position.sample()
        untyped = {keyword: value for keyword, value in sample.items() if keyword != "type"}
        other = sample | {"type": "boolean" if position.type == "string" else "string"}
        shown = self._render(position.path, sample)
        return bool(shown) and all(shown != self._render(position.path, rival) for rival in (untyped, other))

    def _shows_required(self, position: Position) -> bool:
        return self._probe_sample(position, "required", json.dumps([_NAME]))

    def _probe_sample(self, position: Position, keyword: str, value: str) -> bool:
        sample = position.sample()
        shown = self._render(position.path, sample | {keyword: json.loads(value)})
        return _has_sentinels(shown, value) and shown != self._render(position.path, sample)

    def _probe_name(self, position: Position, name: str) -> bool:
        sample = position.sample()
        sample["properties"] = sample["properties"] | {name: {"type": "string", "description": "Zplain"}}
        shown = self._render(position.path, sample)
        sample["properties"] = {"zother" + _LONG if key == name else key: v for key, v in sample["properties"].items()}
        return shown.count(name) > self._render(position.path, sample).count(name)

    def _render(self, path: tuple[str, ...], schema: dict[str, Any]) -> str:
        """Empty if the template refuses."""
        for step in reversed(path):
            if step == "items":
                schema = {"type": "array", "description": "Zplain", "items": schema}
            else:
                schema = {"type": "object", "description": "Zplain", "properties": {f"zouter{_LONG}": schema}}
        tool = {"type": "function", "function": {"name": NAMES[0], "description": "Ztool", "parameters": schema}}
        try:
            return self._template.render([ASK], [tool], self._thinking_on)
        except RequestError:
            return ""


def _has_sentinels(shown: str, sample: str) -> bool:
    return bool(shown) and all(sentinel in shown for sentinel in _SENTINEL.findall(sample))
