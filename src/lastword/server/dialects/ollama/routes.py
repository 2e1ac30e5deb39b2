"""`/api/chat` and `/api/generate`, plain and as lines of JSON."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response

from lastword.core import exact_json
from lastword.core.errors import DisconnectedError
from lastword.core.events import Content, Event, Failed, Finished, Reasoning, Reply, Token, join
from lastword.server.dialects import usage
from lastword.server.dialects.ollama.options import notes_on_keep_alive, notes_on_options
from lastword.server.dialects.ollama.replies import (
    Json,
    answering_name,
    nanoseconds,
    noted,
    notes_on_name,
    ollama_router,
)
from lastword.server.dialects.ollama.request import OllamaBody, OllamaChatBody, OllamaGenerateBody
from lastword.server.http import offload
from lastword.server.http.encoding import json_line, json_response, lazy_list
from lastword.server.http.errors import error_in_stream
from lastword.server.http.generation import EventStream, Generation, when_gone
from lastword.server.http.routing import TheService, sent_json
from lastword.service import Service
from lastword.wire.ollama_models import load_or_unload, load_reply, timestamp

router = ollama_router()


@router.post("/api/chat")
async def ollama_chat(body: OllamaChatBody, service: TheService, http: HttpRequest) -> Response:
    return await _respond(body, service, http)


@router.post("/api/generate")
async def ollama_generate(body: OllamaGenerateBody, service: TheService, http: HttpRequest) -> Response:
    return await _respond(body, service, http)


async def _respond(body: OllamaBody, service: Service, http: HttpRequest) -> Response:
    path, is_routed = http.scope["path"], http.app.state.policy.is_routed
    notes = notes_on_name(body.model, service) + body.notes() + notes_on_keep_alive(body.keep_alive, is_routed)
    notes += notes_on_options(body.other_options, service.engine.context_size)
    writer = _Writer(body, service, notes)
    if reason := load_or_unload(path, sent_json(http)):
        return json_response(load_reply(path, writer.model, reason if is_routed else "load") | noted(notes))
    generation = await Generation.start(service, await offload.on_body(partial(body.request, service)), echo=False)
    if not body.stream:
        [reply] = await generation.replies(http)
        return await offload.run(writer.takes_long(reply), lambda: json_response(writer.whole(reply)))
    lines = _lines(generation, writer, path)
    # As in Ollama, the status waits for the first line, so that an error before it has a status of its own.
    gone = DisconnectedError("the client has disconnected")
    watcher = asyncio.create_task(when_gone(http, lambda: generation.fail(gone)))
    try:
        first = await anext(lines)
    finally:
        watcher.cancel()
    return EventStream(
        _starting_with(first, lines), generation.cancel, lambda: json_line(writer.message()), "application/x-ndjson"
    )


async def _starting_with(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for text in rest:
        yield text


async def _lines(generation: Generation, writer: _Writer, path: str) -> AsyncIterator[bytes]:
    """Raises an error that comes before the first line."""
    events: list[Event] = []
    tokens: list[Token] = []
    has_begun = False
    async for batch in generation.batches():
        lines = []
        for _, event in batch:
            events.append(event)
            match event:
                case Token():
                    tokens.append(event)
                case Reasoning(text) | Content(text) if text:
                    said = ("", text) if isinstance(event, Reasoning) else (text, "")
                    lines.append(json_line(writer.message(*said, tokens=tokens)))
                    tokens = []
                case Finished():
                    reply = await offload.run(len(events) > offload.FEW_VALUES, partial(join, events))
                    lines.append(await offload.run(writer.takes_long(reply), partial(writer.last_lines, reply, tokens)))
                case Failed(error) if has_begun:
                    lines.append(error_in_stream(error, path))
                case Failed(error):
                    raise error
        if lines:
            has_begun = True
            yield b"".join(lines)


class _Writer:
    def __init__(self, body: OllamaBody, service: Service, notes: list[str]) -> None:
        self.model = answering_name(body.model, service)
        self._notes = notes
        self._body = body
        self._service = service
        self._is_chat = isinstance(body, OllamaChatBody)
        self._began = time.perf_counter()

    def takes_long(self, reply: Reply) -> bool:
        """A generation's `context` has to be tokenized."""
        return offload.are_large([reply]) or not self._is_chat

    def message(
        self, text: str = "", thinking: str = "", calls: Sequence[Json] = (), tokens: Sequence[Token] = ()
    ) -> Json:
        more = {name: value for name, value in (("thinking", thinking), ("tool_calls", calls)) if value}
        said: Json = {"response": text, **more}
        if self._is_chat:
            said = {"message": {"role": "assistant", "content": text, **more}}
        message: Json = {"model": self.model, "created_at": timestamp(time.time()), **said, "done": False}
        if shown := [token for token in tokens if token.part != "markup"]:
            message["logprobs"] = lazy_list(shown, usage.logprob_entry)
        return message

    def whole(self, reply: Reply) -> Json:
        calls = _whole_calls(reply)
        return self.message(reply.content, reply.reasoning, calls, reply.tokens) | self._ending(reply, len(calls))

    def last_lines(self, reply: Reply, tokens: list[Token]) -> bytes:
        """Some clients read nothing but counts from the last line, so each call has a line before it."""
        calls = _whole_calls(reply)
        last = self.message(tokens=tokens) | self._ending(reply, len(calls))
        return b"".join(map(json_line, [*(self.message(calls=[call]) for call in calls), last]))

    def _ending(self, reply: Reply, num_calls: int) -> Json:
        finished, meter = reply.finished, reply.finished.meter
        cut = [f"the call of {call.name[:80]!r} was cut short, and is left out" for call in reply.calls[num_calls:]]
        context = self._body.context_after(reply.content, self._service)
        return {
            "done": True,
            "done_reason": "length" if finished.reason == "length" else "stop",
            **({} if context is None else {"context": context}),
            "total_duration": nanoseconds(time.perf_counter() - self._began),
            "load_duration": 0,
            "prompt_eval_count": finished.prompt_tokens,
            "prompt_eval_cached_count": meter.cached_tokens,
            "prompt_eval_duration": nanoseconds(meter.prompt_seconds),
            "eval_count": finished.completion_tokens,
            "eval_duration": nanoseconds(meter.decode_seconds),
            "lastword": usage.report([finished], [*self._notes, *cut]),
        }


def _whole_calls(reply: Reply) -> list[Json]:
    """Arguments are an object here, and a last call that was cut short has none."""
    calls: list[dict[str, Any]] = []
    with suppress(ValueError):
        for index, call in enumerate(reply.calls):
            function = {"index": index, "name": call.name, "arguments": exact_json.loads(call.arguments)}
            calls.append({"id": call.id, "function": function})
    return calls
