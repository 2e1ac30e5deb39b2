"""Anthropic's Messages, plain and streamed."""

from __future__ import annotations

import secrets
from collections.abc import Iterator

from fastapi import Request as HttpRequest
from fastapi import Response

from lastword.core.errors import LastwordError
from lastword.core.events import CallStarted, Content, Finished, Reasoning
from lastword.server.dialects import usage
from lastword.server.dialects.blocks import Block, BlockWriter, Json, parsed_arguments, respond
from lastword.server.dialects.messages.request import MessagesBody
from lastword.server.http import offload
from lastword.server.http.errors import anthropic_error
from lastword.server.http.generation import Generation
from lastword.server.http.routing import TheService, new_router
from lastword.server.props import count_tokens
from lastword.wire.parts import SIGNATURE

router = new_router()
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


@router.post("/v1/messages")
async def messages(body: MessagesBody, service: TheService, http: HttpRequest) -> Response:
    generation = await Generation.start(service, await offload.on_body(body.request), echo=False)
    writer = await offload.on_body(lambda: _Writer(body, service.name, generation.prompt_tokens))
    return await respond(writer, generation, body.stream, http)


@router.post("/v1/messages/count_tokens")
def count_message_tokens(body: MessagesBody, service: TheService) -> dict[str, int]:
    return {"input_tokens": count_tokens(service, body.request)}


class _Writer(BlockWriter):
    def __init__(self, body: MessagesBody, model: str, prompt_tokens: int) -> None:
        super().__init__()
        self._notes = body.notes()
        self._hides_thinking = body.thinking.display == "omitted"
        self.reply = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": prompt_tokens, "output_tokens": 0},
        }

    def begun(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self.reply}

    def opened(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": block.index, "content_block": self._content(block)}

    def grown(self, block: Block, text: str) -> Iterator[Json]:
        match block.start:
            case Reasoning() if not self._hides_thinking:
                yield _delta(block, type="thinking_delta", thinking=text)
            case Content():
                yield _delta(block, type="text_delta", text=text)
            case CallStarted():
                yield _delta(block, type="input_json_delta", partial_json=text)

    def closed(self, block: Block, whole: bool) -> Iterator[Json]:
        content = self._content(block)
        if isinstance(block.start, Reasoning):
            content["signature"] = SIGNATURE + (block.text if self._hides_thinking else "")
            yield _delta(block, type="signature_delta", signature=content["signature"])
        self.reply["content"].append(content)
        yield {"type": "content_block_stop", "index": block.index}

    def _content(self, block: Block) -> Json:
        match block.start:
            case Reasoning():
                return {"type": "thinking", "thinking": "" if self._hides_thinking else block.text, "signature": ""}
            case Content():
                return {"type": "text", "text": block.text}
            case CallStarted(_, name, id):
                return {"type": "tool_use", "id": id, "name": name, "input": parsed_arguments(block)}

    def finished(self, finished: Finished) -> Iterator[Json]:
        reason = "stop_sequence" if finished.stop_string else _STOP_REASONS[finished.reason]
        if finished.context_full:
            reason = "model_context_window_exceeded"
        ending = {"stop_reason": reason, "stop_sequence": finished.stop_string}
        counts = {
            "input_tokens": finished.prompt_tokens - finished.meter.cached_tokens,
            "cache_read_input_tokens": finished.meter.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": finished.completion_tokens,
            "output_tokens_details": {"thinking_tokens": finished.reasoning_tokens},
        }
        account = {"usage": counts} | usage.extras([finished], self._notes)
        self.reply |= ending | account
        yield {"type": "message_delta", "delta": ending} | account
        yield {"type": "message_stop"}

    def failed(self, error: LastwordError) -> Json:
        return anthropic_error(error)

    def heartbeat(self) -> Json:
        return {"type": "ping"}


def _delta(block: Block, **delta: str) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": delta}
