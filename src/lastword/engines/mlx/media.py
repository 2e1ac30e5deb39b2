"""What differs in a pass whose cells are an image's: their rows, their positions, and what they attend to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from lastword.core.cells import Span, position
from lastword.memory.backend import Run


class Encoded(NamedTuple):
    """A span of an image, as the model reads it."""

    rows: NDArray[np.float32]
    """By depth and cell. The first depth is the model's input, and any others are added after its first layers."""
    places: NDArray[np.int32] | None
    """By axis and cell, for a span that starts at 0. None if the cells stand in a line, as tokens do."""

    @property
    def num_bytes(self) -> int:
        return self.rows.nbytes


class Sight(NamedTuple):
    """The part of a span that one run feeds."""

    rows: mx.array
    places: mx.array | None
    is_indivisible: bool


def sight_of(run: Run, dtype: mx.Dtype) -> Sight | None:
    if not run.media:
        return None
    span, (rows, places), offset = run.media
    cells, start = slice(offset, offset + len(run.cells)), run.position - offset
    places = None if places is None else mx.array(places[:, cells] + start)
    return Sight(mx.array(rows[:, cells]).astype(dtype), places, span.is_indivisible)


def index_at(spans: Sequence[Span], wanted: int) -> int:
    """The cell that has this position, which is in no span. It undoes `cells.position`."""
    return wanted + sum(span.size - span.positions for span in spans if position(spans, span.end) <= wanted)


def rotated(rope: Callable[..., mx.array], heads: mx.array, places: mx.array, config: Mapping[str, Any]) -> mx.array:
    """Qwen's M-RoPE, in which the frequencies take turns among the three axes.

    mlx-lm's `rope` knows one axis, so it rotates every cell as a sequence of its own, once for each axis.
    """
    sections = (config.get("rope_parameters") or config["rope_scaling"])["mrope_section"]
    frequency = np.arange(heads.shape[-1]) % sum(sections)
    cells = heads.transpose(2, 1, 0, 3)
    result = rope(cells, offset=places[0])
    for axis in (1, 2):
        is_its_own = (frequency % 3 == axis) & (frequency < 3 * sections[axis])
        result = mx.where(mx.array(is_its_own), rope(cells, offset=places[axis]), result)
    return result.transpose(2, 1, 0, 3)
