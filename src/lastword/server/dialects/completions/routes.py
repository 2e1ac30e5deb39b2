"""Text continued with no template: OpenAI's `/v1/completions` and llama-server's `/completion`."""

from __future__ import annotations

import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response

from lastword import __version__
from lastword.base.priority import give_way
from lastword.core.errors import LastwordError, RequestError
from lastword.core.events import Content, Event, Failed, Finished, Token
from lastword.server.dialects import usage
from lastword.server.dialects.completions.request import CompletionBody, IllustratedPrompt
from lastword.server.http import offload
from lastword.server.http.encoding import json_response, lazy_list, sse
from lastword.server.http.errors import error_body
from lastword.server.http.generation import EventStream, Generation
from lastword.server.http.routing import TheService, new_router
from lastword.service import Service

router = new_router()
_CONTINUATION_BYTES = range(0x80, 0xC0)


@dataclass(frozen=True)
class _Segment:
    """A part of one choice's text, or all of it."""

    choice: int
    text: str
    tokens: list[Token]
    finished: Finished | None


class _Generations:
    """A generation for each prompt. They run together, and their choices are numbered consecutively."""

    def __init__(self, each: list[Generation]) -> None:
        self._each = each

    @staticmethod
    async def start(service: Service, body: CompletionBody) -> _Generations:
        each = []
        with ExitStack() as on_refusal:
            for request in await offload.on_body(body.requests):
                each.append(await Generation.start(service, request))
                on_refusal.callback(each[-1].cancel)
            on_refusal.pop_all()
        return _Generations(each)

    def cancel(self) -> None:
        for generation in self._each:
            generation.cancel()

    async def whole(self, http: HttpRequest, shaped: Callable[[list[_Segment]], Any]) -> Response:
        try:
            replies = [reply for generation in self._each for reply in await generation.replies(http)]
        finally:
            self.cancel()
        choices = [_Segment(index, reply.content, reply.tokens, reply.finished) for index, reply in enumerate(replies)]
        return await offload.run(offload.are_large(replies), lambda: json_response(shaped(choices)))

    async def segments(self) -> AsyncIterator[_Segment]:
        for index, generation in enumerate(self._each):
            async for batch in generation.batches():
                for choice in dict.fromkeys(choice for choice, _ in batch):
                    yield _segment(index * generation.choices + choice, [e for own, e in batch if own == choice])


def _segment(choice: int, events: list[Event]) -> _Segment:
    if isinstance(last := events[-1], Failed):
        raise last.error
    text = "".join(event.text for event in events if isinstance(event, Content))
    tokens = [event for event in events if isinstance(event, Token)]
    return _Segment(choice, text, tokens, last if isinstance(last, Finished) else None)


async def _events(chunks: AsyncIterator[Any], ending: bytes) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            yield sse(chunk)
    except LastwordError as error:
        yield sse(error_body(error))
    yield ending


@router.post("/v1/completions")
async def completions(body: CompletionBody, service: TheService, http: HttpRequest) -> Response:
    generations = await _Generations.start(service, body)
    writer = await offload.on_body(lambda: _Choices(body, service))
    if body.stream:
        return EventStream(_events(writer.chunks(generations), b"data: [DONE]\n\n"), generations.cancel)
    return await generations.whole(http, writer.whole)


