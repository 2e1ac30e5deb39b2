"""What the schema of a Python type lets the model write, Pydantic accepts."""

import json
import random
from datetime import date, datetime, time
from decimal import Decimal
from enum import IntEnum, StrEnum
from fractions import Fraction
from ipaddress import IPv4Interface
from typing import Annotated, Any, Literal, Optional

import pydantic
import pytest
from pydantic import BaseModel, Field
from support.grammars import Language, compiled
from typing_extensions import TypeAliasType

from lastword import Quote, RequestError
from lastword.grammar.walk import Walker
from lastword.library.python_types import PythonType
from lastword.library.tools import parse_tools
from lastword.schema.syntax import SPACED


class Level(IntEnum):
    LOW = 1
    HIGH = 2


Price = Annotated[Decimal, Field(max_digits=5, decimal_places=2, gt=0)]
UUID = '"0b7a3c1e-9f2d-{}c6a-8b1e-2f3a4b5c6d7e"'
TYPES = [
    (Decimal, "1234.50", '"$1,234.50"'),
    (Decimal, '"1234.50"', '"1,234.50"'),
    (Price, "999.90", "1000"),
    (Price, "0.01", "0.001"),
    (Annotated[Decimal, Field(max_digits=3)], "1.25", "12.25"),
    (Annotated[Decimal, Field(ge=1)], "1", '"0"'),
    (dict[int, bool], '{"-3": true}', '{"a": true}'),
    (dict[Decimal, bool], '{"1.5": true}', '{"a": true}'),
    (dict[bool, bool], '{"true": true}', '{"a": true}'),
    (dict[Level, bool], '{"2": true}', '{"3": true}'),
    (dict[Annotated[str, Field(pattern="^a$")], bool], '{"a": true}', '{"b": true}'),
    (pydantic.NaiveDatetime, '"2026-03-14T09:30:00"', '"2026-03-14T09:30:00Z"'),
    (pydantic.AwareDatetime, '"2026-03-14T09:30:00Z"', '"2026-03-14T09:30:00"'),
    (datetime, '"2026-03-14T09:30:00"', '"2026-02-30T09:30:00"'),
    (datetime, '"2026-03-14T09:30:00+01:00"', '"2026-03-14"'),
    (time, '"15:30:00"', '"24:30:00"'),
    (time, '"15:30:00Z"', '"3:30 PM"'),
    (dict[time, bool], '{"15:30:00": true}', '{"a": true}'),
    (pydantic.UUID4, UUID.format(4), UUID.format(1)),
    (pydantic.IPvAnyAddress, '"::1"', '"home"'),
    (IPv4Interface, '"10.0.0.1/8"', '"10.0.0.1/33"'),
    (pydantic.Base64Bytes, '"dGlkZQ=="', '"tides"'),
    (Fraction, '"1/3"', '"1/0"'),
    (complex, '"1.5-2j"', '"one"'),
]


@pytest.mark.parametrize(("annotation", "good", "bad"), TYPES)
def test_pydantic_accepts_what_the_grammar_allows(annotation, good, bad):
    kind, walker = PythonType(annotation), Walker(1_000_000)
    language = Language(compiled(kind.schema, SPACED).expr)
    assert (good in language, bad in language) == (True, False)
    kind.parse(good)
    for seed in range(8):
        start, _ = language.walk(random.Random(seed), 30)
        kind.parse(start + walker.shortest(walker.after(language.expr, start)))


def test_a_url_is_held_to_its_schemes():
    language = Language(compiled(PythonType(pydantic.HttpUrl).schema).expr)
    assert [f'"{url}"' in language for url in ("https://a.example/b", "ftp://a.example", "http:")] == [
        True,
        False,
        False,
    ]


class Fee(BaseModel):
    kind: Literal["fee"]
    amount: Decimal


class Rate(BaseModel):
    kind: Literal["rate"]
    amount: float


