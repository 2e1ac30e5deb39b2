"""The body of `/v1/chat/completions`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.images import Image, joined
from lastword.core.request import Call, Message, Request
from lastword.wire.fields import TEXT_AS_PART, GenerationFields, NumTopLogprobs, unsupported
from lastword.wire.many import Many
from lastword.wire.tool_definitions import ChatTools
from lastword.wire.tools import INPUT, AnyToolChoice, ToolChoice, offers, past_call, with_tools


class ImageUrl(BaseModel):
    url: str = ""


class Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: str = ""
    image_url: ImageUrl | str = ""

    def content(self, field: str, role: str) -> str | Image:
        give_way()
        if self.type in ("image_url", "input_image") and role != "assistant":
            return Image(self.image_url if isinstance(self.image_url, str) else self.image_url.url, field)
        if self.type not in ("text", "input_text", "output_text", "refusal", "thinking"):
            raise unsupported(field, self.type, role)
        return self.text or self.refusal


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class CustomCall(BaseModel):
    name: str
    input: str = ""


class ToolCall(BaseModel):
    id: str | None = None
    function: Function | None = None
    custom: CustomCall | None = None

    def call(self, field: str) -> Call:
        if self.custom:
            return past_call(self.id, self.custom.name, {INPUT: self.custom.input})
        if not self.function:
            raise RequestError(f"{field}.function: a call needs this, or custom")
        return past_call(self.id, self.function.name, self.function.arguments)


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Many[Part], TEXT_AS_PART] = []
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: Many[ToolCall] | None = None
    function_call: Function | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def message(self, number: int) -> Message:
        give_way()
        field = f"messages[{number}]"
        parts = [part.content(f"{field}.content[{index}]", self.role) for index, part in enumerate(self.content)]
        content, images = joined([*parts, self.refusal or ""])
        calls = [*(self.tool_calls or ()), *([ToolCall(function=self.function_call)] if self.function_call else ())]
        return Message(
            role="system" if self.role == "developer" else "tool" if self.role == "function" else self.role,
            content=content,
            reasoning=self.reasoning_content or self.reasoning or "".join([part.thinking for part in self.content]),
            calls=tuple(call.call(f"{field}.tool_calls[{index}]") for index, call in enumerate(calls)),
            call_id=self.tool_call_id or "",
            name=self.name or "",
            images=images,
            number=number,
        )


class ChatBody(GenerationFields):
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
            messages=tuple(message.message(index) for index, message in enumerate(self.messages)),
            constraint=self.constraint(),
            parallel_calls=self.parallel_tool_calls,
            stop=tuple(self.stop),
            logit_bias=self.biases(),
            choices=self.n,
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            odds_after_sampling=self.post_sampling_probs,
            trace=self.trace,
            stream=self.stream,
            options=self,
        )
        return self.tool_choice.applied_to(with_tools(self.with_model(request), offers(self.tools, "tools")))
