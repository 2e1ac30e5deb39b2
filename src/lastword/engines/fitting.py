"""Choose what no flag has set so that a model fits: first a smaller context, then experts on the CPU, then layers.

Nothing here computes how much memory a choice takes. Each one that is considered is measured.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

from lastword.scheduler.settings import AUTOMATIC, Placement, Settings

_CONTEXT_STEP = 256


class Shape(NamedTuple):
    context_size: int
    """If memory were no limit."""
    num_layers: int
    """As -ngl counts them, with the output."""
    num_expert_layers: int


class Choice(NamedTuple):
    context_size: int
    placement: Placement


class Fitted(NamedTuple):
    choice: Choice
    fits: bool


Measure = Callable[[Choice], Sequence[int]]
"""The bytes that a choice takes of each budget."""


def fit(shape: Shape, measure: Measure, budgets: Sequence[int], settings: Settings, on_gpus: bool) -> Fitted:
    given, measure = settings.placement, cache(measure)
    may_move = on_gpus and given.gpu_layers == AUTOMATIC and not given.shares
    stages = list(_stages(shape, settings, may_move))
    if choice := _Search(shape, measure, budgets, may_move).best(stages):
        return Fitted(choice, True)
    # A device that is too full for even the smallest choice need not keep the others empty.
    smallest = stages[-1][-1]
    if may_move and len(budgets) > 1:
        choice = _Search(shape, measure, list(map(max, budgets, measure(smallest))), may_move).best(stages)
    return Fitted(choice or smallest, False)


def _stages(shape: Shape, settings: Settings, may_move: bool) -> Iterator[list[Choice]]:
    """All choices, best first. Within a stage, each saves about as much memory as the one before."""
    size, placement = shape.context_size, settings.placement
    yield [Choice(size, placement)]
    if settings.context_size is None and not settings.slot_context and size > (least := settings.fit.least_context):
        sizes = [*range((size - 1) // _CONTEXT_STEP * _CONTEXT_STEP, least, -_CONTEXT_STEP), least]
        yield [Choice(each, placement) for each in sizes]
        size = least
    if not may_move:
        return
    placement = replace(placement, gpu_layers=shape.num_layers)
    # Few experts work on each token, so they cost the least speed on the CPU.
    if counts := range(placement.cpu_expert_layers + 1, shape.num_expert_layers + 1):
        yield [Choice(size, replace(placement, cpu_expert_layers=count)) for count in counts]
        placement = replace(placement, cpu_expert_layers=counts[-1])
    yield [Choice(size, replace(placement, gpu_layers=count)) for count in reversed(range(shape.num_layers))]


class _Search:
    def __init__(self, shape: Shape, measure: Measure, budgets: Sequence[int], may_split: bool) -> None:
        self._num_layers, self._measure = shape.num_layers, measure
        self._may_split = may_split and len(budgets) > 1
        self._budgets = [max(budget, 0) for budget in budgets]
        self._counts = [shape.num_layers * budget // max(sum(self._budgets), 1) for budget in self._budgets]
        """The layers of each device in the last split, from which the next one starts."""

    def best(self, stages: Sequence[Sequence[Choice]]) -> Choice | None:
        split = cache(self._split)
        for choices in stages:
            if choice := _first_fitting(choices, lambda each: self._excess(split(each)), len(choices) - 1):
                return split(choice)
        return None

    def _excesses(self, choice: Choice) -> list[int]:
        return [used - budget for used, budget in zip(self._measure(choice), self._budgets, strict=True)]

    def _excess(self, choice: Choice) -> int:
        """Above 0 if any device is too full. The sum tells better than one device how far the next choice is."""
        excesses = self._excesses(choice)
        return sum(excesses) if max(excesses) <= 0 or sum(excesses) > 0 else max(excesses)

    def _split(self, choice: Choice) -> Choice:
        """Where one device is too full and others have room for the rest, fill each from the last one backwards."""
        excesses = self._excesses(choice)
        # The sum overstates the need if it counts the work buffer of a device that can hold no layer.
        is_hopeless = sum(excesses) > 0 and all(self._budgets)
        if not self._may_split or max(excesses) <= 0 or is_hopeless:
            return choice
        for device in reversed(range(1, len(excesses))):
            self._fill(choice, device)
        return self._with(choice, 1, self._counts[1])

    def _fill(self, choice: Choice, device: int) -> None:
        most = self._layers(choice) - sum(self._counts[device + 1 :])
        options = [self._with(choice, device, count) for count in reversed(range(most + 1))]
        start = max(most - self._counts[device], 0)
        found = _first_fitting(options, lambda each: self._excesses(each)[device], start)
        self._counts[device] = int(found.placement.shares[device]) if found else 0

    def _with(self, choice: Choice, device: int, count: int) -> Choice:
        """With `count` layers on `device`. The first device takes those that the others leave."""
        left, shares = self._layers(choice), [0] * len(self._counts)
        for index in reversed(range(1, len(shares))):
            shares[index] = min(count if index == device else self._counts[index], left)
            left -= shares[index]
        return choice._replace(placement=replace(choice.placement, shares=(left, *shares[1:])))

    def _layers(self, choice: Choice) -> int:
        return self._num_layers if choice.placement.gpu_layers == AUTOMATIC else choice.placement.gpu_layers


def _first_fitting(choices: Sequence[Choice], excess: Callable[[Choice], int], start: int) -> Choice | None:
    """The first whose excess is not above 0, where later ones take less memory.

    The next to be measured is where the line through the last two reaches 0, or else the middle of those left.
    """
    over, fitting = -1, len(choices)
    index, last = start, None
    while fitting - over > 1:
        value = excess(choices[index])
        over, fitting = (index, fitting) if value > 0 else (over, index)
        guess = (over + fitting) // 2 if last else index
        if last and (slope := (value - last[1]) / (index - last[0])) < 0:
            zero = min(max(ceil(index - value / slope), 0), len(choices) - 1)
            guess = zero if over <= zero <= fitting else guess
        index, last = min(max(guess, over + 1), fitting - 1), (index, value)
    return choices[fitting] if fitting < len(choices) else None
