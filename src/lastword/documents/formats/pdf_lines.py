"""Put a page's text into lines. A PDF may draw a table column by column, which parts labels from their amounts."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple
from unicodedata import east_asian_width

from lastword.documents.text import BETWEEN_CELLS

_SPACE, _NUMBER_GAP, _CELL_GAP = 0.1, 0.7, 1.4
"""The least gaps before a word, a cell with a number and any cell, in heights of a line. Justified words stand wide."""
_PROSE_CHARACTERS, _PROSE_LINES = 25, 8
_Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""


class Character(NamedTuple):
    text: str
    """With the space before it, if there is one."""
    box: _Box
    angle: float
    line: int
    """In the order of drawing."""


@dataclass(slots=True)
class Run:
    """Text without a wide gap. Its place is measured along and across its own direction, from the top left."""

    text: str
    direction: int
    left: float
    right: float
    middle: float
    height: float
    line: int
    """A form's field has -1."""


def placed(text: str, box: _Box, angle: float, line: int = -1) -> Run:
    left, bottom, right, top = box
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y, width, height = (left + right) / 2, (bottom + top) / 2, abs(right - left), abs(top - bottom)
    along, reach = x * cos + y * sin, (width * abs(cos) + height * abs(sin)) / 2
    across, thickness = x * sin - y * cos, width * abs(sin) + height * abs(cos)
    return Run(text, _direction(angle), along - reach, along + reach, across, thickness, line)


def runs_of(characters: list[Character]) -> list[Run]:
    angles = defaultdict(list)
    for character in characters:
        angles[_direction(character.angle)].append(character.angle)
    usual = {direction: median_low(each) for direction, each in angles.items()}  # A scan with OCR is a little askew.
    runs: list[Run] = []
    before = None
    for text, box, angle, line in characters:
        new = placed(text, box, usual[_direction(angle)], line)
        if before and _follows(before, new):
            run = runs[-1]
            run.text, run.left, run.right = run.text + text, min(run.left, new.left), max(run.right, new.right)
        else:
            runs.append(replace(new, text=text.lstrip()))
        before = new
    return runs


def _direction(angle: float) -> int:
    return round(angle / 15) % 24


def _follows(before: Run, new: Run) -> bool:
    """On either side, since some scripts run from the right, and in East Asian scripts also below.

    pdfium's lines are not enough: it takes a table's column of single digits for one line.
    """
    gap, height = max(new.left - before.right, before.left - new.right), max(before.height, new.height)
    most_drop = 1.05 if east_asian_width(new.text[-1]) in ("W", "F") else 0.5
    is_near = gap <= _NUMBER_GAP * height and abs(new.middle - before.middle) <= most_drop * height
    return is_near and (new.line, new.direction) == (before.line, before.direction)


def text_of(runs: list[Run]) -> str:
    """The main direction comes first, and then such text as a watermark or a note up the margin."""
    directions = defaultdict(list)
    for run in runs:
        directions[run.direction].append(run)
    by_length = sorted(directions.values(), key=lambda runs: -sum(len(run.text) for run in runs))
    return "\n\n".join(map(_lines, by_length))


def _lines(runs: list[Run]) -> str:
    downwards = sorted(runs, key=lambda run: run.middle)
    rows = _rows(runs if _is_prose_in_columns(downwards) else downwards)
    text = _line(rows[0])
    for above, row in pairwise(rows):
        is_apart = abs(row[0].middle - above[0].middle) > 2 * max(row[0].height, above[0].height)
        text += ("\n\n" if is_apart else "\n") + _line(row)
    return text


def _rows(runs: list[Run]) -> list[list[Run]]:
    rows: list[list[Run]] = []
    for run in runs:
        if rows and abs(run.middle - rows[-1][0].middle) <= min(run.height, rows[-1][0].height) / 2:
            rows[-1].append(run)
        else:
            rows.append([run])
    return rows


def _is_prose_in_columns(downwards: list[Run]) -> bool:
    """Whether much of the page is long lines side by side. Those are drawn in the order in which they are read."""
    lengths: dict[int, int] = {}
    for one, other in pairwise(run for run in downwards if len(run.text) >= _PROSE_CHARACTERS):
        is_beside = max(one.left, other.left) > min(one.right, other.right) and other.middle - one.middle < one.height
        if is_beside and one.line != other.line:
            lengths |= {one.line: len(one.text), other.line: len(other.text)}
    is_much = len(lengths) >= _PROSE_LINES and sum(lengths.values()) >= sum(len(run.text) for run in downwards) / 3
    return is_much and all(run.line >= 0 for run in downwards)


def _line(row: list[Run]) -> str:
    row = sorted(row, key=lambda run: run.left)
    text = row[0].text
    for before, run in pairwise(row):
        gap = (run.left - before.right) / max(before.height, run.height, 1e-3)
        is_cell = gap >= (_CELL_GAP if run.text[0].isalpha() else _NUMBER_GAP)
        text += (BETWEEN_CELLS if is_cell else "" if abs(gap) < _SPACE else " ") + run.text
    return text
