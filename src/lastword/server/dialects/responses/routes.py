"""OpenAI's Responses, plain and streamed."""

from __future__ import annotations

import itertools
import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response

from lastword.core.errors import ContextError, LastwordError
from lastword.core.events import CallStarted, Content, Finished, Reasoning
from lastword.core.request import Message
from lastword.server.dialects import usage
from lastword.server.dialects.blocks import Block, BlockWriter, Json, as_events, parsed_arguments, respond
from lastword.server.dialects.responses.memory import Memory
from lastword.server.dialects.responses.request import Item, Reading, ResponsesBody
from lastword.server.http import admission, offload
from lastword.server.http.encoding import lazy_list
from lastword.server.http.errors import error_body
from lastword.server.http.generation import Generation
from lastword.server.http.routing import TheService, new_router, sent_json
from lastword.server.props import count_tokens
from lastword.service import Service
from lastword.wire.tools import InputReader

router = new_router()
_UNLESS_SENT: Json = {"tools": [], "tool_choice": "auto", "text": {"format": {"type": "text"}}, "reasoning": None}


@router.post("/v1/responses")
@router.post("/responses", include_in_schema=False)
async def responses(body: ResponsesBody, service: TheService, http: HttpRequest) -> Response:
    memory = _memory(http)
    is_large = offload.has_large_body() or bool(body.previous_response_id)
    reading = await offload.run(is_large, lambda: body.read(memory))
    reply = _unfinished(body, service, sent_json(http))
    writer = await offload.run(is_large, lambda: _Writer(body, reading, reply, memory if reply["store"] else None))
    try:
        generation = await Generation.start(service, reading.request)
    except ContextError as error:
        if not body.stream:
            raise
        # Codex takes a 400 for a fault of its own, and knows a full context only from a failed response.
        admission.current.get().error = error.kind
        messages = writer.overflowed(error)
        return Response(await offload.on_body(lambda: as_events(messages)), media_type="text/event-stream")
    return await respond(writer, generation, body.stream, http)


@router.post("/v1/responses/input_tokens")
@router.post("/responses/input_tokens", include_in_schema=False)
def responses_input_tokens(body: ResponsesBody, service: TheService, http: HttpRequest) -> dict[str, Any]:
    memory = _memory(http)
    count = count_tokens(service, lambda: body.read(memory).request)
    return {"object": "response.input_tokens", "input_tokens": count}


def _memory(http: HttpRequest) -> Memory:
    memory: Memory = http.app.state.responses
    return memory.for_owner(admission.current.get().owner)


def _unfinished(body: ResponsesBody, service: Service, sent: Json) -> Json:
    """A response repeats its request's settings."""
    options = service.defaults.overridden_by(body)
    return {name: sent.get(name) or default for name, default in _UNLESS_SENT.items()} | {
        "id": f"resp_{secrets.token_hex(12)}",
        "object": "response",
        "created_at": int(time.time()),
        "model": service.name,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "instructions": body.instructions or None,
        "metadata": body.metadata,
        "parallel_tool_calls": body.parallel_tool_calls,
        "max_output_tokens": options.max_tokens if options.max_tokens >= 0 else None,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "previous_response_id": body.previous_response_id or None,
        "store": body.store is not False,
    }


