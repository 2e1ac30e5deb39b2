"""What a text that the model wrote may mean at one place of a schema."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from lastword.readings.dates import Moment, moment_spans, read_moments
from lastword.readings.numbers import number_spans, read_numbers
from lastword.readings.words import label_key, read_boolean
from lastword.schema.places import Values
from lastword.schema.shapes import NUMBERS

Value = str | bool | Decimal | None
_SHORTEST_CODE = 7
"""Letters and digits. In a shorter text, such as `3-5`, a separator is likely to carry meaning."""


class Meaning(NamedTuple):
    """One reading of a text."""

    spellings: tuple[Value, ...]
    """JSON values that all say this. The first valid one is written."""
    fact: Decimal | Moment | None = None
    """A number, date or time, as it may stand in the messages."""
    is_partial: bool = False
    """Whether it leaves out a part of the text, such as a unit."""


def meanings(text: str, values: Values, decimal_comma: bool) -> Iterator[list[Meaning]]:
    """Groups of readings, the plainest first. Within a group, the text alone does not tell which one is meant."""
    types = values.types
    if types & NUMBERS:
        yield numbers(text, decimal_comma)
    if "string" in types:
        yield [Meaning((text, text.strip()))]
        key = label_key(text)
        labels = (label.value for label in values.labels)
        yield [Meaning((label,)) for label in labels if isinstance(label, str) and key and label_key(label) == key]
    if "boolean" in types and (truth := read_boolean(text)) is not None:
        yield [Meaning((truth,))]
    if "string" in types:
        yield moments(text, values)
        yield (as_numbers := numbers(text, decimal_comma))
        yield [Meaning(_in_other_forms(text, has_separators=not as_numbers))]
    if types & NUMBERS:
        yield _partial([numbers(part, decimal_comma) for part in _parts(text, number_spans(text))])
    if values.moment_formats:
        yield _partial([moments(part, values) for part in _parts(text, moment_spans(text))])


def numbers(text: str, decimal_comma: bool) -> list[Meaning]:
    return [Meaning(_number_spellings(number), number) for number in read_numbers(text, decimal_comma)]


def _number_spellings(number: Decimal) -> tuple[Value, ...]:
    """With the zeros that were written, without them, and as a string for a pattern or a label."""
    plain = f"{number:f}"
    short = plain.rstrip("0").rstrip(".") if "." in plain else plain
    whole, _, decimals = short.partition(".")
    return number, Decimal(short), plain, short, f"{whole}.{decimals:0<2}" if decimals else short


def moments(text: str, values: Values) -> list[Meaning]:
    found = (_moment(moment, values.moment_formats) for moment in read_moments(text))
    return [meaning for meaning in found if meaning.spellings]


def _moment(moment: Moment, formats: frozenset[str]) -> Meaning:
    """A time with no zone gets UTC only where the schema demands a zone. See `adds_zone`."""
    date, time = moment
    if date and time and formats in ({"date"}, {"time"}):
        part = Moment(date, None) if "date" in formats else Moment(None, time)
        return _moment(part, formats)._replace(is_partial=True)
    if date and not time and formats == {"date-time"}:
        return _moment(Moment(date, datetime.min.time()), formats)._replace(fact=moment, is_partial=True)
    if not time:
        return Meaning((date.isoformat(),) if date and formats != {"time"} else (), moment)
    if not date and formats and "time" not in formats:
        return Meaning((), moment)
    day = f"{date.isoformat()}T" if date else ""
    spellings = [time.isoformat(), time.replace(tzinfo=time.tzinfo or UTC).isoformat()]
    spellings[1:1] = [] if time.second or time.microsecond else [time.isoformat("minutes")]
    return Meaning(tuple(day + each.replace("+00:00", "Z") for each in spellings), moment)


def adds_zone(meaning: Meaning, value: Value) -> bool:
    fact = meaning.fact
    return isinstance(fact, Moment) and not (fact.time and fact.time.tzinfo) and str(value).endswith("Z")


def _in_other_forms(text: str, has_separators: bool) -> tuple[Value, ...]:
    """For a pattern: the same letters and digits in another case, or run together."""
    joined = re.sub(r"[\s()-]", "", text)
    forms = (text.strip(), joined) if has_separators and len(joined) >= _SHORTEST_CODE else (text.strip(),)
    return tuple(spelled for form in forms for spelled in (form, form.upper(), form.lower()))


def _parts(text: str, spans: list[tuple[int, int]]) -> list[str]:
    """The spans that lie inside no other."""
    inner = {one for one in spans for other in spans if one != other and other[0] <= one[0] and one[1] <= other[1]}
    return [text[start:end] for start, end in spans if (start, end) not in inner]


def _partial(found: list[list[Meaning]]) -> list[Meaning]:
    """`25 years` may mean 25, but `3 of 5` has no one number."""
    return [meaning._replace(is_partial=True) for meaning in found[0]] if len(found) == 1 else []


def as_json(value: Value) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
