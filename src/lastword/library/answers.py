"""What the Python API and `lastword run --jsonl` make of a reply."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from pydantic import ValidationError
from pydantic_core import to_json
from typing_extensions import TypeVar

from lastword.core.errors import ConstraintError, LastwordError
from lastword.core.events import Field, Reply

T = TypeVar("T", default=Any)


@dataclass(frozen=True)
class Call:
    """The model's call of a tool."""

    name: str
    arguments: dict[str, Any]
    """For a function, in the types that it declares."""
    id: str = field(default="", compare=False)
    fields: Mapping[str, Field] = field(default_factory=dict, repr=False)
    _text: str = field(default="{}", repr=False, compare=False)

    def reply(self, result: object) -> dict[str, Any]:
        """The message that gives the model this result. What is not a string is sent as JSON."""
        content = result if isinstance(result, str) else to_json(result, fallback=str).decode()
        return {"role": "tool", "tool_call_id": self.id, "name": self.name, "content": content}


@dataclass(frozen=True)
class Answer(Generic[T]):
    """The outcome of one prompt. It has a `value`, `calls` or an `error`."""

    text: str = ""
    reasoning: str = ""
    shortened: bool = False
    """The token limit was reached. There is still a valid value under `on_length="close"`."""
    notes: tuple[str, ...] = ()
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: LastwordError | None = None
    _value: T | None = field(default=None, repr=False)
    calls: tuple[Call, ...] = ()
    fields: Mapping[str, Field] = field(default_factory=dict, repr=False, hash=False)
    """By JSON pointer: the quotes and the values that were respelled or overruled, or with `confidence` all."""
    reasoning_settled: bool = False
    """The reasoning was closed because the answer had settled."""

    @property
    def message(self) -> dict[str, Any]:
        """This turn, to add to a conversation."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call._text}}
            for call in self.calls
        ]
        extras = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {name: part for name, part in extras.items() if part}

    @property
    def value(self) -> T:
        """An instance of the class, the parsed JSON under a schema, or else the text. Raises `error` if it is set."""
        if self.error:
            raise self.error
        if self.calls and self._value is None:
            raise LastwordError("the model has called tools, and not answered yet; see `calls`")
        return cast("T", self._value)


def answer_of(
    reply: Reply | LastwordError, parse: Callable[[str], T], readers: Mapping[str, Callable[[str], Any]] | None = None
) -> Answer[T]:
    """`readers` parse a function's arguments into its declared types. Other tools' arguments are plain JSON."""
    if isinstance(reply, LastwordError):
        return Answer(error=reply)
    end, value, error = reply.finished, None, None
    calls: list[Call] = []

    def fields_of(call: int | None) -> dict[str, Field]:
        return {each.pointer: each for each in end.fields or () if each.call == call}

    if end.reason == "length" and not end.answer_closed:
        error = ConstraintError(f"the token limit cut the answer after {end.completion_tokens} tokens")
    else:
        try:
            for index, call in enumerate(reply.calls):
                arguments = (readers or {}).get(call.name, json.loads)(call.arguments)
                calls.append(Call(call.name, arguments, call.id, fields_of(index), call.arguments))
            value = None if calls and parse is not str else parse(reply.content)
        except ValidationError as refusal:  # A class can check more than its schema says.
            problem = refusal.errors()[0]
            where = ".".join(map(str, (refusal.title, *problem["loc"])))
            error = ConstraintError(f"the answer fits the schema, but {where} refuses it: {problem['msg']}")
            error.__cause__ = refusal
    return Answer(
        text=reply.content,
        reasoning=reply.reasoning,
        shortened=end.reason == "length",
        notes=end.notes,
        prompt_tokens=end.prompt_tokens,
        completion_tokens=end.completion_tokens,
        error=error,
        _value=value,
        calls=() if error else tuple(calls),
        fields=fields_of(None),
        reasoning_settled=end.reasoning_settled,
    )
