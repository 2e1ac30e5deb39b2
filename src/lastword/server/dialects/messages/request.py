"""The body of Anthropic's `/v1/messages`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.request import Effort, JsonSchema, Message, Request
from lastword.server.dialects.blocks import BlocksBody
from lastword.wire.fields import MAX_TOOLS, SchemaValue, Stops
from lastword.wire.many import Many
from lastword.wire.parts import AS_LIST, MessageReader, Part, Parts
from lastword.wire.tool_definitions import Definition, MessagesTool, MessagesTools
from lastword.wire.tools import Offer, with_tools

_BILLING_HEADER = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)
"""Claude Code starts its system prompt with this line. The line varies, which would defeat the prompt cache."""


class ToolChange(BaseModel):
    model_config = ConfigDict(frozen=True)  # Or the default would be copied for every block.

    name: str = ""
    definition: MessagesTool | None = None


class ContentBlock(Part):
    tool: ToolChange = ToolChange()


class Turn(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: Annotated[Many[ContentBlock], AS_LIST] = []

    def messages(self, number: int) -> Iterator[Message]:
        give_way()
        reader = MessageReader(number, splits_results=True)
        message = reader.read(self.role, self.content, f"messages[{number}].content")
        yield from reader.results
        if message.content or not (reader.results or self.role == "system"):
            yield message


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class OutputFormat(BaseModel):
    type: Literal["json_schema"] = "json_schema"
    json_schema: SchemaValue = Field(alias="schema")


class OutputConfig(BaseModel):
    effort: Effort = None
    format: OutputFormat | None = None


class MessagesBody(BlocksBody):
    messages: Many[Turn] = Field(min_length=1)
    system: Parts = []
    tools: MessagesTools = []
    tool_choice: ToolChoice = ToolChoice()
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    stop_sequences: Stops = []

    def request(self) -> Request:
        choice = self.tool_choice
        messages = (message for index, turn in enumerate(self.messages) for message in turn.messages(index))
        request = Request(
            messages=(*self._system(), *messages),
            constraint=self._constraint(),
            tool_choice="required" if choice.type == "any" or choice.type == "tool" else choice.type,
            only_tool=choice.name if choice.type == "tool" else None,
            parallel_calls=not choice.disable_parallel_tool_use,
            stop=tuple(self.stop_sequences),
            stream=self.stream,
            options=self.options(self.output_config.effort),
        )
        return with_tools(self.with_model(request), (Offer(tool, field) for field, tool in self._definitions().items()))

    def _system(self) -> list[Message]:
        parts = [MessageReader(0).read("system", [part], "system", index) for index, part in enumerate(self.system)]
        text = "\n\n".join(filter(None, (_BILLING_HEADER.sub("", part.content) for part in parts)))
        images = tuple(image for part in parts for image in part.images)
        left_out = tuple(each for part in parts for each in part.left_out)
        return [Message("system", text, images=images, left_out=left_out)] if text else []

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
