"""What a generation reports. A plain reply is its events joined."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lastword.core.errors import LastwordError
from lastword.core.request import Call

Origin = Literal["sampled", "forced", "drafted"]
Part = Literal["reasoning", "content", "call", "markup"]
FinishReason = Literal["stop", "tool_calls", "length"]


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Content:
    text: str


@dataclass(frozen=True, slots=True)
class CallStarted:
    index: int
    name: str
    id: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class CallArguments:
    """More of the JSON text of the latest call's arguments."""

    index: int
    text: str


@dataclass(frozen=True, slots=True)
class Candidate:
    id: int
    piece: bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """One generated token, before the events that it caused. Sent only for `logprobs` and `trace`."""

    token: Candidate
    origin: Origin
    part: Part
    shown: bytes
    """Its text as the reply has it, where JSON is respelled. Clients find a value's tokens by joining these."""
    likeliest: tuple[Candidate, ...] = ()
    is_after_sampling: bool = False
    """Whether its odds are those that it was drawn with, and not the model's own."""


@dataclass(slots=True)
class Meter:
    """What an engine measured."""

    cached_tokens: int = 0
    prompt_seconds: float = 0.0
    decode_seconds: float = 0.0
    drafted: int = 0
    accepted: int = 0


class Alternative(NamedTuple):
    value: Any
    p: float


class Source(NamedTuple):
    """Where a quote stands: an index into the request's messages, and code points of that message's text."""

    message: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Field:
    """The evidence for one scalar of an answer, or of a call's arguments."""

    choice: int
    call: int | None
    pointer: str
    p: float | None = None
    """The model's probability of this value, among those that the constraint allows there. It needs `confidence`.

    Where there is a `wanted`, it is the probability of that text.
    """
    alternatives: tuple[Alternative, ...] = ()
    """For an enum or a boolean: its values, likeliest first."""
    overruled: bool = False
    """The value is not plainly what the model wrote: the schema excluded that, or it has several readings."""
    closed: bool = False
    """It was written or cut in order to end the answer."""
    source: Source | None = None
    wanted: str | None = None
    """The model's own text, if the answer has it in another spelling or has another value."""

    def as_json(self) -> dict[str, Any]:
        entry = {"choice": self.choice, "call": self.call, "pointer": self.pointer, "p": self.p}
        entry |= {"overruled": self.overruled, "closed": self.closed, "wanted": self.wanted}
        parts = {
            "alternatives": [each._asdict() for each in self.alternatives] or None,
            "source": self.source and self.source._asdict(),
        }
        return {key: value for key, value in (entry | parts).items() if value is not None}


@dataclass(frozen=True, slots=True)
class Finished:
    reason: FinishReason
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    forced_tokens: int
    reasoning_cut: bool
    answer_closed: bool
    stop_string: str | None
    notes: tuple[str, ...]
    meter: Meter
    reasoning_settled: bool = False
    context_full: bool = False
    """The reply was cut by the end of the context, before its own token limit."""
    fields: tuple[Field, ...] | None = None
    """With `confidence`, all of them. Otherwise the quotes and the values that were respelled or overruled, if any."""


@dataclass(frozen=True, slots=True)
class Failed:
    error: LastwordError


Piece = Reasoning | Content | CallStarted | CallArguments
Event = Piece | Token | Finished | Failed
"""Each choice ends with one `Finished` or `Failed`."""


@dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    calls: list[Call]
    tokens: list[Token]
    finished: Finished


def joined_calls(events: Iterable[Event]) -> list[Call]:
    calls: list[tuple[CallStarted, list[str]]] = []
    for event in events:
        if isinstance(event, CallStarted):
            calls.append((event, []))
        elif isinstance(event, CallArguments):
            calls[-1][1].append(event.text)
    return [Call(started.id, started.name, "".join(parts)) for started, parts in calls]


def join(events: list[Event]) -> Reply:
    """The reply of one choice. Raises its error if it failed."""
    last = events[-1]
    if isinstance(last, Failed):
        raise last.error
    assert isinstance(last, Finished)
    return Reply(
        "".join(event.text for event in events if isinstance(event, Reasoning)),
        "".join(event.text for event in events if isinstance(event, Content)),
        joined_calls(events),
        [event for event in events if isinstance(event, Token)],
        last,
    )
