"""How to ask each API, and where its replies keep their answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]
Answers = list[tuple[str, bool]]
"""Each choice's content or arguments, and whether it finished. A choice whose end never came is left out."""


class Dialect(NamedTuple):
    path: str
    prompt: Callable[[str], Json]
    schema: Callable[[Json], Json]
    answers: Callable[[list[Json]], Answers]
    """Takes a stream's events, or a plain reply as the only one."""


def _messages(prompt: str) -> Json:
    return {"messages": [{"role": "user", "content": prompt}]}


def _format(schema: Json) -> Json:
    return {"format": {"type": "json_schema", "schema": schema}}


def _bare(schema: Json) -> Json:
    return {"json_schema": schema}


def _choices(events: list[Json]) -> Answers:
    texts: defaultdict[int, str] = defaultdict(str)
    answers = []
    for choice in (choice for event in events for choice in event["choices"]):
        message = choice.get("message") or choice.get("delta", {"content": choice.get("text")})
        arguments = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
        texts[choice["index"]] += "".join(arguments) or message.get("content") or ""
        if choice["finish_reason"]:
            answers.append((texts[choice["index"]], choice["finish_reason"] != "length"))
    return answers


def _response(events: list[Json]) -> Answers:
    whole = events[-1].get("response", events[-1])
    parts = (part for item in whole["output"] if item["type"] == "message" for part in item["content"])
    if whole["status"] not in ("completed", "incomplete"):
        return []
    return [("".join(part["text"] for part in parts), whole["status"] == "completed")]


def _message(events: list[Json]) -> Answers:
    parts = [part for event in events for part in (*event.get("content", ()), event.get("delta", event))]
    text = "".join(part.get("text", "") for part in parts)
    return [(text, part["stop_reason"] != "max_tokens") for part in parts if part.get("stop_reason")]


CHAT = Dialect("/v1/chat/completions", _messages, _bare, _choices)
DIALECTS = (
    CHAT,
    Dialect("/v1/completions", lambda prompt: {"prompt": prompt}, _bare, _choices),
    Dialect(
        "/v1/responses",
        lambda prompt: {"input": prompt, "store": False},
        lambda schema: {"text": _format(schema)},
        _response,
    ),
    Dialect("/v1/messages", _messages, lambda schema: {"output_config": _format(schema)}, _message),
)
