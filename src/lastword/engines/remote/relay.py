"""One job on a remote engine.

The engine samples under the turn's grammar, and the decoder follows. When the decoder does anything but agree (it
closes the reasoning, or goes back for a guard), the request is aborted and a further one takes up the rest.
"""

from __future__ import annotations

import asyncio
import hashlib
import random
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from lastword.core.errors import ConstraintError, RequestError
from lastword.core.events import Candidate, Event
from lastword.decoding.branch import RunningBranch
from lastword.decoding.decoder import Decoder
from lastword.decoding.sampler import Mask
from lastword.decoding.transcript import Pick
from lastword.engines.remote import EngineError, Refusal
from lastword.engines.remote.branches import run_branch
from lastword.engines.remote.grammars import Remainder, one_token
from lastword.engines.remote.protocols import Ask, Chunk, Protocol, Sample
from lastword.engines.remote.upstream import Upstream
from lastword.scheduler.jobs import Job

_LAST_WORDS_SECONDS = 1.0
_LAST_TOKENS = 4


class Relay:
    def __init__(self, job: Job, upstream: Upstream, protocol: Protocol) -> None:
        self.job = job
        self.has_begun = False
        """Whether a token has come."""
        assert isinstance(job.decoder, Decoder)
        self._decoder = decoder = job.decoder
        self._task = task = decoder.task
        self._vocabulary = task.plan.vocabulary
        self._transcript = decoder.transcript
        self._upstream, self._protocol = upstream, protocol
        self._remainder = Remainder(decoder.transcript)
        self._changes = decoder.transcript.watch()
        self._refused: set[int] = set()
        """Tokens that the engine's grammar allows next and the decoder does not."""
        self._unmasked = any(task.plan.documents()) or not (task.plan.binding or task.request.tools)
        """Masks slow the engine down and hide what the model meant. So JSON and plain chat go without one until the
        model strays, and JSON again from its next value on."""
        self._seeds = None if task.options.seed == -1 else random.Random(f"{task.options.seed}/{decoder.choice}")
        self._salt = _cache_salt(task.cache_owner)
        self._clock = time.perf_counter()
        self._held: list[Event] = []

    async def run(self) -> None:
        decoder = self._decoder
        try:
            while not decoder.done:
                if branches := decoder.branches:
                    async with asyncio.TaskGroup() as group:
                        for branch in branches:
                            group.create_task(self._run_branch(branch))
                elif decoder.has_chores:
                    await asyncio.to_thread(decoder.do_chores)
                    self._note_change()
                else:
                    await self._follow(await asyncio.to_thread(self._next_ask))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        except Refusal as error:
            if error.code == RequestError.status and not self.has_begun:
                raise RequestError(f"the engine refuses this request: {error.cause}") from None
            raise
        decoder.meter.decode_seconds = time.perf_counter() - self._clock
        self.job.deliver(self._held + decoder.take_events())

    async def _run_branch(self, branch: RunningBranch) -> None:
        before = self._transcript.tokens[: branch.start]
        await run_branch(branch, before, self._task, self._salt, self._upstream, self._protocol)

    def _next_ask(self) -> Ask:
        """The rest of the turn; or where no grammar can say what may come next, one token out of the decoder's mask."""
        decoder, task = self._decoder, self._task
        grammar, most = None, self._transcript.tokens_left
        if not self._unmasked:
            if not self._refused and not decoder.banned():
                grammar = self._remainder.lark()
            if not grammar:
                grammar, most = one_token(self._mask(), self._vocabulary), 1
        seed = self._seeds.getrandbits(63) if self._seeds else None
        logprobs = task.request.logprobs
        options = task.options.model_copy(update={"temperature": 0}) if self._transcript.is_greedy else task.options
        return Ask(self._transcript.tokens, grammar, most, task.ends, options, task.bias, logprobs, seed, self._salt)

    def _mask(self) -> Mask:
        while True:
            mask = self._decoder.mask()
            for token in self._refused:
                mask.remove(token)
            if mask:
                return mask
            self._decoder.back_up()
            self._note_change()

    async def _follow(self, ask: Ask) -> None:
        decoder, is_first, output = self._decoder, not self.has_begun, Chunk()
        async with aclosing(self._upstream.generate(self._protocol, ask)) as outputs:
            async for output in outputs:
                agreed = all(map(self._take, output.samples))
                output.samples.clear()
                self._report()
                if not agreed:
                    if output.count >= ask.most or output.ended or self._transcript.matcher.is_stopped():
                        await _drain(outputs, output.count + _LAST_TOKENS)
                    break
        if not output.count:
            raise EngineError("the engine answered with no tokens")
        if is_first:
            decoder.meter.cached_tokens = output.cached_tokens

    def _take(self, sample: Sample) -> bool:
        """Whether the engine can go on from here."""
        decoder, token = self._decoder, sample.token
        if not self.has_begun:
            now = time.perf_counter()
            self.has_begun, decoder.meter.prompt_seconds, self._clock = True, now - self._clock, now
        is_watched = token in self._vocabulary.markers or (self._task.settles and token < len(self._vocabulary))
        if is_watched and self._transcript.parser.in_reasoning and decoder.intercepts(token):
            self._note_change()
            return False
        if self._unmasked and not self._fits(token):
            self._unmasked = False
            if token < len(self._vocabulary) and decoder.intercepts(token):
                self._note_change()
            return False
        if token >= len(self._vocabulary) or token in self._refused:
            raise self._broken()
        if self._is_unwanted(token) or self._stands_for_text(token):
            self._refused.add(token)
            return False
        size, was_greedy, was_unmasked = len(self._transcript.tokens), self._transcript.is_greedy, self._unmasked
        self._accept(sample)
        unchanged = self._note_change()
        only_added_it = unchanged == size and len(self._transcript.tokens) == size + 1
        self._unmasked = was_unmasked or (decoder.needs_logits and decoder.asks_model())
        is_same_ask = (self._transcript.is_greedy, self._unmasked) == (was_greedy, was_unmasked)
        return only_added_it and is_same_ask and decoder.needs_logits and not decoder.branches

    def _fits(self, token: int) -> bool:
        return token < len(self._vocabulary) and not (self._transcript.refuses(token) or self._is_unwanted(token))

    def _is_unwanted(self, token: int) -> bool:
        """Whether a rule rejects a token that the grammar allows."""
        return token in self._decoder.banned() or self._decoder.vetoes(token)

    def _stands_for_text(self, token: int) -> bool:
        """The engine's tokenizer may take for text what we know to be a marker."""
        vocabulary, allows = self._vocabulary, self._transcript.allows
        if token not in vocabulary.markers or token in vocabulary.ends or token in self._task.ends:
            return False
        return not allows([token]) and allows(vocabulary.encode(vocabulary.text(token)))

    def _accept(self, sample: Sample) -> None:
        transcript, ends, pieces = self._transcript, self._task.ends, self._vocabulary.pieces
        token, logprob, others = sample
        if token in self._vocabulary.ends and token not in ends and not transcript.allows([token]):
            token = min(ends)  # The engine allows its own end tokens wherever the grammar may end.
        if token in ends and not transcript.matcher.is_accepting():
            raise self._broken()
        likeliest: tuple[Candidate, ...] = ()
        if others:
            best = sorted((id for id in others if id < len(pieces)), key=others.__getitem__, reverse=True)
            likeliest = tuple(Candidate(id, pieces[id], others[id]) for id in best[: self._task.request.logprobs])
        try:
            self._decoder.commit(Pick(token, logprob, likeliest))
        except ConstraintError:
            if transcript.matcher.is_error():
                raise self._broken() from None
            raise

    def _note_change(self) -> int:
        """How many of the decoder's tokens have stayed as they were."""
        self._refused.clear()
        unchanged = self._changes.take()
        self._remainder.rewound(unchanged - len(self._task.prompt))
        return unchanged

    def _broken(self) -> EngineError:
        return EngineError(f"the engine broke the grammar; it must be started with {self._protocol.advice}")

    def _report(self) -> None:
        if not self._task.request.stream or self._decoder.has_chores:
            return
        events = self._decoder.take_events()
        if events and self._decoder.done:  # `Finished` waits for the engine's count of cached tokens.
            self._held = [events.pop()]
        if events:
            self.job.deliver(events)


def _cache_salt(owner: bytes | None) -> str | None:
    """The engine shares cached prompts only among requests with one salt. The library's requests have no owner."""
    if owner is None:
        return secrets.token_hex(16)
    return hashlib.sha256(b"cache_salt" + owner).hexdigest() if owner else None


async def _drain(outputs: AsyncIterator[Chunk], most: int) -> None:
    """A stream that is about to end brings the usage, and leaves its connection fit for reuse."""
    with suppress(EngineError, TimeoutError):
        async with asyncio.timeout(_LAST_WORDS_SECONDS):
            async for output in outputs:
                if output.count > most:  # With no mask, the model may write on after its answer.
                    return
