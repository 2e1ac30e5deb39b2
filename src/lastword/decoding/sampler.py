"""Choose a token as llama-server does: penalties, top-k, top-p, min-p, and temperature last."""

from __future__ import annotations

import math
import random
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lastword.core.errors import LastwordError
from lastword.core.request import SAMPLERS, Options

Logits = NDArray[np.float32]
Weights = NDArray[np.floating[Any]]
Ids = NDArray[np.intp]

_ANY_BIT = re.compile(b"[^\0]")
_FEW = 200
_GLANCE = 1024
"""Bytes at the start of a mask, which tell whether it allows most tokens."""
_SHORT_LIST = 1024
_TABLE_ROWS = 32
_SPARE = 8
"""How many of the likeliest tokens a mask may refuse before it has to be applied to all."""
_NEGLIGIBLE = 40.0
"""Tokens this many logits below the best one have, all together, no mass that a draw could hit."""
_BLOCK = 512
_ALMOST_ALL = 1 - 1e-12
BANNED = -1e9
"""Finite, so that the grammar still wins where it allows nothing else."""


class Mask:
    """The tokens that may come next, one bit each."""

    def __init__(self, bits: bytes) -> None:
        self._bits = bytearray(bits)
        self._ids: Ids | None = None

    def __contains__(self, token: int) -> bool:
        return bool(self._bits[token >> 3] >> (token & 7) & 1)

    def __bool__(self) -> bool:
        return _ANY_BIT.search(self._bits) is not None

    def add(self, token: int) -> None:
        self._bits[token >> 3] |= 1 << (token & 7)
        self._ids = None

    def remove(self, token: int) -> None:
        self._bits[token >> 3] &= ~(1 << (token & 7))
        self._ids = None

    @property
    def is_wide(self) -> bool:
        """Most masks allow nearly all tokens or very few."""
        return self._bits.count(0, 0, _GLANCE) < _GLANCE // 2

    def ids(self) -> Ids:
        if self._ids is None:
            words = np.frombuffer(self._bits, np.uint32)
            used = np.flatnonzero(words)
            places = np.flatnonzero(np.unpackbits(words[used].view(np.uint8), bitorder="little"))
            self._ids = used[places >> 5] * 32 + (places & 31)
        return self._ids

    def holds(self, tokens: Ids) -> NDArray[np.bool_]:
        return np.asarray(np.unpackbits(np.frombuffer(self._bits, np.uint8), bitorder="little").take(tokens), np.bool_)

    def only(self, tokens: Iterable[int]) -> Mask:
        """A mask of the same size that allows just these tokens."""
        return Mask.of(tokens, 8 * len(self._bits))

    @staticmethod
    def of(tokens: Iterable[int], num_tokens: int) -> Mask:
        mask = Mask(bytes(-(-num_tokens // 32) * 4))
        mask._ids = np.array(ids := sorted(set(tokens)), np.intp)
        for token in ids:
            mask._bits[token >> 3] |= 1 << (token & 7)
        return mask

    def among(self, ranked: Iterable[tuple[float, int]]) -> list[tuple[float, int]]:
        bits = self._bits
        return [pair for pair in ranked if bits[pair[1] >> 3] >> (pair[1] & 7) & 1]

    def apply(self, logits: Logits) -> Logits:
        allowed = np.unpackbits(np.frombuffer(self._bits, np.uint8), count=len(logits), bitorder="little")
        return np.where(allowed.view(bool), logits, np.float32(-np.inf))

    def best(self, logits: Logits) -> int:
        token = int(logits.argmax())
        return token if token in self else self.top(logits, 1)[0][1]

    def top(self, logits: Logits, count: int) -> list[tuple[float, int]]:
        """The best `count` allowed tokens with their logits, best first; among equals, the lowest id."""
        if self._ids is None and self.is_wide:
            ids = _candidates(logits, count + _SPARE)
            if len(found := self.among(zip(logits.take(ids).tolist(), ids.tolist(), strict=True))) >= count:
                return sorted(found, key=itemgetter(0), reverse=True)[:count]
        ids = self.ids()
        scores = logits[ids]
        best = (-scores).argsort(kind="stable")[:count] if len(ids) <= _SHORT_LIST else top(scores, count)
        return [pair for pair in zip(scores[best].tolist(), ids[best].tolist(), strict=True) if pair[0] != -math.inf]


def top(scores: Logits, count: int) -> Ids:
    ids = _candidates(scores, count)
    return ids[np.argsort(-scores[ids], kind="stable")[:count]]


def _candidates(scores: Logits, count: int) -> Ids:
    """All tokens down to some score, in the order of their ids; at least `count` of them if there are so many.

    With the scores laid out as a table, the columns' maxima give a floor for the best at the cost of one reading.
    """
    width = len(scores) // _TABLE_ROWS
    if width > 2 * count:
        maxima = np.maximum.reduce(scores[: _TABLE_ROWS * width].reshape(_TABLE_ROWS, width))
        maxima.partition(width - count)
        if (floor := maxima[width - count]) > -np.inf:
            ids: Ids = (scores >= floor).nonzero()[0]
            return ids
    if len(scores) > 4 * count and (floor := np.partition(scores, -count)[-count]) > -np.inf:
        return np.flatnonzero(scores >= floor)
    return np.flatnonzero(scores != -np.inf)


class Chain(Protocol):
    """An engine's own samplers, for one sequence."""

    def follow(self, tokens: Sequence[int], unchanged: int) -> None:
        """The first `unchanged` tokens are as they were at the last call."""

    def choose(self, ids: Ids, scores: Logits) -> int: ...

    def weights(self) -> tuple[Ids, Weights]:
        """What the last token was drawn from."""


ChainMaker = Callable[[Options, int], Chain]
"""From a request's options and a seed of 31 bits."""


def needs_a_chain(options: Options) -> list[str]:
    """The options that ask for more than `Sampler` does by itself."""
    active = {
        "dry_multiplier": options.dry_multiplier != 0,
        "xtc_probability": options.xtc_probability > 0,
        "typical_p": options.typical_p < 1,
        "top_n_sigma": options.top_n_sigma > 0,
        "dynatemp_range": options.dynatemp_range > 0,
        "mirostat": options.mirostat > 0,
        "min_keep": options.min_keep > 1,
        "samplers": options.samplers != SAMPLERS,
    }
    return [name for name, is_active in active.items() if is_active]


class Sampler:
    def __init__(
        self, options: Options, bias: Mapping[int, float], choice: int, chains: ChainMaker | None = None
    ) -> None:
        self._options = options
        self._biased = np.fromiter(bias, np.intp)
        self._biases = np.clip(np.fromiter(bias.values(), np.float32), BANNED, -BANNED)
        self._penalised = options.repeat_last_n != 0 and (
            options.repeat_penalty != 1 or bool(options.presence_penalty or options.frequency_penalty)
        )
        self._temperature = max(options.temperature, 1e-6)
        self._floor = math.log(options.min_p) if options.min_p else 2 * BANNED
        self._random = random.Random(None if options.seed == -1 else f"{options.seed}/{choice}")
        self._chain = chains(options, self._random.getrandbits(31)) if chains else None

    def adjust(self, logits: Logits, history: Sequence[int], unchanged: int = 0) -> None:
        """Apply the bias and the penalties in place. So much of `history` is `unchanged` since the last call."""
        options = self._options
        if len(self._biased):
            logits[self._biased] += self._biases
        if self._chain:
            self._chain.follow(history, unchanged)
        elif self._penalised:
            recent = history[-options.repeat_last_n :] if options.repeat_last_n > 0 else history
            ids, counts = np.unique([cell for cell in recent if cell >= 0] or 0, return_counts=True)
            scaled = np.where(
                logits[ids] > 0, logits[ids] / options.repeat_penalty, logits[ids] * options.repeat_penalty
            )
            logits[ids] = scaled - counts * options.frequency_penalty - options.presence_penalty

    def sample(self, logits: Logits, mask: Mask, is_greedy: bool = False) -> int:
        """Each call takes one random number, so drafts cannot change what a seed gives."""
        options = self._options
        if self._chain and not is_greedy:
            return _by_chain(self._chain, mask.apply(logits))
        if is_greedy or options.temperature <= 0 or options.top_k == 1:
            token = mask.best(logits)
            _finite(logits[token])
            return token
        if 0 < options.top_k <= _FEW:
            return self._among_few(mask.top(logits, options.top_k))
        return self._among_many(mask.apply(logits))

    def _among_few(self, ranked: list[tuple[float, int]]) -> int:
        """A pass leaves the caches cold, and then each call into numpy costs more than all of this."""
        options, best = self._options, _finite(ranked[0][0] if ranked else math.nan)
        scores = [score - best for score, _ in ranked]
        mass = list(accumulate(map(math.exp, scores)))
        kept = scores[: bisect_left(mass, options.top_p * _finite(mass[-1])) + 1]
        mass = list(accumulate([math.exp(score / self._temperature) for score in kept if score >= self._floor]))
        return ranked[bisect_left(mass, self._random.random() * mass[-1])][1]

    def drawn_from(self, logits: Logits, mask: Mask, token: int) -> dict[int, float]:
        """The probabilities with which `sample` has just chosen `token`, likeliest first."""
        weights: Weights = np.ones(1)
        ids = np.array([token])
        if self._chain and np.count_nonzero(mask.apply(logits) > logits[token] + BANNED / 2) > 1:
            ids, weights = self._chain.weights()
        elif not self._chain and self._options.temperature > 0:
            ids, weights = self._weights(mask.apply(logits))
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return dict(zip(ids[order].tolist(), (weights[order] / weights.sum()).tolist(), strict=True))

    def _among_many(self, scores: Logits) -> int:
        """A running sum over a whole vocabulary is slow, so a block is drawn first, and then a place in it."""
        ids, weights = self._weights(scores)
        blocks = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), dtype=np.float64)
        point = self._random.random() * blocks[-1]
        block = int(np.searchsorted(blocks, point, side="right"))
        before = blocks[block - 1] if block else 0.0
        mass = np.cumsum(weights[block * _BLOCK :][:_BLOCK], dtype=np.float64)
        share = min((point - before) / (blocks[block] - before), _ALMOST_ALL)
        return int(ids[block * _BLOCK + np.searchsorted(mass, share * mass[-1], side="right")])

    def _weights(self, scores: Logits) -> tuple[Ids, Logits]:
        """`scores` are changed in place."""
        options = self._options
        scores -= _finite(float(scores.max()))
        if options.top_k > 0:
            ids = top(scores, options.top_k)
            ids = ids[: _nucleus(scores[ids], options.top_p, _exp(scores[ids]).sum())]
        elif options.top_p < 1:
            ids = self._nucleus_of_all(scores)
        else:
            return _all_ids(len(scores)), _exp(scores, self._temperature, self._floor)
        return ids, _exp(scores[ids], self._temperature, self._floor)

    def _nucleus_of_all(self, scores: Logits) -> Ids:
        """Only as many tokens are sorted as top-p and min-p can keep."""
        total, count = _exp(scores).sum(), _FEW
        while True:
            ids = top(scores, count)
            size = _nucleus(scores[ids], self._options.top_p, total)
            if size < count or scores[ids[-1]] < self._floor:
                return ids[:size]
            count *= 8


def _nucleus(ranked: Logits, top_p: float, total: float) -> int:
    """How many of the likeliest tokens top-p keeps."""
    if top_p >= 1:
        return len(ranked)
    return min(int(np.searchsorted(np.cumsum(_exp(ranked), dtype=np.float64), top_p * total)) + 1, len(ranked))


def _exp(scores: Logits, temperature: float = 1.0, floor: float = -math.inf) -> Logits:
    """The best score is 0. Those below `floor`, and those too small to count, get no weight."""
    floor = max(floor, -_NEGLIGIBLE * temperature)
    weights: Logits = scores.clip(floor, 0)  # Subnormal results would be slow.
    weights *= np.float32(1 / temperature)
    np.exp(weights, out=weights)
    weights *= scores >= floor
    return weights


@cache
def _all_ids(count: int) -> Ids:
    return np.arange(count)


def _by_chain(chain: Chain, scores: Logits) -> int:
    """It sees what the mask allows. Banned tokens would skew its statistics, so they are a last resort."""
    best = _finite(float(scores.max()))
    ids = np.flatnonzero(scores > best + BANNED / 2)
    return chain.choose(ids, scores[ids] if best > BANNED / 2 else scores[ids] - best) if len(ids) > 1 else int(ids[0])


def _finite(score: float) -> float:
    if not math.isfinite(score):
        raise LastwordError("the model's output is not a number: its file may be damaged")
    return score
