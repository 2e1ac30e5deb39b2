"""The checks that are ordinary requests. They judge the form of an answer, so that random weights pass."""

from __future__ import annotations

import json
import math
import time
from dataclasses import replace
from typing import Any

import jsonschema_rs
import numpy as np
from PIL import Image as Pillow

from lastword.cli.doctor import texts
from lastword.cli.doctor.report import DoesNotApply, Fault
from lastword.core.errors import ContextError, NotSupportedError, RequestError
from lastword.core.events import Reply, join
from lastword.core.images import Image
from lastword.core.request import JsonSchema, Message, Options, Request, Tool
from lastword.decoding.decoder import Decoder
from lastword.engines.embedding import Embedder
from lastword.engines.local import LocalEngine
from lastword.runs import BlockingRun
from lastword.service import Service

_FIELDS = {
    "port": {"type": "string", "maxLength": 12},
    "crates": {"type": "integer", "minimum": 0, "maximum": 99},
    "cargo": {"enum": ["salt", "wool", "tea"]},
}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS), "additionalProperties": False}
_ORDER = Message("user", "Book this order. Port: Brest. Crates: 12. Cargo: tea.")
_PLAIN = Options(
    temperature=0, cache_prompt=False, reasoning_effort="none", reasoning_budget_tokens=16, on_conflict="nearest"
)


def _ask(service: Service, request: Request, may_draft: bool = True, **options: Any) -> Reply:
    try:
        [decoder] = service.prepare(replace(request, options=_PLAIN.model_copy(update=options)))
    except (ContextError, NotSupportedError) as error:
        raise DoesNotApply(error) from None
    return join(list(BlockingRun(service, [Decoder(replace(decoder.task, may_draft=may_draft))]).events()))


def _valid(text: str) -> str:
    try:
        jsonschema_rs.validate(_SCHEMA, value := json.loads(text))
    except ValueError:
        raise Fault(f"the schema does not allow {text!a}") from None
    return json.dumps(value)


def schema(service: Service) -> str:
    request = Request((_ORDER,), constraint=JsonSchema(_SCHEMA))
    return _valid(_ask(service, request, may_draft=False, max_tokens=256, on_length="close").content)


def call(service: Service) -> str:
    request = Request(
        (_ORDER,), tools=(Tool("book", "Book a cargo.", _SCHEMA),), only_tool="book", parallel_calls=False
    )
    try:
        service.check_shared(request)
    except (RequestError, NotSupportedError) as error:
        raise DoesNotApply(error) from None
    calls = _ask(service, request, may_draft=False, max_tokens=256, on_length="close").calls
    if [each.name for each in calls] != ["book"]:
        raise Fault(f"{len(calls)} calls were made in place of one")
    return f"book({_valid(calls[0].arguments)})"


def image(service: Service) -> str:
    if not service.engine.facts.vision:
        raise DoesNotApply(service.engine.facts.why_blind)
    answers, odds = [], []
    for colour in ("red", "blue"):
        message = Message("user", "Name the colour.").showing([Image(Pillow.new("RGB", (224, 224), colour))])
        reply = _ask(service, Request((message,), logprobs=4), may_draft=False, max_tokens=8)
        answers.append(f"{colour} gives {reply.content or reply.reasoning!a}")
        odds.append([each.logprob for token in reply.tokens for each in token.likeliest])
    if not all(map(math.isfinite, odds[0] + odds[1])):
        raise Fault("the logits after an image are not numbers")
    if odds[0] == odds[1]:
        raise Fault("two different images give the same logits")
    return "; ".join(answers)


def embedding(service: Service, embedder: Embedder) -> str:
    encoder, encode = embedder.encoder, service.vocabulary.encode
    size = min(48, encoder.longest_input // 2)
    inputs = [encoder.framed(encode(text(size))[:size]) for text in (texts.story, texts.table)]
    alone = np.array([embedder.submit([each]).result()[0] for each in inputs])
    began = time.perf_counter()
    together = np.array(embedder.submit(inputs * 2).result()[:2])
    speed = 2 * sum(map(len, inputs)) / (time.perf_counter() - began)
    error, contrast = (np.linalg.norm(each) / np.linalg.norm(alone) for each in (together - alone, alone - alone[::-1]))
    said = f"other inputs beside it move a vector by {error:.1%}, and another text by {contrast:.1%}"
    if not contrast or error > max(contrast / 4, 0.05):
        raise Fault(said)
    return f"{said}; {speed:.0f} tokens/s"


def speed(service: Service, prompt_size: int) -> str:
    prompt = tuple(service.vocabulary.encode(texts.story(prompt_size))[:prompt_size])
    end = _ask(service, Request(prompt=prompt), may_draft=False, max_tokens=32, ignore_eos=True).finished
    read, written = end.prompt_tokens, end.completion_tokens - 1  # The prompt's last pass gives the first token.
    said = f"{read / end.meter.prompt_seconds:.0f} tokens/s for a prompt of {read}"
    said += f", and {written / max(end.meter.decode_seconds, 1e-9):.1f} for {written} more with no drafts"
    if isinstance(engine := service.engine, LocalEngine) and (engine.settings.head or engine.settings.draft_model):
        request = Request((Message("user", "Explain how a harbour works."),))
        meter = _ask(service, request, max_tokens=64, ignore_eos=True).finished.meter
        source = f"{engine.settings.head.kind} head" if engine.settings.head else "draft model"
        said += f"; with the {source}, {meter.accepted} of {meter.drafted} drafted tokens were accepted"
    return said