class _Choices:
    """Writes choices in OpenAI's shape."""

    def __init__(self, body: CompletionBody, service: Service) -> None:
        self.head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": service.name,
            "system_fingerprint": f"lastword-{__version__}",
        }
        self._body = body
        prompts = [_spelled(prompt, service) if body.echo else "" for prompt in body.prompt]
        self._echoes = dict(enumerate(prompt for prompt in prompts for _ in range(body.n)))
        self._characters = [0] * len(self._echoes)
        self._finished: dict[int, Finished] = {}

    def whole(self, segments: list[_Segment]) -> dict[str, Any]:
        choices = [self.choice(segment) for segment in segments]
        return self.head | {"choices": lazy_list(choices)} | self.usage() | self.extras()

    def choice(self, segment: _Segment) -> dict[str, Any]:
        if segment.finished:
            self._finished[segment.choice] = segment.finished
        choice = {
            "index": segment.choice,
            "text": self._echoes.pop(segment.choice, "") + segment.text,
            "logprobs": None if self._body.likeliest is None else self._logprobs(segment),
            "finish_reason": segment.finished and segment.finished.reason,
        }
        return choice | ({"tokens": _ids(segment.tokens)} if self._body.return_tokens else {})

    def _logprobs(self, segment: _Segment) -> dict[str, Any]:
        offsets = []
        for token in segment.tokens:
            give_way()
            offsets.append(self._characters[segment.choice])
            self._characters[segment.choice] += sum(byte not in _CONTINUATION_BYTES for byte in token.shown)
        return {
            "tokens": lazy_list(segment.tokens, lambda token: usage.token_logprob(token)["token"]),
            "token_logprobs": lazy_list(segment.tokens, lambda token: usage.token_logprob(token)["logprob"]),
            "top_logprobs": lazy_list(segment.tokens, _likeliest_by_text),
            "text_offset": offsets,
            "content": lazy_list(segment.tokens, usage.logprob_entry),
        }

    def _in_order(self) -> list[Finished]:
        return [self._finished[choice] for choice in sorted(self._finished)]

    def usage(self) -> dict[str, Any]:
        return {"usage": usage.usage(self._in_order(), len(self._body.prompt))}

    def extras(self) -> dict[str, Any]:
        return usage.extras(self._in_order(), self._body.notes())

    async def chunks(self, generations: _Generations) -> AsyncIterator[dict[str, Any]]:
        async for segment in generations.segments():
            chunk = self.head | {"choices": [self.choice(segment)]}
            if len(self._finished) < len(self._characters):
                yield chunk
            elif self._body.stream_options.include_usage:
                yield chunk
                yield self.head | {"choices": []} | self.usage() | self.extras()
            else:
                yield chunk | self.extras()


def _likeliest_by_text(token: Token) -> dict[str, float]:
    """Parts of different characters are spelled alike, so the likeliest is written last."""
    entry = usage.logprob_entry(token)
    return {one["token"]: one["logprob"] for one in (*reversed(entry["top_logprobs"]), entry)}


def _spelled(prompt: str | Sequence[int | str] | IllustratedPrompt, service: Service) -> str:
    if isinstance(prompt, IllustratedPrompt):
        return prompt.prompt_string
    if isinstance(prompt, str):
        return prompt
    pieces = (part.encode() if isinstance(part, str) else service.vocabulary.pieces[part] for part in prompt)
    return b"".join(pieces).decode(errors="replace")


def _ids(tokens: list[Token]) -> Iterable[int]:
    return lazy_list(tokens, lambda token: token.token.id)


@router.post("/completion")
@router.post("/completions", include_in_schema=False)
async def native_completion(body: CompletionBody, service: TheService, http: HttpRequest) -> Response:
    if body.echo:
        raise RequestError("echo: only /v1/completions has it")
    generations = await _Generations.start(service, body)
    if body.stream:
        chunks = (_native(segment, body, service) async for segment in generations.segments())
        return EventStream(_events(chunks, b""), generations.cancel)

    def shaped(segments: list[_Segment]) -> Any:
        results = [_native(segment, body, service) for segment in segments]
        return lazy_list(results) if len(results) > 1 else results[0]

    return await generations.whole(http, shaped)


def _native(segment: _Segment, body: CompletionBody, service: Service) -> dict[str, Any]:
    result = {
        "index": segment.choice,
        "content": segment.text,
        "tokens": _ids(segment.tokens) if body.return_tokens else [],
        "stop": segment.finished is not None,
    }
    if body.likeliest is not None:
        result["completion_probabilities"] = lazy_list(segment.tokens, usage.logprob_entry)
    if not (finished := segment.finished):
        return result
    ending = {
        "model": service.name,
        "stop_type": "limit" if finished.reason == "length" else "word" if finished.stop_string else "eos",
        "stopping_word": finished.stop_string or "",
        "tokens_evaluated": finished.prompt_tokens,
        "tokens_cached": finished.meter.cached_tokens,
        "tokens_predicted": finished.completion_tokens,
        "truncated": finished.prompt_tokens + finished.completion_tokens >= service.engine.context_size,
    }
    return result | ending | usage.extras([finished], body.notes())
