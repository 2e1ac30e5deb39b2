"""For a scalar that a schema excludes: the rule that it breaks, and the nearest numbers that may be valid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from lastword.schema.multiples import common_multiple, plain
from lastword.schema.numbers import spelled
from lastword.schema.shapes import NUMBERS, Scalar, Shape

_LEAST_DECIMALS = 2
"""An exclusive bound has no nearest number, so one with this many decimals is taken, or as many as were written."""
_TRIED_ON_EACH_SIDE = 3


def nearest_numbers(shapes: Sequence[Shape], number: Decimal) -> list[Decimal]:
    """The nearest first; a tie goes away from zero, as in rounding. They still have to be validated."""
    wanted, decimals = Fraction(number), max(-int(number.as_tuple().exponent), _LEAST_DECIMALS)
    found = {near for shape in shapes if shape.types & NUMBERS for near in _around(shape, wanted, decimals)}
    return [Decimal(plain(near)) for near in sorted(found, key=lambda near: (abs(near - wanted), -abs(near)))]


def _around(shape: Shape, wanted: Fraction, decimals: int) -> Iterator[Fraction]:
    if shape.values is not None:
        yield from (value for _, value in shape.values if isinstance(value, Fraction))
        return
    inside = max(wanted, shape.low.value) if shape.low else wanted
    inside = min(inside, shape.high.value) if shape.high else inside
    steps = (*shape.steps, *([] if "fraction" in shape.types else [Fraction(1)]))
    step = common_multiple(*steps) if steps else Fraction(1, 10**decimals)
    below = math.floor(inside / step)
    yield inside
    yield from ((below + offset) * step for offset in range(-_TRIED_ON_EACH_SIDE, _TRIED_ON_EACH_SIDE + 1))
    if shape.low and shape.high and not steps:
        yield (shape.low.value + shape.high.value) / 2


def broken_rule(shapes: Sequence[Shape], scalar: Scalar) -> str:
    """In the first shape for the scalar's kind of value."""
    value = scalar.value
    shape = next(each for each in shapes if each.types & (NUMBERS if isinstance(value, Fraction) else {"string"}))
    return f"{_keyword(shape, scalar)} at {shape.pointer}" if shape.pointer else _keyword(shape, scalar)


def _keyword(shape: Shape, scalar: Scalar) -> str:
    value, low, high = scalar.value, shape.low, shape.high
    if shape.values is not None:
        return '"enum"'
    if not isinstance(value, Fraction):
        return '"pattern"' if shape.patterns else "the limits"
    if low and (value, False) < low:
        return f'"{"exclusiveMinimum" if low.exclusive else "minimum"}": {spelled(low.value)}'
    if high and (value, high.exclusive) > (high.value, False):
        return f'"{"exclusiveMaximum" if high.exclusive else "maximum"}": {spelled(high.value)}'
    if scalar.type == "fraction" and "fraction" not in shape.types:
        return '"type": "integer"'
    return next((f'"multipleOf": {spelled(step)}' for step in shape.steps if value % step), '"not"')
