"""The checks that compare a mechanism of a local engine with a cold run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from statistics import median

import numpy as np

from lastword.cli.doctor import texts
from lastword.cli.doctor.comparison import Reader, Rows, allowance, distances, likeliest
from lastword.cli.doctor.report import DoesNotApply, Fault
from lastword.core.events import join
from lastword.core.request import Options, Request
from lastword.decoding.branch import Branch, Peek
from lastword.decoding.rule import Searching
from lastword.decoding.sampler import Logits
from lastword.engines.local import LocalEngine
from lastword.memory.backend import Backend, Run
from lastword.runs import BlockingRun
from lastword.service import Service

_ENDING, _SHORT = 16, 48
_LONGEST = 1200
"""Tokens: more than the sliding window of the common models."""
_PROMPT_SECONDS = 7
"""For each of about ten readings of the long text."""
_LONGEST_DRAFT = 4
_LEAST_CONTRAST = 0.001


class Mechanisms:
    """`cold_run` comes first. Each check then reads the same ending, after a long text or after a short other one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.size = min(2 * _SHORT, service.engine.context_size // 2)
        """Of the long text."""
        self._allowed: float | None = None

    @property
    def _engine(self) -> LocalEngine:
        engine = self._service.engine
        if not isinstance(engine, LocalEngine):
            raise DoesNotApply("a remote engine gives no logits" if engine.facts.generates else "no text is generated")
        return engine

    def _ready(self) -> LocalEngine:
        engine = self._engine
        if self._allowed is None:
            raise DoesNotApply("there is no cold run to compare with")
        return engine

    def cold_run(self) -> str:
        """Also learns what rounding does here, and what a wrong context does."""
        room, vocabulary = self._engine.context_size // 2 - _SHORT - 2 * _ENDING, self._service.vocabulary
        if room < _SHORT:
            raise DoesNotApply(f"it needs a context of {4 * (_SHORT + _ENDING)} tokens")
        story = vocabulary.with_start(vocabulary.encode(texts.story(_LONGEST + _ENDING)))
        self._short = vocabulary.with_start(vocabulary.encode(texts.table(_SHORT)))[:_SHORT]
        [timed] = self._run(self._reader(story[:_SHORT], story[_SHORT:][:1]))
        self.size = min(max(int(_PROMPT_SECONDS * _SHORT / timed.meter.prompt_seconds), self.size), _LONGEST, room)
        self._long, self._ending = story[: self.size], story[self.size :][:_ENDING]

        began = self._engine.load().passes
        [cold], [other] = self._run(self._reader(self._long)), self._run(self._reader(self._short))
        self._cold, self._other, self._passes_alone = cold.rows, other.rows, self._engine.load().passes - began
        [again] = self._run(self._reader(self._long, singly=_ENDING))
        rounding, contrast = max(distances(again.rows, cold.rows)), median(distances(other.rows, cold.rows))
        said = f"rounding moves log-probabilities by {rounding:.3f}, and another context by {contrast:.3f}"
        if max(rounding, contrast) < _LEAST_CONTRAST:
            raise DoesNotApply("the model ignores its context, so a wrong memory would not show")
        if not rounding < (allowed := allowance(rounding, contrast)):
            raise Fault(said)
        self._allowed = allowed
        return f"after {self.size} tokens, {said}; {allowed:.3f} is allowed"

    def drafts(self) -> str:
        """On the back end, since the scheduler feeds only the drafts that pay."""
        engine = self._ready()
        abilities, ending, wrong = engine.abilities, self._ending, self._short[-_LONGEST_DRAFT:]
        if not engine.settings.draft_reach:
            raise DoesNotApply("drafts are off")
        limits = [engine.settings.draft_limit, abilities.most_outputs - 1, abilities.pass_size - 1, abilities.rollback]
        if not (length := min(_LONGEST_DRAFT, *(limit for limit in limits if limit is not None))):
            raise DoesNotApply("this memory can take no draft back")
        rows: dict[int, Logits] = {}
        taken_back = 0
        with self._backend() as backend:
            _feed(backend, 0, self._long)
            for kept in cycle(range(1, length + 1)):
                if (done := len(rows)) + kept >= _ENDING:
                    break
                cells = [*ending[done : done + kept], *wrong][: 1 + length]
                logits = _pass(backend, Run(0, self.size + done, cells, range(len(cells))))
                rows |= dict(enumerate(logits[:kept], done + 1))
                if not backend.cut(0, self.size + done + kept):
                    raise Fault("a rejected draft could not be taken back")
                taken_back += len(cells) - kept
        return self._judge(f"{taken_back} drafted tokens were taken back", rows)

    def reused_prefix(self) -> str:
        """One request goes on in the slot that holds the prefix, and a second one gets a copy."""
        engine = self._ready()
        if not self._service.defaults.cache_prompt:
            raise DoesNotApply("--no-cache-prompt is given")
        earlier = self._long[:-2] + self._short[-_ENDING:] * engine.abilities.cuttable
        self._run(self._reader(earlier, self._ending[:1], cache=True))
        readers = self._run(*(self._reader(self._long, cache=True) for _ in range(min(engine.settings.slots, 2))))
        if not (reused := min(reader.meter.cached_tokens for reader in readers)):
            raise Fault("nothing was reused")
        how = "in place and in a copy" if len(readers) > 1 else "in place"
        return self._judge(f"{reused} tokens were reused, {how}", *(reader.rows for reader in readers))

    def checkpoint(self) -> str:
        """On the back end, since the scheduler needs none while a sliding window still reaches back."""
        engine = self._ready()
        if engine.settings.checkpoint_mib == 0:
            raise DoesNotApply("--cache-ram is 0")
        if engine.abilities.cuttable and not engine.abilities.has_one_pool:
            raise DoesNotApply("this memory is never saved")
        with self._backend() as backend:
            _feed(backend, 0, self._long)
            state = backend.save(0)
            _feed(backend, self.size, self._short)
            if engine.abilities.cuttable:  # Such a memory is saved whole, to put an idle slot aside.
                backend.clear(0)
            if not backend.restore(0, state, self.size):
                raise Fault("the state could not be restored")
            runs = (Run(0, self.size + index, [token], [0]) for index, token in enumerate(self._ending[:-1]))
            rows = {index: _pass(backend, run)[0] for index, run in enumerate(runs, 1)}
        return self._judge(f"{len(state) >> 10:,} KiB were saved and restored", rows)

    def branch(self) -> str:
        """Two branches read the ending from earlier steps, and a third reads other text, which must leave no trace."""
        engine, ending, cold = self._ready(), tuple(self._ending), self._cold
        reader, rows = self._reader(self._long), dict[int, Logits]()
        anything = reader.mask()

        def search() -> Searching[None]:
            spans = {5: 2, 10: 7}
            branches = [
                Branch(at, ending[at:end], Peek(anything.only(likeliest(cold[end])))) for end, at in spans.items()
            ]
            outcomes = yield [*branches, Branch(7, tuple(self._short[-4:]), Peek(anything))]
            for end, outcome in zip(spans, outcomes, strict=False):
                shares, rows[end] = outcome.distributions[0].allowed, np.full_like(cold[end], -np.inf)
                rows[end][list(shares)] = np.log(list(shares.values()))

        reader.halfway = search
        self._run(reader)
        if not rows:
            raise Fault("no branch ran")
        where = "scratch sequences" if engine.has_cheap_branches else "their request's slot"
        return self._judge(f"3 branches ran on {where}", rows, reader.rows)

    def mixed_batch(self) -> str:
        """Two prompts start together, and a third is read while one of them is answered."""
        engine = self._ready()
        if engine.settings.slots == 1:
            raise DoesNotApply("there is one slot")
        short, long, late = self._reader(self._short), self._reader(self._long), self._reader(self._short)
        began, runs = engine.load().passes, list[BlockingRun]()
        short.halfway = lambda: runs.append(BlockingRun(self._service, [late]))
        self._run(short, long)
        join(list(runs[0].events()))
        alone = self._passes_alone + _ENDING - 1 + -(-_SHORT // engine.abilities.pass_size)
        if (passes := engine.load().passes - began) >= alone:
            raise DoesNotApply("the requests shared no pass")
        return self._judge(f"3 requests took {passes} passes, not {alone}", long.rows, others=[short.rows, late.rows])

    def _judge(self, what: str, *seen: Rows, others: Sequence[Rows] = ()) -> str:
        """`seen` follow the long text, and `others` the short one."""
        assert self._allowed is not None
        pairs = [*((rows, self._cold) for rows in seen), *((rows, self._other) for rows in others)]
        worst = max(distance for pair in pairs for distance in distances(*pair))
        said = f"{what}; off by {worst:.3f}"
        if worst > self._allowed:
            raise Fault(f"{said}, where {self._allowed:.3f} is allowed")
        return said

    def _reader(self, text: list[int], ending: Sequence[int] = (), singly: int = 0, cache: bool = False) -> Reader:
        """The last `singly` tokens of `text` take a pass each, as those of the ending do."""
        ending = ending or self._ending
        options = Options(max_tokens=singly + len(ending), cache_prompt=cache)
        [decoder] = self._service.prepare(Request(prompt=tuple(text[: len(text) - singly]), options=options))
        return Reader(replace(decoder.task, may_draft=False), [*text, *ending], len(text))

    def _run(self, *readers: Reader) -> Sequence[Reader]:
        """They are submitted together."""
        join(list(BlockingRun(self._service, list(readers)).events()))
        return readers

    @contextmanager
    def _backend(self) -> Iterator[Backend]:
        backend = self._engine.lend_backend()
        try:
            yield backend
        finally:
            backend.clear(0)


def _pass(backend: Backend, run: Run) -> Logits:
    if not backend.launch([run]):
        raise Fault("the memory has no room")
    return backend.collect().logits.copy()


def _feed(backend: Backend, position: int, tokens: Sequence[int]) -> None:
    size = backend.abilities.pass_size
    for start in range(0, len(tokens), size):
        _pass(backend, Run(0, position + start, tokens[start : start + size], ()))
