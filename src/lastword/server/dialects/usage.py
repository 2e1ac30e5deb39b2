"""What a reply says about itself: usage, timings, log-probabilities and the `lastword` object."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lastword.core.events import Candidate, Finished, Token

_LEAST_LOGPROB = -9999.0
"""JSON has no infinity."""


def usage(choices: Sequence[Finished], prompts: int = 1) -> dict[str, Any]:
    """The choices of each prompt stand together, and the prompt counts once."""
    firsts = choices[:: len(choices) // prompts]
    prompt = sum(choice.prompt_tokens for choice in firsts)
    completion = sum(choice.completion_tokens for choice in choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(choice.meter.cached_tokens for choice in firsts)},
        "completion_tokens_details": {"reasoning_tokens": sum(choice.reasoning_tokens for choice in choices)},
    }


def timings(choices: Sequence[Finished]) -> dict[str, Any]:
    first, meters = choices[0], [choice.meter for choice in choices]
    found: dict[str, Any] = {"cache_n": first.meter.cached_tokens}
    phases = (
        ("prompt", first.prompt_tokens - first.meter.cached_tokens, first.meter.prompt_seconds),
        (
            "predicted",
            sum(choice.completion_tokens for choice in choices),
            max(meter.decode_seconds for meter in meters),
        ),
    )
    for phase, tokens, seconds in phases:
        found[f"{phase}_n"] = tokens
        found[f"{phase}_ms"] = seconds * 1000
        found[f"{phase}_per_token_ms"] = seconds * 1000 / tokens if tokens else 0.0
        found[f"{phase}_per_second"] = tokens / seconds if seconds else 0.0
    if drafted := sum(meter.drafted for meter in meters):
        found |= {"draft_n": drafted, "draft_n_accepted": sum(meter.accepted for meter in meters)}
    return found


def report(choices: Sequence[Finished], notes: Sequence[str] = ()) -> dict[str, Any]:
    with_fields = [choice.fields for choice in choices if choice.fields is not None]
    evidence = {"fields": [field.as_json() for fields in with_fields for field in fields]} if with_fields else {}
    return evidence | {
        "reasoning_cut": any(choice.reasoning_cut for choice in choices),
        "reasoning_settled": any(choice.reasoning_settled for choice in choices),
        "answer_closed": any(choice.answer_closed for choice in choices),
        "forced_tokens": sum(choice.forced_tokens for choice in choices),
        "notes": list(dict.fromkeys([*notes, *(note for choice in choices for note in choice.notes)])),
    }


def extras(choices: Sequence[Finished], notes: Sequence[str] = ()) -> dict[str, Any]:
    """`notes` are the dialect's own, on how it read the request."""
    return {"timings": timings(choices), "lastword": report(choices, notes)}


def logprob_entry(token: Token) -> dict[str, Any]:
    """A token and its likeliest alternatives, in OpenAI's shape with llama-server's ids."""
    entry: dict[str, Any] = token_logprob(token) | {"top_logprobs": list(map(_entry, token.likeliest))}
    if token.is_after_sampling:
        entry["prob"] = math.exp(entry["logprob"])
        entry["top_probs"] = [each | {"prob": math.exp(each["logprob"])} for each in entry["top_logprobs"]]
    return entry


def token_logprob(token: Token) -> dict[str, Any]:
    return _entry(replace(token.token, piece=token.shown))


def _entry(one: Candidate) -> dict[str, Any]:
    text = one.piece.decode(errors="replace")
    return {"id": one.id, "token": text, "bytes": list(one.piece), "logprob": max(one.logprob, _LEAST_LOGPROB)}
