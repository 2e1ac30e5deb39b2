"""A request's tools, their calls and the choice among them.

The model sees each tool as a function; the client gets its own kind of call back.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator

from lastword.base.priority import give_way
from lastword.core.errors import RequestError, in_tool
from lastword.core.request import Call, Lark, Regex, Request, Tool
from lastword.wire.tool_definitions import Definition, ResponsesTools, function_name
from lastword.wire.whole_text import mended_json

INPUT = "input"
"""The one parameter of a custom tool."""
_BEFORE_INPUT = re.compile(r'[^:]*:\s*"')
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u[dD][89abAB]\w\w\\u\w{4})*+')
_CALLABLE = ("function", "custom", "tool_search")
_MODES: dict[str, Any] = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


class Offer(NamedTuple):
    """One tool, taken out of its namespace, and its place in the body."""

    definition: Definition
    field: str

    def tool(self) -> Tool:
        given = self.definition
        examples = [f"Example input: {json.dumps(each, ensure_ascii=False)}" for each in given.input_examples]
        description = "\n".join(filter(None, [given.description, *examples]))
        if given.type != "custom":
            return Tool(
                given.function, description, given.parameters, ".".join([self.field, *given.as_sent.schema_path])
            )
        field = ".".join([self.field, *given.as_sent.holder])
        grammar, about = None, "The tool's whole input, as plain text."
        if given.format and given.format.type == "grammar":
            kind, words = (Lark, "Lark grammar") if given.format.syntax == "lark" else (Regex, "regular expression")
            place = "format.grammar" if given.format.is_nested else "format"
            grammar = kind(given.format.definition, f"{field}.{place}.definition")
            about += f" It must match this {words}:\n{given.format.definition}"
        parameters = {
            "type": "object",
            "properties": {INPUT: {"type": "string", "description": about}},
            "required": [INPUT],
            "additionalProperties": False,
        }
        return Tool(given.function, description, parameters, field, grammar)


def offers(definitions: Iterable[Definition], field: str) -> Iterator[Offer]:
    for index, given in enumerate(definitions):
        give_way()
        if given.type != "namespace":
            yield Offer(given, f"{field}[{index}]")
            continue
        for at, inner in enumerate(given.tools):
            give_way()
            # Templates have no place for a namespace, so its first tool describes it.
            description = "\n\n".join(filter(None, [None if at else given.description, inner.description]))
            named = inner.model_copy(update={"namespace": given.name, "description": description})
            yield Offer(named, f"{field}[{index}].tools[{at}]")


def with_tools(request: Request, offered: Iterable[Offer]) -> Request:
    """The request with each of the client's tools once, and with notes on how they were read."""
    tools: list[Tool] = []
    by_name: dict[str, Tool] = {}
    slips: dict[str, list[Offer]] = {}
    for offer in offered:
        give_way()
        given = offer.definition
        found = list(given.as_sent.slips)
        if not given.is_client_tool:
            found = [
                "null was skipped" if given.type == "null" else f"the built-in tool {given.type[:40]!r} was skipped"
            ]
        elif (tool := offer.tool()).name in by_name and _same_parameters(tool, by_name[tool.name]):
            found = ["it repeats an earlier tool, and was skipped"]
        else:
            by_name[tool.name] = tool
            tools.append(tool)
        for slip in found:
            slips.setdefault(slip, []).append(offer)
    notes = tuple(_note(slip, offered) for slip, offered in slips.items())
    return replace(request, tools=tuple(tools), notes=request.notes + notes)


def _same_parameters(one: Tool, other: Tool) -> bool:
    """A custom tool's grammar stands in the description of its parameter, so it is compared too."""
    return bool((one.parameters or {}) == (other.parameters or {}))


def _note(slip: str, offered: list[Offer]) -> str:
    """A client tends to make the same slip in every tool, so one note covers them all."""
    first = offered[0].definition
    note = f"{offered[0].field}: {in_tool(slip, first.function) if first.is_client_tool else slip}"
    return f"{note}; likewise {len(offered) - 1} more" if len(offered) > 1 else note


def past_call(id: str | None, name: str, arguments: str | dict[str, Any] | None) -> Call:
    """Arguments that come as text are JSON inside JSON, with escapes of their own."""
    give_way()
    text = mended_json(arguments.encode()).decode() if isinstance(arguments, str) else json.dumps(arguments or {})
    return Call(id or "", name, text)


class ToolChoice(BaseModel):
    """One tool, or with the type `allowed_tools` a list of them, in the shape of either of OpenAI's dialects."""

    type: str = "function"
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: ResponsesTools = []

    def applied_to(self, request: Request) -> Request:
        if self.type in _MODES:
            return replace(request, tool_choice=_MODES[self.type])
        if self.type == "allowed_tools":
            allowed = {tool.function for tool in self.tools if tool.type in _CALLABLE}
            # A search that the provider would run is offered, but is not among the request's tools.
            if unknown := allowed - {"tool_search", *(tool.name for tool in request.tools)}:
                raise RequestError(f"tool_choice: no tool is named {min(unknown)[:80]!r}")
            return replace(request, tool_choice=self.mode, tools=tuple(t for t in request.tools if t.name in allowed))
        if self.type not in (*_CALLABLE, "tool"):
            raise RequestError(f"tool_choice: the built-in tool {self.type[:40]!r} cannot be called here")
        name = function_name(self.type if self.type == "tool_search" else self.name, self.namespace)
        return replace(request, tool_choice="required", only_tool=name)


def _flat_choice(given: Any) -> Any:
    if isinstance(given, str):
        if given not in _MODES:
            raise ValueError("it must be auto, none, required or an object that names tools")
        return {"type": given}
    for holder in ("function", "custom", "allowed_tools"):
        if isinstance(given, dict) and isinstance(given.get(holder), dict):
            return given | given[holder] | {"type": holder}
    return given


AnyToolChoice = Annotated[
    ToolChoice, BeforeValidator(_flat_choice, json_schema_input_type=Literal["auto", "none", "required"] | ToolChoice)
]


class InputReader:
    """A custom tool's input, from the JSON of its arguments as that arrives."""

    def __init__(self) -> None:
        self._pending = ""
        self._inside = False

    def feed(self, more: str) -> str:
        self._pending += more
        if not self._inside and (opening := _BEFORE_INPUT.match(self._pending)):
            self._inside, self._pending = True, self._pending[opening.end() :]
        if not self._inside or not (whole := _WHOLE_CHARACTERS.match(self._pending)):
            return ""
        self._pending = self._pending[whole.end() :]
        text: str = json.loads(f'"{whole[0]}"')
        return text
