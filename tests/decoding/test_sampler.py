"""The sampler against a slow, plain reading of the same rules."""

from collections import Counter

import numpy as np
import pytest

from lastword.core.request import Options
from lastword.decoding.sampler import Mask, Sampler, top

SIZE = 12_032


def mask_of(allowed):
    return Mask(np.packbits(allowed, bitorder="little").tobytes())


def expected_odds(logits, allowed, options):
    ranked = sorted(np.flatnonzero(allowed), key=lambda token: -logits[token])[: options.top_k or None]
    odds = np.exp(logits[ranked].astype(float))
    ranked = ranked[: 1 + int((np.cumsum(odds / odds.sum()) < options.top_p).sum())]
    ranked = [token for token in ranked if np.exp(logits[token] - logits[ranked[0]]) >= options.min_p]
    odds = np.exp(logits[ranked].astype(float) / options.temperature)
    return dict(zip(ranked, odds / odds.sum(), strict=True))


@pytest.mark.parametrize("share", [0.0005, 0.5])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": 3, "top_p": 1, "min_p": 0, "temperature": 3},
        {"top_k": 0, "top_p": 0.7, "min_p": 0},
        {"top_k": 0, "top_p": 1},
        {"top_k": 0, "top_p": 1, "min_p": 0},
        {"top_k": 0, "top_p": 0.9999, "min_p": 0, "temperature": 4},
        {"top_k": 300, "temperature": 2},
    ],
)
def test_samples_follow_the_distribution(settings, share):
    random = np.random.default_rng(1)
    logits, allowed = random.normal(0, 4, SIZE).astype(np.float32), random.random(SIZE) < share
    options = Options(seed=2, **settings)
    sampler, mask = Sampler(options, {}, 0), mask_of(allowed)
    drawn, odds = Counter(sampler.sample(logits, mask) for _ in range(1500)), expected_odds(logits, allowed, options)
    assert drawn.keys() <= odds.keys()
    assert all(abs(drawn[token] / 1500 - chance) < 0.04 for token, chance in odds.items())


@pytest.mark.parametrize("share", [0.002, 0.9])
@pytest.mark.parametrize("levels", [2, 500])
def test_ties_go_to_the_lowest_id_whatever_the_mask(share, levels):
    random = np.random.default_rng(3)
    logits, allowed = random.integers(0, levels, SIZE).astype(np.float32), random.random(SIZE) < share
    allowed[logits.argmax()] = False
    ranked = sorted(np.flatnonzero(allowed).tolist(), key=lambda token: -logits[token])
    assert [token for _, token in mask_of(allowed).top(logits, 10)] == ranked[:10]
    assert mask_of(allowed).best(logits) == ranked[0]


def test_penalties_look_back_over_their_window():
    logits = np.array([4, -4, 4, 4], np.float32)
    options = Options(repeat_penalty=2, frequency_penalty=0.5, presence_penalty=0.25, repeat_last_n=3)
    Sampler(options, {3: 1.0}, 0).adjust(logits, [2, 0, 1, 0])
    assert logits.tolist() == [4 / 2 - 1.25, -4 * 2 - 0.75, 4, 5]


@pytest.mark.parametrize("levels", [3, 100_000])
@pytest.mark.parametrize("best", [0, SIZE // 2, SIZE + 4])
def test_the_likeliest_tokens_are_those_of_a_sort(levels, best):
    logits = np.random.default_rng(5).integers(0, levels, SIZE + 7).astype(np.float32)
    logits[best] = levels
    assert top(logits, 40).tolist() == np.argsort(-logits, kind="stable")[:40].tolist()
