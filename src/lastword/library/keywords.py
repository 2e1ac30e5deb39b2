"""A request from the arguments of `ask`, `stream` and `batch`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from pydantic import BaseModel, Field

from lastword.core.errors import RequestError
from lastword.core.images import Image
from lastword.core.request import Constraint, Gbnf, Message, Options, Regex, Request
from lastword.library.tools import ToolLike
from lastword.wire.chat import ChatMessage
from lastword.wire.fields import Source, Stops, validated
from lastword.wire.tool_definitions import ChatTools
from lastword.wire.tools import offers, with_tools
from lastword.wire.whole_text import mended

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

Prompt = str | Sequence[Mapping[str, Any]]
"""A user's message, or a conversation in the form that OpenAI's chat API takes."""
ImageSource: TypeAlias = "str | os.PathLike[str] | bytes | Pixels"
Images: TypeAlias = "ImageSource | Sequence[ImageSource]"


class Fields(TypedDict, total=False):
    """The keyword arguments, spelled out for type checkers. A test checks that all but six match `Options`."""

    tools: Sequence[ToolLike]
    tool_choice: str
    parallel_tool_calls: bool
    grammar: str
    regex: str
    stop: str | Sequence[str]
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    repeat_last_n: int
    presence_penalty: float
    frequency_penalty: float
    typical_p: float
    top_n_sigma: float
    min_keep: int
    xtc_probability: float
    xtc_threshold: float
    dynatemp_range: float
    dynatemp_exponent: float
    dry_multiplier: float
    dry_base: float
    dry_allowed_length: int
    dry_penalty_last_n: int
    dry_sequence_breakers: Sequence[str]
    mirostat: int
    mirostat_tau: float
    mirostat_eta: float
    adaptive_target: float
    adaptive_decay: float
    samplers: Sequence[str]
    ignore_eos: bool
    seed: int
    cache_prompt: bool
    json_whitespace: Literal["spaced", "compact", "flexible"]
    on_length: Literal["cut", "close"]
    on_conflict: Literal["error", "nearest"]
    extra_keys: Literal["omit", "allow"]
    schema_in_prompt: bool | Literal["auto"]
    confidence: bool
    reasoning_effort: str
    reasoning_end: Literal["free", "settled"]
    reasoning_budget_tokens: int
    reasoning_budget_message: str
    chat_template_kwargs: dict[str, Any]


class _Keywords(Options):
    grammar: Source | None = None
    regex: Source | None = None
    stop: Stops = []
    tools: ChatTools = []
    tool_choice: str = "auto"
    parallel_tool_calls: bool = True

    def constraint(self) -> Constraint | None:
        if self.grammar is None:
            return None if self.regex is None else Regex(self.regex)
        if not self.grammar.strip():
            raise RequestError("grammar: it is empty")
        if self.regex is not None:
            raise RequestError("regex: it cannot be combined with grammar")
        return Gbnf(self.grammar)


class _Conversation(BaseModel):
    messages: list[ChatMessage] = Field(min_length=1)


def read_fields(fields: Fields) -> Request:
    """All of a request but its messages."""
    given: dict[str, Any] = dict(fields)
    for name in given:
        if name not in Fields.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    keywords = validated(_Keywords, given)
    request = Request(constraint=keywords.constraint(), stop=tuple(keywords.stop), options=keywords)
    request = with_tools(replace(request, parallel_calls=keywords.parallel_tool_calls), offers(keywords.tools, "tools"))
    choice: Any = keywords.tool_choice
    if choice in ("auto", "none", "required"):
        return replace(request, tool_choice=choice)
    return replace(request, tool_choice="required", only_tool=choice)


def read_prompt(prompt: Prompt, images: Images = ()) -> tuple[Message, ...]:
    if isinstance(prompt, str):
        return with_images((Message("user", mended(prompt)),), images)
    prompt = list(prompt) if isinstance(prompt, Iterator) else prompt
    messages = validated(_Conversation, {"messages": prompt}).messages
    own = [given.get("images", ()) if isinstance(given, Mapping) else () for given in prompt]
    read = (
        message.message(index).showing(_read_images(shown, f"messages[{index}].images"))
        for index, (message, shown) in enumerate(zip(messages, own, strict=True))
    )
    return with_images(tuple(read), images)


def with_images(messages: tuple[Message, ...], given: Images, field: str = "images") -> tuple[Message, ...]:
    """Add the images to the user's last message."""
    if not (images := _read_images(given, field)):
        return messages
    last = max((index for index, message in enumerate(messages) if message.role == "user"), default=None)
    if last is None:
        raise RequestError(f"{field}: there is no message of the user's for them")
    return (*messages[:last], messages[last].showing(images), *messages[last + 1 :])


def _read_images(given: Images | None, field: str) -> list[Image]:
    many: Sequence[Any] = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [_read_image(each, f"{field}[{index}]") for index, each in enumerate(many)]


def _read_image(given: Any, field: str) -> Image:
    if isinstance(given, str) and given.lower().startswith(("data:", "http://", "https://")):
        return Image(given, field)
    if isinstance(given, str | os.PathLike):
        return Image(Path(given).expanduser(), field)
    from PIL.Image import Image as Pixels

    if not isinstance(given, bytes | Pixels):
        raise RequestError(f"{field}: an image is a path, bytes or a Pillow image, and not {type(given).__name__}")
    return Image(given, field)
