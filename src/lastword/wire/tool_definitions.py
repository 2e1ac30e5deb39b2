"""Read one tool definition in any dialect's shape. A slip (a mistake with one clear meaning) is fixed and noted."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from lastword.core.errors import in_tool
from lastword.wire.fields import MAX_TOOLS, SchemaValue, Source
from lastword.wire.many import Many
from lastword.wire.whole_text import read_json

_HOLDERS = ("function", "custom")
"""The types of the client's own tools. On the chat route, each is also the key that holds the definition."""
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "schema")


def function_name(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


@dataclass
class AsSent:
    """Where a definition stood in the body, and the slips that it had."""

    holder: tuple[str, ...] = ()
    """The keys that lead from the tool to its fields."""
    schema_path: tuple[str, ...] = ()
    slips: list[str] = field(default_factory=list)


class InputFormat(BaseModel):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: Source = ""
    is_nested: bool = False

    @model_validator(mode="before")
    @classmethod
    def _flat_or_nested(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        is_nested = isinstance(given.get("grammar"), dict)
        fields = given | (given["grammar"] if is_nested else {}) | {"is_nested": is_nested}
        return {"type": "grammar"} | fields if "definition" in fields else fields


class Definition(BaseModel):
    type: str = "function"
    name: str = ""
    namespace: str | None = None
    description: str = ""
    parameters: SchemaValue | None = None
    input_examples: list[Any] = []
    format: InputFormat | None = None
    execution: str | None = None
    tools: ResponsesTools = []
    _as_sent: AsSent = PrivateAttr(default_factory=AsSent)

    @property
    def as_sent(self) -> AsSent:
        return self._as_sent

    @property
    def function(self) -> str:
        """The name that the model sees."""
        return function_name(self.type if self.type == "tool_search" else self.name, self.namespace)

    @property
    def is_client_tool(self) -> bool:
        """Other types name tools that a provider runs, or whose schemas only its models know."""
        return self.type in _HOLDERS or (self.type, self.execution) == ("tool_search", "client")


@dataclass(frozen=True)
class _Shape:
    """What a dialect expects of a tool."""

    is_nested: bool
    schema_key: str
    types: tuple[str | None, ...]
    """The ways to say that a tool is a function."""

    def read(self, given: Any, validate: ValidatorFunctionWrapHandler) -> Definition:
        as_sent = AsSent()
        if given is None:
            given = {"type": "null"}
        elif isinstance(given, str) and isinstance(parsed := _parsed(given), dict):
            given = parsed
            as_sent.slips.append("it was sent as JSON text, and was parsed")
        if not isinstance(given, dict):
            raise ValueError("a tool must be an object")
        fields = _flattened(given, as_sent)
        self._read_schema(fields, given, as_sent)
        self._read_type(fields, given.get("type"), as_sent)
        _read_description(fields, as_sent)
        if fields["type"] in _HOLDERS and fields.get("name") is None:
            raise _refusal((*as_sent.holder, "name"), "a tool needs one", fields)
        try:
            definition: Definition = validate({key: value for key, value in fields.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            path, cause = (*as_sent.holder, *problem["loc"]), problem["msg"]
            if problem["loc"][:1] == ("parameters",):
                path, cause = as_sent.schema_path, "it must be a JSON Schema"
            raise _refusal(path, cause, {} if problem["type"] == "tool" else fields) from None
        definition._as_sent = as_sent
        return definition

    def _read_schema(self, fields: dict[str, Any], given: dict[str, Any], as_sent: AsSent) -> None:
        keys = [key for key in _SCHEMA_KEYS if fields.get(key) is not None]
        key = keys[0] if keys else self.schema_key
        schema = fields.get(key)
        as_sent.schema_path = (key,) if given.get(key) is not None else (*as_sent.holder, key)
        for other in keys[1:]:
            if fields[other] != schema:
                raise _refusal(as_sent.schema_path, f"it differs from the schema in {other}", fields)
        if as_sent.holder and as_sent.schema_path == (key,):
            as_sent.slips.append(f"{key} was read from outside {as_sent.holder[0]}")
        if key != self.schema_key:
            as_sent.slips.append(f"{key} was read as {self.schema_key}")
        if isinstance(schema, str) and (schema := _parsed(schema)) != fields[key]:
            as_sent.slips.append(f"{key} was sent as JSON text, and was parsed")
        if key in fields and schema in (None, "", []):
            schema = None
            as_sent.slips.append(f"{key} is {json.dumps(fields[key])}, and was read as left out")
        if isinstance(schema, dict) and schema.get("type") in ("null", ["null"]):
            schema = {"type": "object", "properties": {}, "additionalProperties": False}
            as_sent.slips.append(f"{key} has the type null, and was read as no arguments")
        fields["parameters"] = schema

    def _read_type(self, fields: dict[str, Any], given: Any, as_sent: AsSent) -> None:
        has_schema = fields["parameters"] is not None
        if given in self.types and as_sent.holder[:1] != ("custom",):
            kind = "function"
        elif as_sent.holder or given is None or str(given).lower() in _HOLDERS or (given == "tool" and has_schema):
            said = as_sent.holder[0] if as_sent.holder else str(given).lower()
            kind = "custom" if said == "custom" and not has_schema else "function"
            if kind != given:
                said = "a missing type" if given is None else f"the type {str(given)[:40]!r}"
                as_sent.slips.append(f"{said} was read as {kind}")
        else:
            return
        fields["type"] = kind
        if kind == "function" and has_schema and isinstance(fields.get("format"), dict) and given == "custom":
            raise _refusal((*as_sent.holder, "format"), "a tool cannot have both this and a schema", fields)
        if len(as_sent.holder) != self.is_nested:
            where = f"inside {'.'.join(as_sent.holder)}" if as_sent.holder else f"beside type, and not inside {kind}"
            as_sent.slips.append(f"its fields were read from {where}")


def _parsed(text: str) -> Any:
    """The value of JSON text, or else the text."""
    with suppress(ValueError):
        return read_json(text.encode())
    return text


def _flattened(given: dict[str, Any], as_sent: AsSent) -> dict[str, Any]:
    """The tool's fields, from however deep they were nested."""
    fields = dict(given)
    while holder := next((key for key in _HOLDERS if isinstance(fields.get(key), dict)), None):
        as_sent.holder += (holder,)
        for key, value in fields.pop(holder).items():
            if fields.get(key) is None:
                fields[key] = value
            elif value is not None and key in ("name", *_SCHEMA_KEYS) and value != fields[key]:
                raise _refusal((*as_sent.holder, key), f"it differs from the {key} outside {holder}", fields)
    return fields


def _read_description(fields: dict[str, Any], as_sent: AsSent) -> None:
    given = fields.get("description", "")
    if isinstance(given, str):
        return
    if given is None:
        as_sent.slips.append("description is null, so the tool has none")
        return
    is_lines = isinstance(given, list) and all(isinstance(line, str) for line in given)
    fields["description"] = "\n".join(given) if is_lines else json.dumps(given, ensure_ascii=False, default=str)
    as_sent.slips.append("description is not a string, and was shown as text")


def _refusal(path: tuple[str | int, ...], cause: str, fields: dict[str, Any]) -> ValidationError:
    """Pydantic puts the tool's own place before `path`."""
    if isinstance(name := fields.get("name"), str):
        cause = in_tool(cause, name)
    problem = InitErrorDetails(type=PydanticCustomError("tool", "{cause}", {"cause": cause}), loc=path, input=None)
    return ValidationError.from_exception_data("tool", [problem])


def _as_list(given: Any) -> Any:
    given = _parsed(given) if isinstance(given, str) else given
    return [given] if isinstance(given, dict) and given else given or []


class _Function(BaseModel):
    """This class and the next two only describe the dialects' shapes in `/openapi.json`."""

    name: str
    description: str = ""
    parameters: SchemaValue | None = None


class _NestedTool(BaseModel):
    type: Literal["function", "custom"]
    function: _Function | None = None
    custom: Definition | None = None


class _AnthropicTool(BaseModel):
    name: str
    description: str = ""
    input_schema: SchemaValue


_CHAT = _Shape(is_nested=True, schema_key="parameters", types=("function",))
_RESPONSES = _Shape(is_nested=False, schema_key="parameters", types=("function",))
_MESSAGES = _Shape(is_nested=False, schema_key="input_schema", types=(None, "custom"))

ChatTool = Annotated[Definition, WrapValidator(_CHAT.read, json_schema_input_type=_NestedTool)]
ResponsesTool = Annotated[Definition, WrapValidator(_RESPONSES.read)]
MessagesTool = Annotated[Definition, WrapValidator(_MESSAGES.read, json_schema_input_type=_AnthropicTool)]
ChatTools = Annotated[Many[ChatTool], Field(max_length=MAX_TOOLS), BeforeValidator(_as_list)]
ResponsesTools = Annotated[Many[ResponsesTool], Field(max_length=MAX_TOOLS), BeforeValidator(_as_list)]
MessagesTools = Annotated[Many[MessagesTool], Field(max_length=MAX_TOOLS), BeforeValidator(_as_list)]
Definition.model_rebuild()
