"""Put a page's text into lines. A PDF may draw a table column by column, which parts labels from their amounts."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from lastword.documents.text import BETWEEN_CELLS

_SPACE, _NUMBER_GAP, _CELL_GAP = 0.1, 0.7, 1.4
"""The least gaps before a word, a cell with a number and any cell, in heights of a line. Justified words stand wide."""
_PROSE_CHARACTERS, _PROSE_ROWS = 25, 4


@dataclass(slots=True)
class Run:
    """Text without a wide gap. Its place is measured along and across its own direction, from the top left."""

    text: str
    angle: int
    left: float
    right: float
    middle: float
    height: float
    line: int = -1
    """Its line in the order of drawing. A form's field has none."""

    def take(self, following: Run, space: str) -> bool:
        """Adds the next character if it is near, on either side, since some scripts run from the right."""
        gap = max(following.left - self.right, self.left - following.right)
        if (following.line, following.angle) != (self.line, self.angle) or gap > _NUMBER_GAP * self.height:
            return False
        self.text += space + following.text
        self.left, self.right = min(self.left, following.left), max(self.right, following.right)
        return True


def text_of(runs: list[Run]) -> str:
    """The main direction comes first, and then such text as a watermark or a note up the margin."""
    directions = defaultdict(list)
    for run in runs:
        directions[run.angle].append(run)
    by_length = sorted(directions.values(), key=lambda runs: -sum(len(run.text) for run in runs))
    return "\n\n".join(map(_lines, by_length))


def _lines(runs: list[Run]) -> str:
    rows = _rows(sorted(runs, key=lambda run: run.middle))
    if all(run.line >= 0 for run in runs) and sum(map(_is_prose_in_columns, rows)) >= max(_PROSE_ROWS, len(rows) / 4):
        rows = _rows(runs)  # Columns of prose are drawn in the order in which they are read.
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


def _is_prose_in_columns(row: list[Run]) -> bool:
    return len({run.line for run in row if len(run.text) >= _PROSE_CHARACTERS}) > 1


def _line(row: list[Run]) -> str:
    row = sorted(row, key=lambda run: run.left)
    text = row[0].text
    for before, run in pairwise(row):
        gap = (run.left - before.right) / max(before.height, run.height, 1e-3)
        is_cell = gap >= (_CELL_GAP if run.text[0].isalpha() else _NUMBER_GAP)
        text += (BETWEEN_CELLS if is_cell else "" if abs(gap) < _SPACE else " ") + run.text
    return text
