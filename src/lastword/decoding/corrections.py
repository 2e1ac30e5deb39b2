"""What the client is told of a value that is not written as the model wrote it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lastword.core.events import Alternative, Source
from lastword.decoding.scanner import Path


@dataclass
class Correction:
    wanted: str | None
    """The model's own text, if it is known."""
    is_overruled: bool
    step: int = 0
    """Going back before this step undoes it."""
    is_written: bool = False
    """Whether lastword wrote `value`. Otherwise the model went on under the mask, or the key was left out."""
    value: Any = None
    is_left_out: bool = False
    p: float | None = None
    """Of the model's own text."""
    alternatives: tuple[Alternative, ...] = ()
    sources: tuple[Source, ...] = ()
    """For a typed quote: each place at which it stands."""
    adds_zone: bool = False


Corrections = dict[tuple[int | None, Path], Correction]
"""By the index of the call, or None for the answer, and the path."""
