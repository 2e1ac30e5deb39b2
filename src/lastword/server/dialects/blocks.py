"""Replies that are a list of blocks: reasoning, text, then each call. One writer builds plain and streamed replies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic_core import from_json

from lastword.core import exact_json
from lastword.core.errors import LastwordError
from lastword.core.events import CallArguments, CallStarted, Content, Event, Failed, Finished, Reasoning, Reply, Token
from lastword.core.request import Options
from lastword.server.http import offload
from lastword.server.http.encoding import encode, json_response, sse
from lastword.server.http.generation import KEEP_ALIVE, EventStream, Generation
from lastword.wire.thinking import ThinkingFields

Json = dict[str, Any]


class BlocksBody(ThinkingFields):
    reasoning_format: Literal["auto", "deepseek", "deepseek-legacy"] = "auto"

    def options(self, effort: str | None = None) -> Options:
        """Reasoning has a block of its own here, whatever the server's format."""
        return super().options(effort).model_copy(update={"reasoning_format": "auto"})


@dataclass
class Block:
    index: int
    start: Reasoning | Content | CallStarted
    parts: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.parts)


def parsed_arguments(block: Block) -> Any:
    """A call that was cut off keeps its complete arguments, as Anthropic's SDK does with the stream."""
    with suppress(ValueError):
        return exact_json.loads(block.text)
    try:
        return from_json(block.text, allow_partial=True, allow_inf_nan=False)
    except ValueError:
        return {}


class BlockWriter(ABC):
    """The methods that a dialect fills in give the messages of its stream, and build `reply` as they go."""

    reply: Json

    def __init__(self) -> None:
        self.tokens: list[Token] = []
        """The answer's tokens, if log-probabilities were asked for."""
        self._block: Block | None = None

    def write(self, events: Iterable[Event]) -> Iterator[Json]:
        for event in events:
            match event:
                case Token(part="content"):
                    self.tokens.append(event)
                case CallStarted():
                    yield from self._next_block(event)
                case Reasoning(text) | Content(text) | CallArguments(_, text) if text:
                    if not isinstance(event, CallArguments) and not self._is_in(type(event)):
                        yield from self._next_block(event)
                    assert self._block
                    self._block.parts.append(text)
                    yield from self.grown(self._block, text)
                case Finished(reason=reason):
                    if self._block:
                        yield from self.closed(self._block, whole=reason != "length")
                    yield from self.finished(event)
                case Failed(error):
                    yield self.failed(error)

    def _is_in(self, kind: type) -> bool:
        return self._block is not None and isinstance(self._block.start, kind)

    def _next_block(self, start: Reasoning | Content | CallStarted) -> Iterator[Json]:
        if self._block:
            yield from self.closed(self._block, whole=True)
        self._block = Block(self._block.index + 1 if self._block else 0, start)
        yield from self.opened(self._block)

    @abstractmethod
    def begun(self) -> Iterator[Json]: ...

    @abstractmethod
    def opened(self, block: Block) -> Iterator[Json]: ...

    @abstractmethod
    def grown(self, block: Block, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def closed(self, block: Block, whole: bool) -> Iterator[Json]: ...

    @abstractmethod
    def finished(self, finished: Finished) -> Iterator[Json]: ...

    @abstractmethod
    def failed(self, error: LastwordError) -> Json: ...

    @abstractmethod
    def heartbeat(self) -> Json: ...


async def respond(writer: BlockWriter, generation: Generation, stream: bool, http: HttpRequest) -> Response:
    if stream:
        source = _Stream(writer)
        return EventStream(source.messages(generation), generation.cancel, source.heartbeat)
    [reply] = await generation.replies(http)
    return await offload.run(offload.are_large([reply]), lambda: _whole(writer, reply))


def _whole(writer: BlockWriter, reply: Reply) -> Response:
    for _ in writer.write(_events(reply)):
        pass
    return json_response(writer.reply)


def _events(reply: Reply) -> Iterator[Event]:
    yield Reasoning(reply.reasoning)
    yield from reply.tokens
    yield Content(reply.content)
    for index, call in enumerate(reply.calls):
        yield from (CallStarted(index, call.name, call.id), CallArguments(index, call.arguments))
    yield reply.finished


def as_events(messages: Iterable[Json]) -> bytes:
    return b"".join(sse(encode(message), message["type"]) for message in messages)


class _Stream:
    def __init__(self, writer: BlockWriter) -> None:
        self._writer = writer
        self._is_writing = False

    async def messages(self, generation: Generation) -> AsyncIterator[bytes]:
        yield await self._written(offload.has_large_body(), self._writer.begun())
        async for batch in generation.batches():
            events = [event for _, event in batch]
            yield await self._written(self._repeats_much(events), self._writer.write(events))

    def _repeats_much(self, events: list[Event]) -> bool:
        """The end of a block may repeat all its tokens, and the end of the reply some of the request too."""
        if not any(isinstance(event, CallStarted | Finished | Failed) for event in events):
            return False
        return offload.has_large_body() or offload.values_of(self._writer.tokens) > offload.FEW_VALUES

    async def _written(self, is_large: bool, messages: Iterator[Json]) -> bytes:
        self._is_writing = True
        text = await offload.run(is_large, lambda: as_events(messages))
        self._is_writing = False
        return text

    def heartbeat(self) -> bytes:
        """Messages may be numbered, so a heartbeat must not overtake messages that another thread is writing."""
        return KEEP_ALIVE if self._is_writing else as_events([self._writer.heartbeat()])
