"""The body of Anthropic's `/v1/messages`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.images import Image, joined
from lastword.core.request import Call, JsonSchema, Message, Request
from lastword.server.dialects.blocks import BlocksBody
from lastword.wire.fields import MAX_TOOLS, TEXT_AS_PART, Effort, SchemaValue, Stops, left_out, unsupported
from lastword.wire.many import Many
from lastword.wire.tool_definitions import Definition, MessagesTool, MessagesTools
from lastword.wire.tools import Offer, with_tools

SIGNATURE = "lastword:"
"""The prefix of each signature. Hidden reasoning is stored after it, so that the client sends the reasoning back."""
_BILLING_HEADER = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)
"""Claude Code starts its system prompt with this line. The line varies, which would defeat the prompt cache."""
_IN_ROLE = {
    "system": ("text", "tool_addition", "tool_removal"),
    "user": ("text", "image", "document", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
}


class ToolChange(BaseModel):
    model_config = ConfigDict(frozen=True)  # Or the default would be copied for every block.

    name: str = ""
    definition: MessagesTool | None = None


class Source(BaseModel):
    type: str = ""
    data: str = ""
    url: str = ""


class Part(BaseModel):
    type: str = "text"
    text: str = ""
    source: Source | str | None = None
    tool_name: str = ""

    def as_text(self) -> str | None:
        give_way()
        match self:
            case Part(type="text"):
                return self.text
            case Part(type="document", source=Source(type="text", data=data)):
                return data
            case Part(type="tool_reference"):
                return f"The tool {self.tool_name} can now be called."
        return None

    def as_image(self, field: str, stand_in: str | None = None) -> Image | None:
        if self.type != "image":
            return None
        source = self.source if isinstance(self.source, Source) else Source()
        if source.type == "file":
            raise RequestError(f"{field}.source: this server stores no files; send the image as base64")
        return Image(source.data or source.url, field, stand_in)

    def in_a_result(self, field: str) -> str | Image:
        text = self.as_text()
        return self.as_image(field, left_out(self.type)) or (left_out(self.type) if text is None else text)


class ContentBlock(Part):
    thinking: str = ""
    signature: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Annotated[Many[Part], TEXT_AS_PART] = []
    is_error: bool | None = None
    tool: ToolChange = ToolChange()

    def thought(self) -> str:
        signature = self.signature or ""
        return self.thinking or (signature.removeprefix(SIGNATURE) if signature.startswith(SIGNATURE) else "")

    def result(self, field: str) -> Message:
        text, images = joined(part.in_a_result(f"{field}.content[{index}]") for index, part in enumerate(self.content))
        lead = "Error: " * bool(self.is_error)
        return Message("tool", lead + text, call_id=self.tool_use_id, images=images, own_text=len(lead))


class Turn(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: Annotated[Many[ContentBlock], TEXT_AS_PART] = []

    def blocks(self, kind: str) -> list[ContentBlock]:
        return [block for block in self.content if block.type == kind]

    def messages(self, field: str) -> Iterator[Message]:
        give_way()
        placed = [(f"{field}.content[{index}]", block) for index, block in enumerate(self.content)]
        for place, block in placed:
            if block.type not in _IN_ROLE[self.role] or (block.type == "document" and block.as_text() is None):
                raise unsupported(place, block.type, self.role)
        results = [block.result(place) for place, block in placed if block.type == "tool_result"]
        text, images = joined(block.as_image(place) or block.as_text() or "" for place, block in placed)
        reasoning = "\n\n".join(block.thought() for block in self.blocks("thinking"))
        calls = (Call(use.id, use.name, json.dumps(use.input or {})) for use in self.blocks("tool_use"))
        yield from results
        if text or not (results or self.role == "system"):
            yield Message(self.role, text, reasoning, tuple(calls), images=images)


class Thinking(BaseModel):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"] = "adaptive"
    budget_tokens: int | None = Field(default=None, ge=0)
    display: str | None = None


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class OutputFormat(BaseModel):
    type: Literal["json_schema"] = "json_schema"
    json_schema: SchemaValue = Field(alias="schema")


class OutputConfig(BaseModel):
    effort: Effort | None = None
    format: OutputFormat | None = None


class MessagesBody(BlocksBody):
    messages: Many[Turn] = Field(min_length=1)
    system: Annotated[Many[Part], TEXT_AS_PART] = []
    tools: MessagesTools = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    stop_sequences: Stops = []

    def request(self) -> Request:
        choice, thinking = self.tool_choice, self.thinking
        switch = {"enabled": {"enable_thinking": True}, "disabled": {"enable_thinking": False}}.get(thinking.type, {})
        turns = enumerate(turn.messages(f"messages[{index}]") for index, turn in enumerate(self.messages))
        request = Request(
            messages=(*self._system(), *(replace(each, number=index) for index, turn in turns for each in turn)),
            constraint=self._constraint(),
            tool_choice="required" if choice.type == "any" or choice.type == "tool" else choice.type,
            only_tool=choice.name if choice.type == "tool" else None,
            parallel_calls=not choice.disable_parallel_tool_use,
            stop=tuple(self.stop_sequences),
            stream=self.stream,
            options=self.options(
                chat_template_kwargs=switch | self.chat_template_kwargs,
                reasoning_budget_tokens=thinking.budget_tokens,
                reasoning_effort=self.output_config.effort,
            ),
        )
        return with_tools(self.with_model(request), (Offer(tool, field) for field, tool in self._definitions().items()))

    def notes(self) -> list[str]:
        notes = super().notes()
        for index, turn in enumerate(self.messages):
            give_way()
            parts = (part for result in turn.blocks("tool_result") for part in result.content)
            if any(part.type != "image" and part.as_text() is None for part in parts):
                notes.append(f"messages[{index}]: what is not text was left out of a tool's result")
        return notes

    def _system(self) -> list[Message]:
        if any(part.type != "text" for part in self.system):
            raise RequestError("system: only text is supported")
        text = "\n\n".join(filter(None, (_BILLING_HEADER.sub("", part.text) for part in self.system)))
        return [Message("system", text)] if text else []

    def _constraint(self) -> JsonSchema | None:
        formats = {"output_config.format": self.output_config.format, "output_format": self.output_format}
        found = [JsonSchema(format.json_schema, f"{field}.schema") for field, format in formats.items() if format]
        if len(found) > 1:
            raise RequestError("output_format: it cannot be combined with output_config.format")
        return next(iter(found), None)

    def _definitions(self) -> dict[str, Definition]:
        """Each tool by its place in the body, after the changes that system messages make."""
        found = {f"tools[{index}]": tool for index, tool in enumerate(self.tools)}
        latest: dict[str, str] = {}
        removed: set[str] = set()
        for index, turn in enumerate(self.messages):
            give_way()
            for at, block in enumerate(turn.content):
                name = block.tool.definition.name if block.tool.definition else block.tool.name
                if block.type == "tool_removal":
                    removed.add(name)
                elif block.type == "tool_addition":
                    removed.discard(name)
                    if block.tool.definition:
                        latest[name] = f"messages[{index}].content[{at}].tool.definition"
                        found[latest[name]] = block.tool.definition
        kept = {at: tool for at, tool in found.items() if tool.name not in removed and latest.get(tool.name, at) == at}
        if len(kept) > MAX_TOOLS:
            raise RequestError(f"tools: there are more than {MAX_TOOLS}")
        return kept
