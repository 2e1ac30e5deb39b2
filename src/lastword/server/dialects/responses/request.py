"""The body of OpenAI's `/v1/responses`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.request import JsonSchema, LeftOut, Message, Request, Role, without_nulls
from lastword.server.dialects.blocks import BlocksBody
from lastword.server.dialects.responses.memory import Memory, Step
from lastword.server.http.errors import LostResponseError
from lastword.turn.prompt.losses import notes_on_unusable
from lastword.wire.fates import Fate, fate_of
from lastword.wire.fields import MAX_TOOLS, NumTopLogprobs, SchemaValue
from lastword.wire.many import FAIL_FAST, Many
from lastword.wire.parts import MessageReader, Parts, thought_in
from lastword.wire.tool_definitions import ResponsesTools, function_name
from lastword.wire.tools import INPUT, AnyToolChoice, Offer, ToolChoice, offers, past_call, with_tools

_WHOLE_ITEMS = (Fate.MESSAGE, Fate.CALL, Fate.RESULT, Fate.TOOLS, Fate.REFERENCE)
_NOT_STORED = "this server has no such store; send the conversation in input, or use previous_response_id"


class Item(BaseModel):
    id: str = ""
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Parts = []
    reasoning: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: Any = ""
    output: Parts = []
    tools: ResponsesTools = []

    @model_validator(mode="before")
    @classmethod
    def _by_its_fate(cls, given: Any) -> Any:
        """The fields of an item that is left out may have any shape, so they are not validated."""
        if not isinstance(given := without_nulls(given), dict):
            return given
        kind = given.get("type") or ("item_reference" if given.keys() == {"id"} else "message")
        if fate_of(kind) is Fate.REASONING:
            thought = thought_in(given)
            is_encrypted = given.get("encrypted_content") and not thought
            return {"type": "encrypted reasoning" if is_encrypted else kind, "reasoning": thought}
        return given | {"type": kind, "reasoning": ""} if fate_of(kind) in _WHOLE_ITEMS else {"type": kind}

    def read(self, number: int) -> Message | LeftOut | None:
        """None if the item has nothing to show."""
        field, reader = f"input[{number}]", MessageReader(number)
        match fate_of(self.type):
            case Fate.MESSAGE:
                if not self.role and self.type == "message":
                    raise RequestError(f"{field}.role: a message needs one")
                role: Role = "system" if self.role == "developer" else self.role or "user"
                return reader.read(role, self.content, f"{field}.content")
            case Fate.REASONING:
                return Message("assistant", reasoning=self.reasoning) if self.reasoning else None
            case Fate.CALL if name := "tool_search" if self.type == "tool_search_call" else self.name:
                given = {INPUT: self.input} if self.type == "custom_tool_call" else self.arguments or self.input or {}
                call = past_call(self.call_id or self.id, function_name(name, self.namespace), given)
                return Message("assistant", calls=(call,))
            case Fate.RESULT if self.type == "tool_search_output":
                names = ", ".join(offer.definition.function for offer in offers(self.tools, field))
                return Message("tool", f"Tools found: {names or 'none'}", call_id=self.call_id, passages=())
            case Fate.RESULT:
                result = reader.read("tool", self.output or self.content, f"{field}.output")
                return replace(result, call_id=self.call_id)
            case Fate.TOOLS if self.type == "additional_tools":
                return None
        return LeftOut(field, self.type)


class Reading(NamedTuple):
    request: Request
    offered: list[Offer]
    step: Step
    """What the input adds to the conversation."""


def _messages_of(steps: list[Step]) -> list[Message]:
    """They come before the input, so their numbers are negative."""
    earlier = [message for step in steps for message in step.messages]
    for at in range(-len(earlier), 0):
        give_way()
        earlier[at] = replace(earlier[at], number=at, left_out=())
    return earlier


def _as_one(turn: list[Message]) -> Message:
    give_way()
    return replace(
        turn[0],
        content="\n\n".join(part.content for part in turn if part.content),
        reasoning="\n\n".join(part.reasoning for part in turn if part.reasoning),
        calls=tuple(call for part in turn for call in part.calls),
        left_out=tuple(each for part in turn for each in part.left_out),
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


class ResponsesBody(BlocksBody):
    input: Many[Item] = []
    instructions: str = ""
    max_tokens: int = Field(default=-1, ge=-1, validation_alias=AliasChoices("max_output_tokens", "max_tokens"))
    text: Text = Text()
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

    def read(self, memory: Memory) -> Reading:
        for field in ("conversation", "prompt", "background"):
            if getattr(self, field):
                raise RequestError(f"{field}: {_NOT_STORED}")
        if (steps := memory.conversation(self.previous_response_id)) is None:
            raise LostResponseError(self.previous_response_id)
        earlier = _messages_of(steps)
        messages, ends_in_message, notes = self._messages(memory)
        if notes and not (earlier or messages):
            raise RequestError(f"{notes[0]}, so there is no message to answer")
        bringing = ((at, item) for at, item in enumerate(self.input) if item.tools)
        brought = tuple(offer for at, item in bringing for offer in offers(item.tools, f"input[{at}].tools"))
        offered = self._offered([*(offer for step in steps for offer in step.offers), *brought])
        logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        request = Request(
            messages=tuple(self._turns([*earlier, *messages])),
            constraint=self.text.format.constraint() if self.text.format else None,
            parallel_calls=self.parallel_tool_calls,
            logprobs=self.top_logprobs if logprobs else None,
            stream=self.stream,
            continues=ends_in_message,
            options=self.options(),
            notes=notes,
        )
        request = self.tool_choice.applied_to(with_tools(self.with_model(request), offered))
        return Reading(request, offered, Step(self.previous_response_id, tuple(messages), brought))

    def _offered(self, brought: list[Offer]) -> list[Offer]:
        """Items may bring more tools, and may bring the same ones again."""
        added = {offer.definition.function or offer.definition.type: offer for offer in brought}
        listed = (offer for offer in offers(self.tools, "tools") if offer.definition.function not in added)
        found = [*listed, *added.values()]
        if len(found) > MAX_TOOLS:
            raise RequestError(f"tools: there are more than {MAX_TOOLS}")
        return found

    def _messages(self, memory: Memory) -> tuple[list[Message], bool, tuple[str, ...]]:
        """Those of the input and its references, whether its last item is one of them, and notes on the rest."""
        messages: list[Message] = []
        left_out: list[LeftOut] = []
        seen: set[str] = set()
        lost: list[str] = []
        read = None
        for at, item in enumerate(self.input):
            give_way()
            read = None
            if fate_of(item.type) is not Fate.REFERENCE:
                read = item.read(at)
            elif item.id not in seen:  # Or a small body could stand for any amount of text.
                seen.add(item.id)
                if (read := memory.item(item.id)) is None:
                    lost.append(f"input[{at}]")
            if isinstance(read, Message):
                messages.append(read)
            elif read:
                left_out.append(read)
        notes = notes_on_unusable(left_out)
        if lost:
            more = f"; likewise {len(lost) - 1} more" if len(lost) > 1 else ""
            note = f"{lost[0]}: the item that it refers to is not in memory (with store: false, clients send it whole)"
            notes += (f"{note}, and was left out{more}",)
        return messages, isinstance(read, Message), notes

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
        return super().notes() + ["text.verbosity: it has no effect here"] * bool(self.text.verbosity)