class _Writer(BlockWriter):
    def __init__(self, body: ResponsesBody, reading: Reading, reply: Json, memory: Memory | None) -> None:
        super().__init__()
        self.reply = reply
        self._memory = memory
        self._step = reading.step
        self._output: list[Message] = []
        self._summarises = body.reasoning.summary not in ("", "none")
        self._notes = body.notes()
        offered = (offer.definition for offer in reading.offered)
        self._tools = {tool.function: tool for tool in offered if tool.is_client_tool}
        self._numbers = itertools.count()
        self._item: Json = {}
        self._input = InputReader()
        self._tokens_sent = 0

    def _message(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers)} | fields

    def _about(self, block: Block, kind: str, **fields: Any) -> Json:
        if self._summarises and isinstance(block.start, Reasoning):
            return self._about_summary(block, kind, **fields)
        place = {} if isinstance(block.start, CallStarted) else {"content_index": 0}
        return self._message(kind, item_id=self._item["id"], output_index=block.index, **place, **fields)

    def _about_summary(self, block: Block, kind: str, **fields: Any) -> Json:
        """The reasoning is streamed as its summary only, since some clients would show both."""
        kind = kind.replace("reasoning_text", "reasoning_summary_text").replace("content_", "reasoning_summary_")
        if "part" in fields:
            fields["part"] = _summary(block)
        return self._message(kind, item_id=self._item["id"], output_index=block.index, summary_index=0, **fields)

    def begun(self) -> Iterator[Json]:
        yield self._message("created", response=self.reply)
        yield self.heartbeat()

    def heartbeat(self) -> Json:
        return self._message("in_progress", response=self.reply)

    def opened(self, block: Block) -> Iterator[Json]:
        prefix, fields = self._empty_item(block.start)
        self._item = {"id": f"{prefix}_{secrets.token_hex(12)}", "status": "in_progress"} | fields
        self._input = InputReader()
        yield self._message("output_item.added", output_index=block.index, item=self._item)
        if not isinstance(block.start, CallStarted):
            yield self._about(block, "content_part.added", part=_part(block, []))

    def _empty_item(self, start: Reasoning | Content | CallStarted) -> tuple[str, Json]:
        if isinstance(start, Reasoning):
            return "rs", {"type": "reasoning", "summary": [], "content": []}
        if isinstance(start, Content):
            return "msg", {"type": "message", "role": "assistant", "content": []}
        tool = self._tools[start.name]
        if tool.type == "tool_search":
            return "tsc", {"type": "tool_search_call", "call_id": start.id, "execution": "client", "arguments": {}}
        call = {"call_id": start.id, "name": tool.name} | ({"namespace": tool.namespace} if tool.namespace else {})
        if tool.type == "custom":
            return "ctc", {"type": "custom_tool_call", "input": ""} | call
        return "fc", {"type": "function_call", "arguments": ""} | call

    def grown(self, block: Block, text: str) -> Iterator[Json]:
        match self._item["type"]:
            case "reasoning":
                yield self._about(block, "reasoning_text.delta", delta=text)
            case "message":
                fresh, self._tokens_sent = self.tokens[self._tokens_sent :], len(self.tokens)
                yield self._about(
                    block, "output_text.delta", delta=text, logprobs=lazy_list(fresh, usage.logprob_entry)
                )
            case "function_call":
                yield self._about(block, "function_call_arguments.delta", delta=text)
            case "custom_tool_call" if more := self._input.feed(text):
                yield self._about(block, "custom_tool_call_input.delta", delta=more)

    def closed(self, block: Block, whole: bool) -> Iterator[Json]:
        item = self._item | {"status": "completed" if whole else "incomplete"}
        match item["type"]:
            case "reasoning":
                item |= {"content": [_part(block, [])], "summary": [_summary(block)] if self._summarises else []}
                yield self._about(block, "reasoning_text.done", text=block.text)
            case "message":
                if self._tokens_sent < len(self.tokens):
                    yield from self.grown(block, "")
                logprobs = lazy_list(self.tokens.copy(), usage.logprob_entry)
                item["content"] = [_part(block, logprobs)]
                yield self._about(block, "output_text.done", text=block.text, logprobs=logprobs)
            case "function_call":
                item["arguments"] = block.text
                yield self._about(block, "function_call_arguments.done", arguments=block.text, name=item["name"])
            case "custom_tool_call":
                item["input"] = InputReader().feed(block.text)
                yield self._about(block, "custom_tool_call_input.done", input=item["input"])
            case "tool_search_call":
                item["arguments"] = parsed_arguments(block)
        for part in item.get("content", ()):
            yield self._about(block, "content_part.done", part=part)
        self.reply["output"].append(item)
        if self._memory and isinstance(read := Item.model_validate(item | {"arguments": block.text}).read(0), Message):
            self._memory.keep_item(item["id"], read)
            self._output.append(read)
        yield self._message("output_item.done", output_index=block.index, item=item)

    def finished(self, finished: Finished) -> Iterator[Json]:
        counts = {
            "input_tokens": finished.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finished.meter.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finished.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": finished.reasoning_tokens},
            "total_tokens": finished.prompt_tokens + finished.completion_tokens,
        }
        self.reply |= {"usage": counts} | usage.extras([finished], self._notes)
        if finished.reason == "length":
            self.reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        else:
            self.reply |= {"status": "completed", "completed_at": int(time.time())}
        if self._memory:
            messages = (*self._step.messages, *self._output)
            self._memory.keep_response(self.reply["id"], self._step._replace(messages=messages))
        yield self._message(self.reply["status"], response=self.reply)

    def failed(self, error: LastwordError) -> Json:
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        self.reply |= {"status": "failed", "error": {"code": code, "message": str(error), "type": error.kind}}
        return self._message("failed", response=self.reply)

    def overflowed(self, error: ContextError) -> Iterator[Json]:
        """A whole stream. Some clients act on its error event, and others on its failed response."""
        problem = error_body(error, "/v1/responses")["error"]
        yield from self.begun()
        fields = {name: problem[name] for name in ("code", "message", "param")}
        yield {"type": "error", "sequence_number": next(self._numbers), "error": problem} | fields
        yield self._message("failed", response=self.reply | {"status": "failed", "error": problem})


def _summary(block: Block) -> Json:
    return {"type": "summary_text", "text": block.text}


def _part(block: Block, logprobs: Iterable[Json]) -> Json:
    if isinstance(block.start, Reasoning):
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}
