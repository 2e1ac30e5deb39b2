"""OpenAI's chat completions, plain and streamed."""

from __future__ import annotations

import secrets
import time
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response

from lastword import __version__
from lastword.core.events import CallArguments, CallStarted, Content, Event, Failed, Finished, Reasoning, Reply, Token
from lastword.core.request import Request
from lastword.server.dialects import usage
from lastword.server.http import offload
from lastword.server.http.encoding import json_response, lazy_list, sse
from lastword.server.http.errors import error_body
from lastword.server.http.generation import EventStream, Generation
from lastword.server.http.routing import TheService, new_router
from lastword.wire.chat import ChatBody
from lastword.wire.tools import InputReader, offers

router = new_router()


class ChatRouteBody(ChatBody):
    echo: bool = True
    """Whether the reply to a continued message starts with that message."""

    @cached_property
    def custom_tools(self) -> set[str]:
        offered = (offer.definition for offer in offers(self.tools, "tools"))
        return {tool.function for tool in offered if tool.type == "custom"}


class _Calls:
    """Writes one choice's calls, each in the shape that its tool's type has."""

    def __init__(self, body: ChatRouteBody) -> None:
        self._body = body
        self._input: InputReader | None = None

    def begun(self, id: str, name: str, arguments: str = "") -> dict[str, Any]:
        self._input = InputReader() if name in self._body.custom_tools else None
        [(kind, fields)] = self.grown(arguments).items()
        return {"id": id, "type": kind, kind: {"name": name} | fields}

    def grown(self, text: str) -> dict[str, Any]:
        return {"custom": {"input": self._input.feed(text)}} if self._input else {"function": {"arguments": text}}


@router.post("/v1/chat/completions")
@router.post("/chat/completions", include_in_schema=False)
async def chat_completions(body: ChatRouteBody, service: TheService, http: HttpRequest) -> Response:
    request = await offload.on_body(body.request)
    generation = await Generation.start(service, request, body.echo)
    head = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion.chunk" if body.stream else "chat.completion",
        "created": int(time.time()),
        "model": service.name,
        "system_fingerprint": f"lastword-{__version__}",
    }
    if body.stream:
        return EventStream(_chunks(generation, body, request, head), generation.cancel)
    replies = await generation.replies(http)
    return await offload.run(offload.are_large(replies), lambda: json_response(head | _whole(replies, body, request)))


def _whole(replies: list[Reply], body: ChatRouteBody, request: Request) -> dict[str, Any]:
    choices = [_choice(index, reply, _Calls(body), request.logprobs is not None) for index, reply in enumerate(replies)]
    finished = [reply.finished for reply in replies]
    extras = usage.extras(finished, body.notes())
    if request.trace:
        tokens = [(index, token) for index, reply in enumerate(replies) for token in reply.tokens]
        extras["lastword"]["tokens"] = lazy_list(tokens, lambda pair: _traced(*pair))
    return {"choices": lazy_list(choices), "usage": usage.usage(finished)} | extras


def _choice(index: int, reply: Reply, calls: _Calls, with_logprobs: bool) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.content or (None if reply.calls else "")}
    if reply.reasoning:
        message |= _reasoning(reply.reasoning)
    if reply.calls:
        message["tool_calls"] = [calls.begun(call.id, call.name, call.arguments) for call in reply.calls]
    logprobs = _logprobs(reply.tokens) if with_logprobs else None
    return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": reply.finished.reason}


def _reasoning(text: str) -> dict[str, str]:
    """Clients read one name or the other."""
    return {"reasoning_content": text, "reasoning": text}


def _logprobs(tokens: Iterable[Token]) -> dict[str, Any]:
    return {"content": lazy_list([token for token in tokens if token.part == "content"], usage.logprob_entry)}


def _traced(choice: int, event: Token) -> dict[str, Any]:
    text = event.token.piece.decode(errors="replace")
    return {"choice": choice, "id": event.token.id, "text": text, "origin": event.origin, "part": event.part}


def _change(event: Event, request: Request, calls: _Calls) -> dict[str, Any] | None:
    """What an event adds to its choice."""
    match event:
        case Reasoning(text):
            return {"delta": _reasoning(text)}
        case Content(text) if text:
            return {"delta": {"content": text}}
        case CallStarted(index, name, id):
            return {"delta": {"tool_calls": [{"index": index} | calls.begun(id, name)]}}
        case CallArguments(index, text):
            return {"delta": {"tool_calls": [{"index": index} | calls.grown(text)]}}
        case Token(part="content") if request.logprobs is not None:
            return {"delta": {}, "logprobs": _logprobs([event])}
        case Token() if request.trace:
            return {"delta": {}}
        case Finished(reason=reason):
            return {"delta": {}, "finish_reason": reason}
    return None


async def _chunks(
    generation: Generation, body: ChatRouteBody, request: Request, head: dict[str, Any]
) -> AsyncIterator[bytes]:
    def chunk(choice: int, change: dict[str, Any]) -> dict[str, Any]:
        return head | {"choices": [{"index": choice, "finish_reason": None} | change]}

    def trace(choice: int, event: Event) -> dict[str, Any]:
        return {"lastword": {"tokens": [_traced(choice, event)]}} if request.trace and isinstance(event, Token) else {}

    yield b"".join(sse(chunk(i, {"delta": {"role": "assistant", "content": ""}})) for i in range(generation.choices))
    finished: dict[int, Finished] = {}
    calls = [_Calls(body) for _ in range(generation.choices)]
    async for batch in generation.batches():
        chunks = [
            chunk(i, change) | trace(i, event) for i, event in batch if (change := _change(event, request, calls[i]))
        ]
        finished |= {choice: event for choice, event in batch if isinstance(event, Finished)}
        if isinstance(last := batch[-1][1], Failed):
            chunks.append(error_body(last.error))
        elif len(finished) == generation.choices:
            in_order = [finished[choice] for choice in sorted(finished)]
            if body.stream_options.include_usage:
                chunks.append(head | {"choices": [], "usage": usage.usage(in_order)})
            chunks[-1] |= usage.extras(in_order, body.notes())
        yield b"".join(map(sse, chunks))
    yield b"data: [DONE]\n\n"
