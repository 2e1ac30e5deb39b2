"""Guesses from earlier replies: requests of one kind repeat their layout, their keys and their turns of thought."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from lastword.decoding.transcript import Changes, Transcript
from lastword.drafting.drafts import DraftCosts, Drafting, Guess
from lastword.drafting.owners import PerOwner
from lastword.memory.backend import Output, Run

_ORDERS = (16, 8, 4, 2, 1)
"""How many tokens of context are matched."""
_PLACES = 1 << 19
"""Each takes 14 bytes. A new context replaces the one in its place, so that holds the last 100,000 tokens or so."""
_MOST_COUNTED = 15
_MOST_LEARNED = 64
"""Tokens of one reply in a step."""
_MOST_OFFERED = 2


def _zeros(num_bytes: int) -> memoryview:
    """Mapped pages take no memory until they are used, so an owner with few requests costs little."""
    return memoryview(mmap.mmap(-1, num_bytes))


class Recall:
    """For each context: the token that has mostly followed it, and how often that has proved right and wrong."""

    def __init__(self) -> None:
        self._contexts, self._tokens = _zeros(8 * _PLACES).cast("q"), _zeros(4 * _PLACES).cast("i")
        self._hits, self._misses = _zeros(_PLACES), _zeros(_PLACES)

    def learn(self, before: Sequence[int], token: int) -> None:
        for _, context, place in _places(before):
            hits, misses = self._hits[place], self._misses[place]
            if self._contexts[place] != context:
                self._contexts[place], self._tokens[place], hits, misses = context, token, 1, 0
            elif self._tokens[place] == token:
                hits += 1
            else:
                misses += 1
                if misses > 2 * hits:
                    self._tokens[place], hits, misses = token, 1, min(misses, 2)
            scale = 2 if hits + misses > _MOST_COUNTED else 1
            self._hits[place], self._misses[place] = -(-hits // scale), misses // scale

    def guesses(self, before: Sequence[int], in_data: bool) -> Iterator[Guess]:
        """Those with the best record, and among equals the longest context."""
        found: dict[int, tuple[float, int, int]] = {}
        for order, context, place in _places(before):
            if self._contexts[place] == context:
                hits, token = self._hits[place], self._tokens[place]
                record = hits / (hits + self._misses[place] + 1 + 2 / order), order, hits
                found[token] = max(record, found.get(token, record))
        for token in sorted(found, key=found.__getitem__, reverse=True)[:_MOST_OFFERED]:
            share, order, _ = found[token]
            yield Guess(token, share * share, ("recall", in_data, int(share * 8)), (order, len(found) > 1))


def _places(before: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    for order in _ORDERS:
        context = hash((order, *before[-order:]))
        yield order, context, context % _PLACES


class RecallDrafter:
    def __init__(self) -> None:
        self._recalls = PerOwner(Recall)
        self._changes: WeakKeyDictionary[Transcript, Changes] = WeakKeyDictionary()

    def guess(self, wanted: Sequence[Drafting], costs: DraftCosts) -> list[Iterator[Guess]]:
        return [self._guesses(each.transcript, each.draft.tokens) for each in wanted]

    def _guesses(self, transcript: Transcript, drafted: list[int]) -> Iterator[Guess]:
        if not transcript.task.options.cache_prompt:
            return
        recall, tokens = self._recalls.of(transcript.task), transcript.tokens
        if transcript not in self._changes:
            self._changes[transcript] = transcript.watch()
            self._changes[transcript].unchanged = transcript.task.prompt_size
        first = max(self._changes[transcript].take(), transcript.task.prompt_size, len(tokens) - _MOST_LEARNED)
        for index in range(first, len(tokens)):
            recall.learn(tokens[max(index - _ORDERS[0], 0) : index], tokens[index])
        yield from recall.guesses(tokens[-_ORDERS[0] :] + drafted, transcript.in_data)

    def observe(self, runs: Sequence[Run], output: Output) -> None:
        """It reads only the transcripts' tokens, so the model's passes and memory mean nothing to it."""

    def cut(self, slot: int, size: int) -> None:
        pass

    def copy(self, source: int, target: int) -> None:
        pass
