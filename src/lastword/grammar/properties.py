"""The characters that have a Unicode property, such as a category or a script.

They are asked of the validator's own engine. Any other table is of another Unicode version, and would disagree with it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache

import jsonschema_rs
import numpy as np

from lastword.base.symbols import LAST_CHAR
from lastword.grammar.ranges import Ranges

_BLOCKS = ((0, 0xD800), (0xE000, LAST_CHAR + 1))
"""All code points but the surrogates."""
_LONGEST_STEP = 1 << 14


@lru_cache(maxsize=512)
def having(name: str, *, negated: bool, any_case: bool) -> Ranges | None:
    """What `\\p{name}` matches, or `\\P{name}` if `negated`. None if there is no such property."""
    flags = "(?i)" if any_case else ""
    try:
        all_have, all_lack = (
            jsonschema_rs.Draft202012Validator({"pattern": rf"{flags}^\{sign}{{{name}}}*$"}).is_valid
            for sign in ("Pp" if negated else "pP")
        )
    except ValueError:
        return None
    ranges = []
    for start, stop in _BLOCKS:
        while (start := _end_of_run(all_lack, start, stop)) < stop:
            end = _end_of_run(all_have, start + 1, stop)
            ranges.append((start, end - 1))
            start = end
    return tuple(ranges)


def _end_of_run(holds: Callable[[str], bool], start: int, stop: int) -> int:
    """The first code point from `start` on that fails the test. Steps grow while it holds, and shrink where not."""
    characters, step, growing = _characters(), 1, True
    while step and start < stop:
        end = min(start + step, stop)
        if holds(characters[start:end]):
            start = end
        else:
            growing = False
        step = min(2 * step, _LONGEST_STEP) if growing else step // 2
    return start


@cache
def _characters() -> str:
    return np.arange(LAST_CHAR + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
