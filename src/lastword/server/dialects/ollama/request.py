"""The bodies of `/api/chat` and `/api/generate`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from lastword.core.errors import RequestError
from lastword.core.images import Image
from lastword.core.request import Constraint, JsonSchema, LeftOut, Message, Request, Tool, without_nulls
from lastword.schema.outline import TYPE_NAMES
from lastword.schema.wrappers import open_wrapper
from lastword.server.dialects.ollama import context
from lastword.server.dialects.ollama.options import HONOURED, Given, KeepAlive
from lastword.service import Service
from lastword.wire.chat import ChatMessage
from lastword.wire.fields import GenerationFields, NumTopLogprobs
from lastword.wire.many import Many
from lastword.wire.thinking import ThinkingFields
from lastword.wire.tool_definitions import ChatTools
from lastword.wire.tools import AnyToolChoice, ToolChoice, offers, with_tools

_ONLY_THE_PROMPT = re.compile(r"\{\{-?\s*\.Prompt\s*-?\}\}")


def _checked_format(given: Any) -> Any:
    if not isinstance(given, dict) and given not in ("", "json"):
        raise ValueError('it must be "json", or a JSON Schema as an object')
    return given


def _images(sources: list[str], field: str) -> list[Image]:
    return [Image(source, f"{field}[{index}]") for index, source in enumerate(sources)]


class OllamaBody(GenerationFields, ThinkingFields):
    honoured: ClassVar[set[str]] = HONOURED

    stream: bool = True
    format: Annotated[Literal["", "json"] | dict[str, Any], BeforeValidator(_checked_format)] = ""
    other_options: Given = Field(default={}, alias="options")
    num_predict: int | None = None
    keep_alive: KeepAlive = None
    logprobs: bool = False
    top_logprobs: NumTopLogprobs = 0
    truncate: bool = False
    shift: bool = False
    n: int = Field(default=1, ge=1, le=1)

    @model_validator(mode="before")
    @classmethod
    def _options_as_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("options"), dict):
            return given
        others = without_nulls(given["options"])
        taken = {name: others.pop(name) for name in cls.honoured & others.keys()}
        return given | taken | {"options": others}

    def constraint(self) -> Constraint | None:
        other = super().constraint()
        if self.format == "":
            return other
        if other:
            raise RequestError(f"{other.field}: it cannot be combined with format")
        is_any_object = self.format == "json" or open_wrapper(self.format).schema == {}
        return JsonSchema({"type": "object"} if is_any_object else self.format, "format")

    def request(self, service: Service) -> Request:
        raise NotImplementedError

    def context_after(self, answer: str, service: Service) -> list[int] | None:
        return None

    def _shared(self, service: Service, can_think: bool) -> Request:
        options, notes = self.options(), []
        if self.num_predict is not None:  # To Ollama, -1, -2 and 0 all set no limit.
            options = options.model_copy(update={"max_tokens": self.num_predict if self.num_predict > 0 else -1})
        if options.thinks and not can_think:
            notes.append("think: it has no effect, since the model does not think or the prompt is raw")
        elif can_think and options.thinks is None and service.defaults.thinks is None:  # Ollama's default is on.
            variables = options.chat_template_kwargs | {"enable_thinking": True}
            options = options.model_copy(update={"chat_template_kwargs": variables})
        if self.truncate or self.shift:
            notes.append("truncate, shift: they have no effect, since nothing is ever dropped from the context")
        request = Request(
            constraint=self.constraint(),
            stop=tuple(self.stop),
            logit_bias=self.biases(),
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else None,
            odds_after_sampling=self.post_sampling_probs,
            stream=self.stream,
            options=options,
            notes=tuple(notes),
        )
        return replace(self.with_model(request), model="")  # The route notes a wrong name, in Ollama's spellings.


class OllamaMessage(ChatMessage):
    images: Many[str] | None = None
    tool_name: str | None = None

    @field_validator("role", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given

    def message(self, number: int) -> Message:
        read, images = super().message(number), _images(self.images or [], f"messages[{number}].images")
        if read.role == "assistant":
            return replace(read, left_out=(*read.left_out, *(LeftOut(image.field, "image") for image in images)))
        return replace(read.showing(images), name=self.tool_name or read.name)


class OllamaChatBody(OllamaBody):
    honoured: ClassVar[set[str]] = HONOURED | {"tool_choice", "parallel_tool_calls"}

    messages: Many[OllamaMessage] = []
    tools: ChatTools = []
    tool_choice: AnyToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True

    def request(self, service: Service) -> Request:
        request = replace(
            self._shared(service, service.prompter.format.reasoning is not None),
            messages=tuple(each.message(index) for index, each in enumerate(self.messages)),
            parallel_calls=self.parallel_tool_calls,
        )
        request = with_tools(request, offers(self.tools, "tools"))
        return self.tool_choice.applied_to(replace(request, tools=tuple(map(_with_listed_types, request.tools))))


def _with_listed_types(tool: Tool) -> Tool:
    """Ollama's Python client writes the type of a function's `int | str` parameter as "integer, string"."""
    if not isinstance(tool.parameters, dict) or not isinstance(given := tool.parameters.get("properties"), dict):
        return tool
    properties = dict(given)
    for name, schema in given.items():
        kinds = str(schema.get("type")).split(", ") if isinstance(schema, dict) else []
        if len(kinds) > 1 and all(kind in TYPE_NAMES for kind in kinds):
            properties[name] = schema | {"type": sorted(kinds)}  # The client's order changes from run to run.
    return replace(tool, parameters=tool.parameters | {"properties": properties})


class OllamaGenerateBody(OllamaBody):
    prompt: str = ""
    system: str = ""
    images: Many[str] = []
    context: Many[StrictInt] = []
    raw: bool = False
    template: str = ""
    suffix: str = ""

    @property
    def _is_raw(self) -> bool:
        return self.raw or bool(self.template)

    def request(self, service: Service) -> Request:
        if self.suffix:
            raise RequestError("suffix: it is not supported; write the model's fill-in markers into a raw prompt")
        if self.template and not _ONLY_THE_PROMPT.fullmatch(self.template):
            raise RequestError("template: Go templates are not read; send the finished prompt with raw")
        if self._is_raw and (self.system or self.context):
            raise RequestError(f"{'system' if self.system else 'context'}: a raw prompt has no place for it")
        request = self._shared(service, service.prompter.format.reasoning is not None and not self._is_raw)
        images = _images(self.images, "images")
        if self._is_raw:
            return replace(request, prompt=_with_marks(self.prompt, images), prompt_images=tuple(images))
        system, *turns = self._history(service)
        messages = [Message("system", system)] if system else []
        messages += [Message("assistant" if at % 2 else "user", text, number=-1) for at, text in enumerate(turns)]
        return replace(request, messages=(*messages, Message("user", self.prompt, number=0).showing(images)))

    def _history(self, service: Service) -> list[str]:
        system, *turns = context.read(self.context, service)
        return [self.system or system, *turns]

    def context_after(self, answer: str, service: Service) -> list[int] | None:
        return None if self._is_raw else context.written([*self._history(service), self.prompt, answer], service)


def _with_marks(prompt: str, images: list[Image]) -> str:
    """An image stands where the prompt has `[img-N]`, or else before the text."""
    unplaced = {f"[img-{index}]": image.mark for index, image in enumerate(images)}
    prompt = re.sub(r"\[img-\d+\]", lambda found: unplaced.pop(found[0], found[0]), prompt)
    return "".join(unplaced.values()) + prompt