class Bill(BaseModel, strict=True):
    total: Decimal | None = Field(alias="a/b é")
    price: Price
    lines: list[Annotated[Fee | Rate, Field(discriminator="kind")]]
    either: Decimal | str
    anything: Any
    parts: dict[str, "Bill"] = {}


def test_decimals_keep_their_digits_and_other_numbers_stay_floats():
    lines = '[{"kind": "fee", "amount": 0.10}, {"kind": "rate", "amount": 0.10}]'
    fields = f'"a/b é": 12345678901234567.89, "price": 19.90, "lines": {lines}, "either": 1.5, "anything": 1.50'
    kind = PythonType(Bill)
    whole = kind.parse(f'{{{fields}, "parts": {{"first": {{{fields}}}}}}}')
    for bill in (whole, whole.parts["first"]):
        values = [bill.total, bill.price, *(line.amount for line in bill.lines), bill.either, bill.anything]
        assert repr(values) == (
            "[Decimal('12345678901234567.89'), Decimal('19.90'), Decimal('0.10'), 0.1, Decimal('1.5'), 1.5]"
        )
    assert "x-" not in json.dumps(kind.schema)


def test_a_time_with_no_zone_keeps_none():
    assert PythonType(time).parse('"15:30:00"') == time(15, 30)
    assert PythonType(datetime).parse('"2026-03-14T15:30:00"').tzinfo is None


class Port(StrEnum):
    BREST = "Brest"
    CORK = "Cork"


def members(schema):
    """Without what only documents them, and with any pattern as `True`."""
    kept = ("type", "format", "minimum", "enum", "x-quote")
    return [
        {key: each[key] for key in kept if key in each} | ({"pattern": True} if "pattern" in each else {})
        for each in schema.get("anyOf", [schema])
    ]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (str, [{"type": "string"}]),
        (int, [{"type": "integer"}]),
        (float, [{"type": "number"}]),
        (Decimal, [{"type": "number"}]),
        (TypeAliasType("Money", Decimal), [{"type": "number"}]),
        (Annotated[Decimal, Field(ge=0)], [{"type": "number", "minimum": 0}]),
        (date, [{"type": "string", "format": "date"}]),
        (time, [{"type": "string", "format": "time"}, {"type": "string", "pattern": True}]),
        (datetime, [{"type": "string", "format": "date-time"}, {"type": "string", "pattern": True}]),
        (pydantic.AwareDatetime, [{"type": "string", "format": "date-time"}]),
        (int | str, [{"type": "integer"}, {"type": "string"}]),
        (Port, [{"type": "string", "enum": ["Brest", "Cork"]}]),
    ],
)
def test_a_quote_lands_on_each_member_but_null(kind, expected):
    expected = [each | {"x-quote": True} for each in expected]
    optional = [*expected, {"type": "null"}]
    fields = {
        "one": (Annotated[kind, Quote], expected),
        "outer": (Annotated[Optional[kind], Quote()], optional),  # noqa: UP045
        "inner": (Annotated[kind, Quote] | None, optional),
    }
    model = pydantic.create_model("Quoted", plain=kind, **{name: (hint, ...) for name, (hint, _) in fields.items()})
    schema = PythonType(model).schema
    for name, (_, wanted) in fields.items():
        assert members(schema["properties"].pop(name)) == wanted, name
    assert "x-quote" not in json.dumps(schema)


@pytest.mark.parametrize(
    "kind",
    [
        *(Annotated[kind, Quote] for kind in (bool, None, Any, list[str], Fee, Bill, str | bool, Fee | None)),
        dict[Annotated[int, Quote], str],
    ],
)
def test_a_quote_on_another_type_is_an_error(kind):
    def function(argument: kind): ...

    with pytest.raises(RequestError, match=r"^Quote: "):
        PythonType(kind)
    with pytest.raises(RequestError, match="Quote: "):
        parse_tools([function])
