"""What is kept of one row of logits: the likeliest tokens, allowed and forbidden, with their probabilities."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lastword.decoding.sampler import Logits, Mask, top

_NEGLIGIBLE = 20.0
"""Logits below the best token that is allowed."""
_MOST_KEPT = {True: 24, False: 128}
"""Under a wide mask, and under a narrow one, where each token may begin another label."""
_MOST_FORBIDDEN = 8


class Distribution(NamedTuple):
    allowed: dict[int, float]
    """The likeliest tokens that are allowed, each with its share of all that are."""
    forbidden: dict[int, float]
    """The likeliest others, each with its share of the whole vocabulary."""
    allowed_share: float
    """Of the whole vocabulary."""


def distribution_of(logits: Logits, mask: Mask, chosen: int | None = None) -> Distribution:
    """`chosen` is kept however unlikely it is."""
    best = mask.best(logits)
    is_notable = logits > logits[best] - _NEGLIGIBLE
    if chosen is not None:
        is_notable[chosen] = True
    ids = is_notable.nonzero()[0]
    scores, is_allowed = logits[ids], mask.holds(ids)
    allowed, forbidden = ids[is_allowed], ids[~is_allowed]
    allowed_scores = scores[is_allowed]
    kept = [best, *allowed[top(allowed_scores, _MOST_KEPT[mask.is_wide])].tolist(), best if chosen is None else chosen]
    wished = forbidden[top(scores[~is_allowed], _MOST_FORBIDDEN)].tolist()
    shares, of_all = _shares(logits, kept, allowed_scores), _shares(logits, [best, *wished], scores)
    return Distribution(shares, {token: of_all[token] for token in wished}, of_all[best] / shares[best])


def logprob_of(logits: Logits, token: int) -> float:
    scores = logits - logits.max()
    own = float(scores[token])
    np.maximum(scores, -2 * _NEGLIGIBLE, out=scores)  # Subnormal results would be slow.
    return own - math.log(np.exp(scores, out=scores).sum())


def _shares(logits: Logits, tokens: list[int], scores: Logits) -> dict[int, float]:
    """Of each token, among those that have `scores`."""
    best = scores.max()
    shares = np.exp(logits[tokens].astype(np.float64) - best) / np.exp(scores - best).sum(dtype=np.float64)
    return dict(zip(tokens, shares.tolist(), strict=True))
