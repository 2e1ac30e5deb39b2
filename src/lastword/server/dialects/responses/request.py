"""The body of OpenAI's `/v1/responses`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field, field_validator

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.images import Image, joined
from lastword.core.request import JsonSchema, Message, Request
from lastword.server.dialects.blocks import BlocksBody
from lastword.server.dialects.responses.recent_items import RecentItems
from lastword.wire.fields import (
    MAX_TOOLS,
    TEXT_AS_PART,
    Effort,
    NumTopLogprobs,
    SchemaValue,
    left_out,
    unsupported,
)
from lastword.wire.many import FAIL_FAST, Many
from lastword.wire.tool_definitions import ResponsesTools, function_name
from lastword.wire.tools import INPUT, AnyToolChoice, Offer, ToolChoice, offers, past_call, with_tools

_TEXTS = ("text", "input_text", "output_text", "refusal", "reasoning_text", "summary_text")
_NOTHING_STORED = "this server stores no responses; send the whole conversation in input"


class Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    file_id: str | None = None

    def content(self, field: str, role: str) -> str | Image:
        give_way()
        if self.type in _TEXTS:
            return self.text or self.refusal
        if self.type == "input_image" and role != "assistant":
            if self.file_id and not self.image_url:
                raise RequestError(f"{field}.file_id: this server stores no files; send the image in image_url")
            return Image(self.image_url or "", field, left_out(self.type) if role == "tool" else None)
        if role == "tool":
            return left_out(self.type)
        raise unsupported(field, self.type, role)


Parts = Annotated[Many[Part], TEXT_AS_PART]


def _message(role: Any, parts: list[Part], field: str) -> Message:
    content, images = joined(part.content(f"{field}[{index}]", role) for index, part in enumerate(parts))
    return Message(role, content, images=images)


class Item(BaseModel):
    id: str | None = None
    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Parts = []
    summary: Parts = []
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | dict[str, Any] | None = None
    input: str = ""
    output: Parts = []
    tools: ResponsesTools = []

    @property
    def is_reference(self) -> bool:
        """A reference may leave out its type."""
        return self.type == "item_reference" or (self.type is None and self.model_fields_set - {"type"} == {"id"})

    def message(self, field: str) -> Message | None:
        call_id = self.call_id or ""
        match self.type:
            case None | "message" if self.role:
                role = "system" if self.role == "developer" else self.role
                return _message(role, self.content, f"{field}.content")
            case None | "message":
                raise RequestError(f"{field}.role: a message needs one")
            case "reasoning":
                thought = _message("assistant", self.content, f"{field}.content").content
                thought = thought or _message("assistant", self.summary, f"{field}.summary").content
                return Message("assistant", reasoning=thought) if thought else None
            case "function_call" | "custom_tool_call" | "tool_search_call":
                name = "tool_search" if self.type == "tool_search_call" else self.name or ""
                given = {INPUT: self.input} if self.type == "custom_tool_call" else self.arguments or {}
                return Message("assistant", calls=(past_call(call_id, function_name(name, self.namespace), given),))
            case "function_call_output" | "custom_tool_call_output":
                return replace(_message("tool", self.output, f"{field}.output"), call_id=call_id)
            case "tool_search_output":
                names = ", ".join(offer.definition.function for offer in offers(self.tools, field))
                return Message("tool", f"Tools found: {names or 'none'}", call_id=call_id)
            case "additional_tools":
                return None
        raise RequestError(f"{field}: items of type {str(self.type)[:40]!r} are not supported")


def _as_one(turn: list[Message]) -> Message:
    give_way()
    return replace(
        turn[0],
        content="\n\n".join(part.content for part in turn if part.content),
        reasoning="\n\n".join(part.reasoning for part in turn if part.reasoning),
        calls=tuple(call for part in turn for call in part.calls),
    )


class TextFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: SchemaValue | None = Field(default=None, alias="schema")
    description: str | None = None

    def constraint(self) -> JsonSchema | None:
        if self.json_schema is not None:
            return JsonSchema(self.json_schema, "text.format.schema", self.description or "")
        if self.type == "json_schema":
            raise RequestError("text.format: the type is json_schema, but schema is missing")
        return JsonSchema({"type": "object"}, "text.format") if self.type == "json_object" else None


class Text(BaseModel):
    format: TextFormat | None = None
    verbosity: str | None = None


class ReasoningSettings(BaseModel):
    effort: Effort | None = None
    summary: str | None = None


class ResponsesBody(BlocksBody):
    input: Many[Item] = []
    instructions: str = ""
    max_tokens: int = Field(default=-1, ge=-1, validation_alias=AliasChoices("max_output_tokens", "max_tokens"))
    text: Text = Text()
    reasoning: ReasoningSettings = ReasoningSettings()
    tools: ResponsesTools = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    include: Many[str] = []
    top_logprobs: NumTopLogprobs = 0
    metadata: Annotated[dict[str, str], FAIL_FAST] = {}
    store: bool | None = None
    background: bool = False
    previous_response_id: str = ""
    conversation: Any = None
    prompt: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _text_as_message(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @cached_property
    def offered(self) -> list[Offer]:
        """An item of the input may bring more tools, and may bring the same ones again."""
        listed = list(offers(self.tools, "tools"))
        bringing = [(at, item) for at, item in enumerate(self.input) if item.tools]
        later = (offer for at, item in bringing for offer in offers(item.tools, f"input[{at}].tools"))
        added = {offer.definition.function or offer.definition.type: offer for offer in later}
        found = [*(offer for offer in listed if offer.definition.function not in added), *added.values()]
        if len(found) > MAX_TOOLS:
            raise RequestError(f"tools: there are more than {MAX_TOOLS}")
        return found

    def request(self, recent: RecentItems) -> Request:
        for field in ("previous_response_id", "conversation", "prompt", "background"):
            if getattr(self, field):
                raise RequestError(f"{field}: {_NOTHING_STORED}")
        logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        messages, notes = self._recalled(recent)
        request = Request(
            messages=self._turns(messages),
            constraint=self.text.format.constraint() if self.text.format else None,
            parallel_calls=self.parallel_tool_calls,
            logprobs=self.top_logprobs if logprobs else None,
            stream=self.stream,
            options=self.options(reasoning_effort=self.reasoning.effort),
            notes=notes,
        )
        return self.tool_choice.applied_to(with_tools(self.with_model(request), self.offered))

    def _recalled(self, recent: RecentItems) -> tuple[list[Message], tuple[str, ...]]:
        """The input with each reference replaced by its item, and a note if any of those is gone."""
        messages: list[Message | None] = []
        seen: set[str | None] = set()
        lost: list[str] = []
        for at, item in enumerate(self.input):
            give_way()
            if not item.is_reference:
                message = item.message(f"input[{at}]")
                messages.append(message and replace(message, number=at))
            elif item.id not in seen:  # Or a small body could stand for any amount of text.
                seen.add(item.id)
                messages.append(recent.get(item.id or ""))
                if messages[-1] is None:
                    lost.append(f"input[{at}]")
        found = [message for message in messages if message]
        if not lost:
            return found, ()
        more = f"; likewise {len(lost) - 1} more" if len(lost) > 1 else ""
        note = f"{lost[0]}: the item that it refers to is not in memory (with store: false, clients send it whole)"
        if not found:
            raise RequestError(note)
        return found, (f"{note}, and was left out{more}",)

    def _turns(self, messages: list[Message]) -> tuple[Message, ...]:
        """One turn of the model's comes as several items: its reasoning, its text, and each call."""
        turns: list[list[Message]] = [[Message("system", self.instructions)]] if self.instructions else []
        for message in messages:
            give_way()
            if turns and turns[-1][0].role == message.role == "assistant":
                turns[-1].append(message)
            else:
                turns.append([message])
        if not turns:
            raise RequestError("input: there is no message to answer")
        return tuple(map(_as_one, turns))

    def notes(self) -> list[str]:
        return [*super().notes(), *self._passed_over()]

    def _passed_over(self) -> Iterator[str]:
        for index, item in enumerate(self.input):
            give_way()
            if any(part.type not in (*_TEXTS, "input_image") for part in item.output):
                yield f"input[{index}]: what is not text was left out of a tool's result"
        if self.store:
            yield "store: the response is not stored; its items stay in memory for a while, for item_reference"
        if self.reasoning.summary:
            yield "reasoning.summary: there is no summary; a reasoning item holds the whole text"
        if self.text.verbosity:
            yield "text.verbosity: it has no effect here"
