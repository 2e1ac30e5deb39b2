"""Have the model choose among some texts, each taken as a whole, however it cuts them into tokens."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lastword.base.priority import give_way
from lastword.decoding.branch import Branch, Peek
from lastword.decoding.distribution import Distribution
from lastword.decoding.rule import Searching
from lastword.decoding.sampler import Mask
from lastword.decoding.sites import Tail

_MOST_ROUNDS, _PATHS_AT_ONCE = 16, 4
_NEGLIGIBLE = 0.01
"""Of the likeliest path's probability."""
_ENDED = b"\xff"
"""No text holds this byte."""

Options = list[tuple[int, bytes]]
"""The number of a choice, and the bytes of one of its spellings that have yet to come."""


class _Path(NamedTuple):
    p: float
    tokens: tuple[int, ...]
    options: Options

    @property
    def choices(self) -> set[int]:
        return {choice for choice, _ in self.options}


def likeliest(
    tail: Tail, opening: str, choices: Sequence[Sequence[str]], enders: Collection[int], is_whole: bool
) -> Searching[list[float]]:
    """The share of each choice, after the text `opening`, which is a version of the tail's.

    A choice has several spellings, and a token of `enders` ends one. If `is_whole`, a choice counts with the model's
    own probability for all of its text. Otherwise the model only tells the choices apart, in fewer passes.
    """
    transcript = tail.transcript
    vocabulary, (at, rest) = transcript.plan.vocabulary, tail.split(opening)
    options = [(number, vocabulary.exact(text)) for number, texts in enumerate(choices) for text in texts]
    paths, shares = [_Path(1.0, tuple(vocabulary.encode(rest)), options)], [0.0] * len(choices)
    room = transcript.task.context_size - len(transcript.task.prompt) - at
    is_whole &= transcript.task.gives_logits
    is_decided = False
    for _ in range(_MOST_ROUNDS if len(choices) > 1 else 0):
        paths.sort(key=lambda path: -path.p)
        # The search is over when the open paths could not lift another choice to the first place.
        best = max(range(len(shares)), key=shares.__getitem__)
        rival = max(shares[:best] + shares[best + 1 :]) + sum(path.p for path in paths if path.choices != {best})
        chosen = [path for path in paths[:_PATHS_AT_ONCE] if path.p >= _NEGLIGIBLE * paths[0].p]
        if (is_decided := shares[best] > rival) or not chosen or any(len(path.tokens) >= room for path in chosen):
            break
        steps = [_steps(path.options, vocabulary.ids, enders) for path in chosen]
        masks = (Mask.of(step, len(vocabulary)) for step in steps)
        outcomes = yield [Branch(at, path.tokens, Peek(mask)) for path, mask in zip(chosen, masks, strict=True)]
        del paths[: len(chosen)]
        for path, step, outcome in zip(chosen, steps, outcomes, strict=True):
            for following, has_ended in _extended(path, step, outcome.distributions[0], is_whole):
                if has_ended or (not is_whole and len(following.choices) == 1):
                    shares[min(following.choices)] += following.p
                else:
                    paths.append(following)
    # An open path's probability is only an upper bound for a whole text's, so it must not choose the winner.
    if is_decided or not (is_whole and any(shares)):
        for path in paths:
            for choice in (among := path.choices):
                shares[choice] += path.p / len(among)
    total = sum(shares)
    return [share / total if total else 1 / len(shares) for share in shares]


def _steps(options: Options, ids: dict[bytes, int], enders: Collection[int]) -> dict[int, Options]:
    """For each token that may come next, the options that are left after it. An ended option has the bytes `_ENDED`."""
    steps: dict[int, Options] = defaultdict(list)
    for choice, rest in options:
        give_way()
        for size in range(1, len(rest) + 1):
            if (token := ids.get(rest[:size])) is not None:
                steps[token].append((choice, rest[size:]))
    ended = [(choice, _ENDED) for choice, rest in options if not rest]
    return {**dict.fromkeys(enders if ended else (), ended), **steps}


def _extended(
    path: _Path, steps: dict[int, Options], distribution: Distribution, is_whole: bool
) -> list[tuple[_Path, bool]]:
    scale = path.p * (distribution.allowed_share if is_whole else 1.0)
    return [
        (_Path(scale * share, (*path.tokens, token), steps[token]), steps[token][0][1] == _ENDED)
        for token, share in distribution.allowed.items()
        if token in steps
    ]
