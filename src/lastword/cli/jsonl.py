"""`lastword run --jsonl`: a prompt on each line in, and its outcome on a line out, in the same order."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from lastword.cli.items import items
from lastword.core import exact_json
from lastword.core.errors import LastwordError, RequestError, SetupError
from lastword.core.events import Reply
from lastword.core.request import JsonSchema, Message, Options, Request
from lastword.library import running
from lastword.library.answers import answer_of
from lastword.library.keywords import with_images
from lastword.service import Service
from lastword.wire.chat import ChatBody
from lastword.wire.fields import validated
from lastword.wire.whole_text import mended_json, read_json

_WITHOUT_EFFECT = {"stream", "stream_options", "logprobs", "top_logprobs", "trace"}
_keeping_digits = json.JSONDecoder(parse_float=exact_json.Digits, parse_int=exact_json.Digits).decode


@dataclass
class _Line:
    number: int
    text: str
    label: dict[str, Any] = field(default_factory=dict)
    """The line's `id`, if it has one."""
    unused: list[str] = field(default_factory=list)
    wants_json: bool = False

    def request(self, shared: Request, images: list[str], defaults: Options) -> Request:
        """The flags give `shared`, with the system message and the constraint, and `images`. A line's own win."""
        given = _read(self.text)
        images = given.pop("images", None) or given.pop("image", None) or images
        if "id" in given:
            del given["id"]
            self.label = {"id": _keeping_digits(mended_json(self.text.encode()).decode())["id"]}
        if ("prompt" in given) == ("messages" in given):
            raise RequestError('a line needs either "prompt" or "messages"')
        if not isinstance(prompt := given.pop("prompt", ""), str):
            raise RequestError("prompt: it must be a string")
        if "schema" in given and "json_schema" not in given:
            given["json_schema"] = given.pop("schema")
        body = validated(ChatBody, {"messages": [{"role": "user", "content": prompt}]} | given)
        self.unused = [name for name in given if name in _WITHOUT_EFFECT or name in (body.model_extra or ())]
        request = body.request()
        if request.choices > 1:
            raise RequestError("n: a line has one answer; repeat the line for more")
        system: tuple[Message, ...] = () if request.messages[0].role == "system" else shared.messages
        constraint = request.constraint or shared.constraint
        whole_turn = defaults.overridden_by(request.options).reasoning_format == "none"
        self.wants_json = isinstance(constraint, JsonSchema) and not whole_turn
        return replace(request, messages=system + with_images(request.messages, images), constraint=constraint)

    def outcome(self, reply: Reply | LastwordError) -> dict[str, Any]:
        calls = reply.calls if isinstance(reply, Reply) else []
        answer = answer_of(reply, exact_json.loads if self.wants_json and not calls else str)
        outcome = {"line": self.number} | self.label
        outcome |= {"error": str(answer.error)} if answer.error else {"value": answer.value}
        notes = list(answer.notes)
        if self.unused:
            notes.append(f"not used: {', '.join(self.unused)}")
        made = [] if answer.error else [{"name": c.name, "arguments": exact_json.loads(c.arguments)} for c in calls]
        details = {
            "text": answer.text if answer.error else "",
            "tool_calls": made,
            "reasoning": answer.reasoning,
            "reasoning_settled": answer.reasoning_settled,
            "shortened": answer.shortened,
            "notes": notes,
            "fields": [each.as_json() for each in reply.finished.fields or ()] if isinstance(reply, Reply) else [],
        }
        return outcome | {name: detail for name, detail in details.items() if detail}


def _read(text: str) -> dict[str, Any]:
    try:
        given = read_json(text.encode())
    except UnicodeEncodeError:
        raise RequestError("the line is not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:
        raise RequestError(f"the line is not JSON: {error}".replace("at line 1 column", "at column")) from None
    if not isinstance(given, str | dict):
        raise RequestError("a line must be one JSON object, or one JSON string")
    return {"prompt": given} if isinstance(given, str) else given


def open_lines(path: str) -> TextIO:
    """Bytes that are not UTF-8 become surrogates, so that they fail only their own line."""
    try:
        binary = sys.stdin.buffer if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    assert isinstance(binary, io.BufferedReader)
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), errors="surrogateescape")


def _lines(file: TextIO) -> Iterator[_Line]:
    try:
        for number, text in items(file):
            yield _Line(number, text)
    except UnicodeDecodeError:
        raise SetupError(f"{file.name}: the file is not text") from None


def _count(file: TextIO) -> int | None:
    if not file.seekable():
        return None
    start = file.tell()
    count = sum(1 for _ in _lines(file))
    file.seek(start)
    return count


def answer_lines(service: Service, file: TextIO, shared: Request, images: list[str]) -> int:
    running.check_shared(service, shared)
    lines = flawed = 0
    replies = running.in_order(service, _lines(file), lambda line: line.request(shared, images, service.defaults))
    with tqdm(total=_count(file), unit=" lines", disable=None) as bar, closing(replies):
        for line, reply in replies:
            outcome = line.outcome(reply)
            with bar.external_write_mode():
                print(exact_json.line(outcome), flush=True)
            lines += 1
            if "error" in outcome or "shortened" in outcome:
                flawed += 1
            bar.update()
    if not lines:
        raise SetupError(f"{file.name}: there are no prompts")
    if flawed:
        print(f"lastword: {flawed} of {lines} lines failed or were shortened", file=sys.stderr)
    return int(flawed > 0)
