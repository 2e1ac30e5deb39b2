"""A model that answers requests. Every API dialect and command goes through here."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from lastword.base import priority
from lastword.constraints.plan import Plan
from lastword.constraints.planner import Planner, blaming
from lastword.core.errors import ContextError, NotSupportedError, RequestError, SetupError, explain
from lastword.core.events import Event
from lastword.core.lifetime import Lifetime
from lastword.core.request import JsonSchema, Message, Options, Presets, Request
from lastword.decoding.budget import Budget
from lastword.decoding.decoder import Decoder
from lastword.decoding.endings import FUEL
from lastword.decoding.sampler import needs_a_chain
from lastword.decoding.searches.probe import can_be_compared
from lastword.decoding.task import Task
from lastword.engines import Engine
from lastword.grammar.limits import SECONDS
from lastword.grammar.walk import TooCostly, Walker
from lastword.images.prompts import with_images, without_images
from lastword.images.sources import MediaAccess
from lastword.scheduler.jobs import Job
from lastword.turn.formats import TurnFormat
from lastword.turn.layout import Start
from lastword.turn.prompt.prompts import Prompt, Prompter
from lastword.turn.prompt.template import CHATML

MOST_LOGPROBS = 2_000_000
"""In one reply that wants more than `_USUAL_LOGPROBS` for each token. Each takes about 100 bytes."""
_USUAL_LOGPROBS = 20
_LONGEST_NAME = 1024
_SETTLING_NOTE = "reasoning_end: the reasoning ran free, since an answer that is only free text cannot settle"
_STOP_NOTE = "stop: it does not apply, because it could cut a constrained answer short"


def _name_words(name: str) -> set[str]:
    return set(re.findall(r"\d+|[^\W\d_]+", name.lower())) - {"latest", "gguf"}


def _fewest_tokens(plan: Plan, prompt: Prompt) -> int:
    """What the model must still write, after any start of the answer that the client gave."""
    if not prompt.continued:
        return plan.fewest_tokens
    walker = Walker(fuel=FUEL * (1 + len(prompt.continued)), seconds=SECONDS)
    try:
        return len(plan.vocabulary.encode(walker.shortest(walker.after(plan.expr, prompt.continued)) or ""))
    except TooCostly:  # The answer may well end within its limit, and then nothing needs closing.
        return 0


def _check_room_to_close(plan: Plan, prompt: Prompt, limit: int) -> None:
    fewest = _fewest_tokens(plan, prompt)
    if limit < fewest:
        what = "end of the answer" if prompt.continued else "answer"
        raise RequestError(f"max_tokens: the shortest valid {what} takes {fewest} tokens, and the limit is {limit}")


def _with_room_for_logprobs(request: Request, options: Options, num_tokens: int) -> tuple[Options, tuple[str, ...]]:
    count = min(request.logprobs or 0, num_tokens)
    if count <= _USUAL_LOGPROBS:
        return options, ()
    most = MOST_LOGPROBS // (count * request.choices)
    cause = f"a reply holds at most {MOST_LOGPROBS:,} log-probabilities, which here is {most} tokens"
    if not most or options.max_tokens > most:
        raise RequestError(f"max_tokens: {cause}")
    if options.max_tokens >= 0:
        return options, ()
    return options.model_copy(update={"max_tokens": most}), (f"max_tokens: {cause}",)


class Service:
    def __init__(
        self,
        engine: Engine,
        *,
        names: Sequence[str] = (),
        template: str | None = None,
        turn_format: TurnFormat | None = None,
        defaults: dict[str, Any] | None = None,
        presets: Presets | None = None,
        media: MediaAccess | None = None,
    ) -> None:
        self.engine = engine
        self.lifetime = Lifetime(engine.close)
        """For callers that may close the engine while other threads prepare requests."""
        self.names = tuple(names) or (engine.facts.name,)
        self.name = self.names[0]
        self.vocabulary = engine.facts.vocabulary
        self.adapter_scales = tuple(adapter.scale for adapter in engine.facts.adapters)
        """For the requests that give none."""
        self._presets, self._media = presets or Presets(), media or MediaAccess()
        try:
            self.defaults = Options.model_validate({**engine.facts.sampling, **(defaults or {})})
        except ValidationError as error:
            raise SetupError(f"{self.name}: override its sampling default {explain(error.errors())}") from None
        self._flags_ask_for_sampling = Options.model_validate(defaults or {}).asks_for_sampling
        if engine.facts.generates:
            self._prompter = Prompter(template or engine.facts.template or CHATML, self.vocabulary, turn_format)
            self._planner = Planner(self._prompter)
            if self._presets != Presets():  # A faulty flag should stop the start, and not every request.
                self.check_shared(Request())

    @property
    def prompter(self) -> Prompter:
        if not self.engine.facts.generates:
            raise NotSupportedError(f"{self.name} generates no text; use /v1/embeddings or /v1/rerank")
        return self._prompter

    def close(self) -> None:
        """The engine is closed as soon as no other thread is inside `lifetime`."""
        self.lifetime.close()

    def prompt(self, request: Request, will_run: bool = False) -> Prompt:
        """With the cells of its images, which are read but not yet encoded, and cached only if it `will_run`."""
        request, facts, size = self._presets.applied_to(request), self.engine.facts, self.engine.context_size
        options = self.defaults.overridden_by(request.options)

        def render(shown: Request) -> Prompt:
            with blaming("messages"):
                return self.prompter.prompt(shown, options, size)

        if not facts.vision:
            return without_images(request, render, facts.why_blind)
        owner = request.owner if will_run and options.cache_prompt else None
        return with_images(request, render, facts.vision, self._media, size, owner)

    @priority.background()
    def prepare(self, request: Request) -> list[Decoder]:
        """A decoder for each choice, or a `RequestError`. It can take a second, so keep it off an event loop."""
        task = self._task(request, has_own_text=True)
        return [Decoder(task, choice) for choice in range(request.choices)]

    @priority.background()
    def check_shared(self, shared: Request) -> None:
        """Raise what a request with these fields would fail with, whatever its user says."""
        self._task(replace(shared, messages=(*shared.messages, Message("user", "?"))), has_own_text=False)

    def _task(self, request: Request, has_own_text: bool) -> Task:
        request = self._presets.applied_to(request)
        options = self.defaults.overridden_by(request.options)
        for field, is_wanted in (
            ("confidence", options.confidence),
            ("post_sampling_probs", request.odds_after_sampling),
        ):
            if is_wanted and not self.engine.gives_logits:
                raise RequestError(f"{field}: it needs the model's logits, which a remote engine does not give")
        options, limit_notes = _with_room_for_logprobs(request, options, len(self.vocabulary))
        context_size = self.engine.context_size
        prompt = self.prompt(request, will_run=True)
        continued = self.vocabulary.encode(prompt.continued or "")
        size = len(prompt.tokens) + len(continued)
        if size >= context_size:
            raise ContextError(size, context_size)
        limit = context_size - size
        if options.max_tokens >= 0:
            limit = min(limit, options.max_tokens)
        planner = self._planner.for_owner(request.owner)
        plan_for = planner.plan if has_own_text else planner.plan_for_any_text
        plan = plan_for(request, options, prompt)
        budget = None
        with blaming(request.constraint.field if request.constraint else "tools"):
            if prompt.start in (Start.MAY_REASON, Start.REASONING) and prompt.continued is None:
                budget = Budget(self.prompter, plan, options, limit)
                if plan.binding and prompt.start is Start.MAY_REASON and not budget.has_room:
                    with suppress(RequestError):  # A client's grammar for the whole turn may demand reasoning.
                        plan = plan_for(request, options, replace(prompt, start=Start.NO_REASONING))
            if options.on_length == "close" and plan.binding:
                _check_room_to_close(plan, prompt, limit)
        notes = (*request.notes, *limit_notes, *prompt.notes, *plan.notes, *self._notes(request, options))
        settles = options.settles and budget is not None and options.thinks is not False
        if settles and not can_be_compared(plan):
            settles, notes = False, (*notes, *[_SETTLING_NOTE] * (plan.binding or options.reasoning_end == "settled"))
        return Task(
            request=request,
            options=options,
            plan=plan,
            prompt=prompt.tokens,
            continued=continued,
            limit=limit,
            context_size=context_size,
            ends=self.prompter.end_tokens,
            stops=self._stops(request),
            bias=self._bias(request, options),
            budget=budget,
            gives_logits=self.engine.gives_logits,
            greedy_json=request.choices == 1
            and not (self._flags_ask_for_sampling or request.options.asks_for_sampling),
            notes=notes,
            settles=settles,
            has_cheap_branches=self.engine.has_cheap_branches,
            spans=prompt.spans,
            chains=self.engine.facts.chains if needs_a_chain(options) else None,
            adapter_scales=self.adapter_scales
            if request.adapter_scales is None
            else self.scales(request.adapter_scales),
        )

    def start(self, decoders: list[Decoder], deliver: Callable[[int, list[Event]], None]) -> Callable[[], None]:
        """`deliver` gets each choice's events, maybe on another thread. Returns a function that cancels the rest."""
        jobs = [Job(decoder, partial(deliver, decoder.choice)) for decoder in decoders]
        forced = [job for job in jobs if job.decoder.done]
        self.engine.submit([job for job in jobs if job not in forced])
        for job in forced:
            job.deliver(job.decoder.take_events())

        def cancel() -> None:
            for job in jobs:
                job.cancelled = True

        return cancel

    def scales(self, given: Mapping[int, float]) -> tuple[float, ...]:
        """One for each adapter. Those that `given` leaves out are off."""
        count = len(self.adapter_scales)
        for number in given:
            if not 0 <= number < count:
                raise RequestError(f"lora: there is no adapter {number}; the server was started with {count}")
        return tuple(given.get(number, 0.0) for number in range(count))

    @property
    def _all_names(self) -> tuple[str, ...]:
        facts = self.engine.facts
        return *self.names, self.name.partition(":")[0], facts.name, facts.name.removesuffix(".gguf"), facts.path

    def has_name(self, name: str) -> bool:
        return name.lower() in map(str.lower, self._all_names)

    def notes_on_model(self, asked: str) -> list[str]:
        """Many clients must send some name. One with no version or size is taken for a placeholder."""
        words = _name_words(asked[:_LONGEST_NAME].rpartition("/")[2])
        if not any(map(str.isdigit, words)) or any(words <= _name_words(name) for name in self._all_names):
            return []
        return [f"model: {asked[:100]!r} was asked for, and the server's one model, {self.name!r}, has answered"]

    def _notes(self, request: Request, options: Options) -> list[str]:
        notes = self.notes_on_model(request.model)
        if options.confidence and not (request.tools or isinstance(request.constraint, JsonSchema)):
            notes.append("confidence: it is for the values of a JSON answer or of a call, and this request has neither")
        if request.stop and request.constraint:
            notes.append(_STOP_NOTE)
        if not self.engine.facts.chains and (wanted := needs_a_chain(options)):
            notes.append(f"these fields have no effect with this engine: {', '.join(wanted)}")
        return notes

    def _stops(self, request: Request) -> tuple[str, ...]:
        if request.constraint:
            return ()
        own = self.prompter.end_texts if request.prompt is None else ()
        return tuple(filter(None, (*request.stop, *own)))

    def _bias(self, request: Request, options: Options) -> dict[int, float]:
        bias: dict[int, float] = {}
        for key, amount in request.logit_bias:
            if isinstance(key, str):
                tokens = self.vocabulary.encode(self.vocabulary.marked(key))
            elif 0 <= key < len(self.vocabulary):
                tokens = [key]
            else:
                raise RequestError(f"logit_bias: the vocabulary has no token {key}")
            bias |= dict.fromkeys(tokens, amount)
        ends = (*self.vocabulary.ends, *self.prompter.end_tokens) if options.ignore_eos else ()
        return bias | dict.fromkeys((*self.engine.facts.suppressed, *ends), -math.inf)
