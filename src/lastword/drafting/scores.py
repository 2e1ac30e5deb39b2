"""From a network's scores to a guess that the grammar allows."""

from __future__ import annotations

import numpy as np

from lastword.decoding.sampler import Logits
from lastword.drafting.drafts import Drafting, Guess

_PRIOR = 0.7
_NEGLIGIBLE = 6.0
"""In logits, below the best."""
_LEVELS = 5
_DEEPEST_KIND = 4


def usual_guess(source: str, drafting: Drafting, depth: int = 1) -> Guess:
    """Stands for any guess that lies `depth` tokens beyond what the network knows for sure."""
    transcript = drafting.transcript
    return Guess(
        0, _PRIOR, (source, min(depth, _DEEPEST_KIND), transcript.in_data, transcript.task.options.temperature > 0)
    )


def rated(usual: Guess, drafting: Drafting, token: int, scores: Logits) -> Guess:
    """`token` has the best of `scores`. Hit rates go by how sure that is, and by whether another source agrees."""
    best = scores.max()
    confidence = 1 / float(np.exp(scores[scores >= best - _NEGLIGIBLE] - best).sum())
    is_seconded = any(guess.token == token for guess in drafting.offered)
    return usual._replace(token=token, place=(int(confidence * _LEVELS), is_seconded))


def best_allowed(usual: Guess, drafting: Drafting, logits: Logits) -> list[Guess]:
    token = int(logits.argmax())
    if not drafting.lookahead.allows(token):
        logits = drafting.lookahead.mask().apply(logits)
        token = int(logits.argmax())
    return [rated(usual, drafting, token, logits)] if np.isfinite(logits[token]) else []
