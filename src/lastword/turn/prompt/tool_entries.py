"""Tools as a template gets them: as the client sent them, plus in descriptions whatever the template would drop."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.request import Tool
from lastword.turn.prompt.detect.probes import ASK
from lastword.turn.prompt.detect.schema_probes import SAMPLES, Position, SchemaProbes
from lastword.turn.prompt.references import inline_references
from lastword.turn.prompt.template import Entry, Template

NO_PARAMETERS = {"type": "object", "properties": {}}
_DEEPEST_PROBE = 4
"""What lies deeper in a schema is supplied without asking the template, which keeps the number of probes small."""


def as_sent(tool: Tool) -> Entry:
    give_way()
    return _entry(tool.name, tool.description, tool.parameters if isinstance(tool.parameters, dict) else {})


class ToolEntries:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._probes = SchemaProbes(template)

    def complete(self, tool: Tool) -> Entry:
        """The tool in a form of which the template shows everything."""
        has_properties = isinstance(tool.parameters, dict) and bool(tool.parameters.get("properties"))
        return as_sent(tool) if self._probes.shows_whole(has_properties) else self._supplemented(tool)

    def acceptable(self, tool: Tool) -> Entry:
        """The tool in the most faithful form that the template does not fail on."""
        for form in (self.complete, self._supplemented):
            with suppress(RequestError):
                self._template.render([ASK], [entry := form(tool)], {})
                return entry
        return _entry(tool.name, _extended(tool.description, "Parameters", tool.parameters), NO_PARAMETERS)

    def _supplemented(self, tool: Tool) -> Entry:
        given = tool.parameters if isinstance(tool.parameters, dict) else {}
        try:
            schema, definitions = inline_references(given)
        except RecursionError:  # Compiling the schema will refuse it, and name the cause.
            return as_sent(tool)
        schema |= {keyword: value for keyword, value in NO_PARAMETERS.items() if keyword not in schema}
        schema, dropped = self._supply(schema, ())
        description = _extended(_extended(tool.description, "Details", dropped), "Definitions", definitions)
        return _entry(tool.name, description, schema)

    def _supply(self, schema: dict[str, Any], path: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The schema for the template, and the part of it that a description further out must hold."""
        give_way()
        probes, position = self._probes, Position.of(schema, path)
        schema, dropped = dict(schema), {}
        if path and not probes.takes(position):
            dropped = {key: value for key, value in schema.items() if key != "description"}
            schema = {"description": schema.get("description")}
            position = Position.of(schema, path)
        for keyword, value in schema.items():
            if not _is_informative(keyword, value):
                continue
            may_descend = len(path) < _DEEPEST_PROBE and isinstance(value, dict)
            if keyword == "properties" and position.has_properties and may_descend:
                schema[keyword], rest = self._supply_properties(value, position)
            elif keyword == "items" and position.type == "array" and may_descend:
                schema[keyword], rest = self._supply(value, (*path, "items"))
            else:
                if not self._shows(schema, position, keyword):
                    dropped[keyword] = value
                continue
            if rest:
                dropped[keyword] = rest
        description = schema.get("description") or ""
        if dropped and isinstance(description, str) and probes.shows(position, "description", "text"):
            return schema | {"description": _extended(description, "Details", dropped)}, {}
        if path and probes.needs_descriptions:
            schema["description"] = description
        return schema, dropped

    def _supply_properties(self, properties: dict[str, Any], position: Position) -> tuple[Entry, Entry]:
        supplied, dropped = dict(properties), {}
        for name, schema in properties.items():
            if schema is False or not self._probes.shows_property(position, name):
                dropped[name] = schema
            elif isinstance(schema, dict):
                supplied[name], rest = self._supply(schema, (*position.path, "properties"))
                if rest:
                    dropped[name] = rest
        return supplied, dropped

    def _shows(self, schema: dict[str, Any], position: Position, keyword: str) -> bool:
        value = schema[keyword]
        if keyword == "type":
            return not position.path or position.has_properties or self._probes.shows_type(position)
        if keyword == "required" and position.has_properties and isinstance(value, list):
            properties = schema["properties"] if isinstance(schema["properties"], dict) else {}
            if all(isinstance(key, str) and key in properties for key in value):
                is_listed = all(self._probes.shows_property(position, key) for key in value)
                return is_listed and self._probes.shows_required(position)
        return self._probes.shows(position, keyword, value)


def _is_informative(keyword: str, value: Any) -> bool:
    """A list of parameters already says that there are no others, and an empty value mostly says nothing."""
    if keyword == "additionalProperties" and value is False:
        return False
    if keyword == "default":
        return value is not None
    if keyword in ("description", "properties", "required", "nullable", "uniqueItems", "deprecated"):
        return bool(value)
    return keyword == "type" or keyword in SAMPLES


def _extended(description: str, label: str, value: Any) -> str:
    """The addition stays on the description's line, since templates print descriptions as one-line comments."""
    return f"{description} {label}: {json.dumps(value, ensure_ascii=False)}".lstrip() if value else description


def _entry(name: str, description: str, parameters: dict[str, Any]) -> Entry:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
