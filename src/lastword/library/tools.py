"""Tools from plain functions, or in the form that OpenAI's chat API takes."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from lastword.core.errors import RequestError
from lastword.library.python_types import PythonType

ToolLike = Callable[..., Any] | Mapping[str, Any]
ReadArguments = Callable[[str], dict[str, Any]]


class ParsedTools(NamedTuple):
    definitions: list[Mapping[str, Any]]
    readers: dict[str, ReadArguments]
    """By a function's name: from the JSON of a call to its arguments, in the types that it declares."""


def parse_tools(tools: Sequence[ToolLike]) -> ParsedTools:
    parsed = ParsedTools([], {})
    for index, tool in enumerate(tools):
        if isinstance(tool, Mapping):
            parsed.definitions.append(tool)
            continue
        if not (inspect.isfunction(tool) or inspect.ismethod(tool)):
            raise RequestError(f"tools[{index}]: a tool is a function or a dict, and not {type(tool).__name__}")
        try:
            parameters, parsed.readers[tool.__name__] = _parameters(tool)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise RequestError(
                f"tools[{index}]: the parameters of {tool.__name__} have no JSON Schema: {cause}"
            ) from error
        function = {"name": tool.__name__, "description": inspect.getdoc(tool) or "", "parameters": parameters}
        parsed.definitions.append({"type": "function", "function": function})
    return parsed


def _parameters(function: Callable[..., Any]) -> tuple[Any, ReadArguments]:
    hints = get_type_hints(function, include_extras=True)
    names: dict[str, str] = {}
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{name} cannot be passed by name")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            # A parameter may have a name that Pydantic keeps for itself, such as `json`.
            names[field := f"parameter{len(names)}"] = name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = hints.get(name, Any), Field(default, alias=name)
    kind = PythonType(create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields))
    for schema in (kind.schema, *kind.schema["properties"].values()):
        schema.pop("title", None)  # Titles only repeat the names, and would cost prompt tokens.

    def read(text: str) -> dict[str, Any]:
        given = kind.parse(text)
        return {name: getattr(given, field) for field, name in names.items() if field in given.model_fields_set}

    return json.loads(json.dumps(kind.schema, allow_nan=False)), read
