"""The body of `/v1/chat/completions`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.request import Call, LeftOut, Message, Request, Role
from lastword.wire.fates import Fate, fate_of
from lastword.wire.fields import GenerationFields, NumTopLogprobs
from lastword.wire.many import Many
from lastword.wire.parts import MessageReader, Parts, thought_in
from lastword.wire.thinking import ThinkingFields
from lastword.wire.tool_definitions import ChatTools
from lastword.wire.tools import INPUT, AnyToolChoice, ToolChoice, offers, past_call, with_tools


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class CustomCall(BaseModel):
    name: str
    input: str = ""


class ToolCall(BaseModel):
    id: str | None = None
    type: str | None = None
    function: Function | None = None
    custom: CustomCall | None = None

    @property
    def is_usable(self) -> bool:
        return bool(self.function or self.custom) or fate_of(self.type or "function") is Fate.CALL

    def call(self, field: str) -> Call:
        if self.custom:
            return past_call(self.id, self.custom.name, {INPUT: self.custom.input})
        if not self.function:
            raise RequestError(f"{field}.function: a call needs this, or custom")
        return past_call(self.id, self.function.name, self.function.arguments)


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Parts = []
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    thinking: Any = None
    thinking_blocks: Any = None
    audio: Any = None
    tool_calls: Many[ToolCall] | None = None
    function_call: Function | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def message(self, number: int) -> Message:
        give_way()
        field = f"messages[{number}]"
        role: Role = "system" if self.role == "developer" else "tool" if self.role == "function" else self.role
        read = MessageReader(number).read(role, self.content, f"{field}.content")
        given = [*(self.tool_calls or ()), *([ToolCall(function=self.function_call)] if self.function_call else ())]
        calls = {f"{field}.tool_calls[{index}]": call for index, call in enumerate(given)}
        left_out = [LeftOut(place, str(call.type)) for place, call in calls.items() if not call.is_usable]
        left_out += [LeftOut(f"{field}.audio", "audio")] if self.audio else []
        return replace(
            read,
            content="\n".join(filter(None, [read.content, self.refusal])),
            reasoning=thought_in({name: getattr(self, name) for name in self.model_fields_set - {"content"}})
            or read.reasoning,
            calls=tuple(call.call(place) for place, call in calls.items() if call.is_usable) or read.calls,
            call_id=self.tool_call_id or "",
            name=self.name or "",
            left_out=(*read.left_out, *left_out),
        )


class ChatBody(GenerationFields, ThinkingFields):
    messages: Many[ChatMessage] = Field(min_length=1)
    tools: ChatTools = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    functions: list[Any] = []
    logprobs: bool = False
    top_logprobs: NumTopLogprobs = Field(default=0, validation_alias=AliasChoices("top_logprobs", "n_probs"))
    trace: bool = False

    def request(self) -> Request:
        if self.functions:
            raise RequestError("functions: this field is obsolete; send tools")
        request = Request(
            messages=tuple(each.message(index) for index, each in enumerate(self.messages)),
            constraint=self.constraint(),
            parallel_calls=self.parallel_tool_calls,
            stop=tuple(self.stop),
            logit_bias=self.biases(),
            choices=self.n,
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            odds_after_sampling=self.post_sampling_probs,
            trace=self.trace,
            stream=self.stream,
            options=self.options(),
        )
        return self.tool_choice.applied_to(with_tools(self.with_model(request), offers(self.tools, "tools")))
