"""Check a typed quote against the value that the model writes with no mask.

The choice among spans goes by their first tokens alone. So a model that means `5301.61`, where the text has
`-£5,301.61`, would get any other span that starts with a 5.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from lastword.decoding.searches.values.meanings import Meaning

Readings = tuple[Meaning, ...]
"""Of one span."""


def own_span(
    text: str, readings: Collection[Meaning], spans: Mapping[Readings, Sequence[str]], chosen: Readings | None
) -> Readings | None:
    """The span that the model's own `text` stands for, if any. `chosen` is the one that it began to copy."""
    facts = {meaning.fact for meaning in readings}
    same = [span for span in spans if any(meaning.fact in facts for meaning in span)]
    if chosen and (chosen in same or any(_is_garbled(text, each) for each in spans[chosen] if _is_number(chosen))):
        return chosen
    opposites = {-fact for fact in facts if isinstance(fact, Decimal)}
    return next(iter(same or [span for span in spans if any(meaning.fact in opposites for meaning in span)]), None)


def _is_number(span: Readings) -> bool:
    return isinstance(span[0].fact, Decimal)


def _is_garbled(text: str, span: str) -> bool:
    """A small model that converts `1.234,56` writes `1.23` or `123456`, and still means that span."""
    digits, whole = (re.sub(r"\D", "", each).strip("0") for each in (text, span))
    return bool(digits) and whole.startswith(digits)
