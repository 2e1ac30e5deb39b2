"""Notice a model that says the same thing over and over."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from typing import Literal

from lastword.core.vocabulary import Vocabulary

WORDS_SPAN = 256
DATA_SPAN = 4096
"""Numbers, and the items of a list, are often honestly alike."""
REPEATS = 4
CHECK_EVERY = 32
_NEEDLE = 48
_WORD = re.compile(rb"[A-Za-z]{2}|[\x80-\xff]{2}")

Setting = Literal["text", "one value", "items"]
"""Where the recent tokens lie: in free text, inside one string or object, or across the items of a list."""


def is_looping(tokens: Sequence[int], vocabulary: Vocabulary, setting: Setting) -> bool:
    """Whether the tokens end with one unit said verbatim `REPEATS` times or more, over the span for its kind."""
    recent = array("i", tokens[-DATA_SPAN:])
    raw, width = recent.tobytes(), recent.itemsize
    needle, end = raw[-_NEEDLE * width :], len(raw) - width
    for _ in range(REPEATS * 4):
        if len(recent) < WORDS_SPAN or (found := raw.rfind(needle, 0, end)) < 0:
            return False
        period, end = (len(raw) - len(needle) - found) // width, found + len(needle) - width
        unit = vocabulary.decode(recent[-period:])
        suspect = setting == "one value" or (setting == "text" and (unit.isspace() or _WORD.search(unit)))
        span = max(WORDS_SPAN if suspect else DATA_SPAN, REPEATS * period)
        if span <= len(recent) and recent[period - span :] == recent[-span:-period]:
            return True
    return False
