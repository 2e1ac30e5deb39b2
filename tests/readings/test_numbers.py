import random
import time
from decimal import Decimal

import pytest
from babel.numbers import format_currency, format_decimal

from lastword.readings.numbers import number_spans, read_numbers, uses_decimal_comma

# fmt: off
READINGS = {
    "0": "0", "-0": "0", "007": "7", "+5": "5", ".5": "0.5", "5.": "5", "−45.99": "-45.99", "45.99-": "-45.99",
    "(45.99)": "-45.99", "($1,200)": "-1200", "$(1,200)": "-1200", "-$5": "-5", "$-5": "-5", "€ -5": "-5", "- 5": "-5",
    "5 €-": "-5", "$310.00": "310.00", "1,250": "1250", "1,234,567.89": "1234567.89", "1.234.567,89": "1234567.89",
    "12 345,67 EUR": "12345.67", "12\u202f345": "12345", "12\xa0345": "12345", "CHF 1’234.50": "1234.50",
    "1_000": "1000", "12,34,567": "1234567", "12,5": "12.5", "0,125": "0.125", "0.125": "0.125",
    "1234.567": "1234.567", "1.234": "1.234 1234", "1.234 €": "1.234 1234", "١٢٣٫٥": "123.5", "１２": "12",
    "1.5e3": "1500", "1.234e3": "1234", "2E-2": "0.02", "99 kr": "99", "kr. 99": "99", "5 zł": "5", "R$ 5,50": "5.50",
    "US$5": "5", "$5 USD": "5", "5 euros": "5", "12,-": "12", "1.200,- €": "1200", "500円": "500",
    "$1.2M": "1200000", "3k": "3000", "£5m": "5000000", "1.5 million": "1500000", "2 Mio.": "2000000",
    "2,5 Mio. €": "2500000", "3万": "30000", "3万元": "30000", "1/2": "0.5", "1 1/2": "1.5", "½": "0.5", "-2¾": "-2.75",
    "twelve": "12", "Twenty-five": "25", "a hundred and five": "105", "two million three thousand": "2003000",
    "minus four": "-4", "ten dollars": "10", "15%": "15 0.15", "%15": "15 0.15", "0 percent": "0",
    "1234567890123456789012345678901234.5": "1234567890123456789012345678901234.5",
}
NO_NUMBERS = [
    "", ".", "-", "$", "1,2,3", "555 1234", "1,234 567", "1,23,4", "1.2.3", "3 of 5", "12 apples", "3-5", "NaN", "inf",
    "1e999999", "5 m", "5m", "5 km", "1/3", "1/0", "03/04", "1 3/2", "--5", "-5-", "(5", "5)", "$5%", "INV 204", "0x1f",
    "5..", "10²", "one two", "twenty twelve", "hundred", "twenty-first", "2009-11-18", "3万5", "9" * 5000,
]
SPANS = {
    "Total: 1,234.56.": ["1,234.56"],
    "It is -45.99, or -$3.": ["-45.99", "-$3"],
    "Raised $1.2M, then £5m.": ["$1.2M", "1.2M", "£5m"],
    "3-5 of INV-204": ["3", "5", "204"],
    "$5-$10": ["$5", "5", "$10", "10"],
    "5%-10%": ["5", "5%", "10", "10%"],
    "5€-10€": ["5", "5€", "10", "10€"],
    "-$1.2 M at 300 K": ["-$1.2 M", "300", "300 K"],
    "3 250,000": ["3", "3 250,000", "250,000"],
    "1,234.56,2,345.00": ["1,234.56", "2,345.00"],
    "2 150": ["2", "2 150", "150"],
    "2\xa0150 and 3 000": ["2\xa0150", "3 000"],
    "Due 12 345,67 EUR.": ["12 345,67", "12 345,67 EUR"],
    "Qty 2 $5.00": ["2", "$5.00", "5.00"],
    "- 5 m, 12kg": ["5", "12"],
    "Net 45.99- today": ["45.99-"],
    "Loss (1,200) in (2009)": ["(1,200)", "1,200", "2009"],
    "a,1,2,3.5": ["1", "2", "3.5"],
    "Add 1 1/2 cups; 4/5": ["1 1/2", "4", "4/5", "5"],
    "Twenty-five often, the twenty-first": ["Twenty-five"],
    "余额-45.99元": ["-45.99", "-45.99元"],
    "1e999999, v1.2.3, 1 1/3, 1億2000万": [],
}
LOCALES = ["en_US", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "it_IT", "pt_BR", "nl_NL", "pl_PL", "ru_RU", "sv_SE",
           "da_DK", "nb_NO", "fi_FI", "tr_TR", "cs_CZ", "ja_JP", "zh_CN", "ko_KR"]
# fmt: on


@pytest.mark.parametrize(("text", "readings"), READINGS.items())
def test_a_number_is_read_with_its_digits_as_written(text, readings):
    assert [str(value) for value in read_numbers(text)] == readings.split()


@pytest.mark.parametrize("text", NO_NUMBERS, ids=lambda text: text[:20])
def test_other_text_is_no_number(text):
    assert read_numbers(text) == []


def test_a_document_with_a_decimal_comma_changes_the_readings():
    assert read_numbers("1,250", decimal_comma=True) == [Decimal("1.25"), 1250]
    assert read_numbers("1.250", decimal_comma=True) == [1250, Decimal("1.25")]
    assert all(map(uses_decimal_comma, ["Preis: 12,50.", "1.234,567", "0,125 l"]))
    assert not any(map(uses_decimal_comma, ["1,250 or 12.50", "1,2,3", "3, 4", "12,34,567", "1.234"]))


@pytest.mark.parametrize(("text", "spans"), SPANS.items())
def test_spans_cut_no_number(text, spans):
    assert [text[start:end] for start, end in number_spans(text)] == spans


@pytest.mark.parametrize("locale", LOCALES)
def test_what_a_locale_writes_is_read_back_and_found(locale):
    rng = random.Random(locale)
    for _ in range(30):
        value = Decimal(rng.randrange(-(10 ** rng.randrange(2, 12)), 10 ** rng.randrange(2, 12))) / 100
        currency, kind = rng.choice(["USD", "EUR", "GBP", "CHF", "SEK", "BRL"]), rng.choice(["standard", "accounting"])
        for text in (
            format_decimal(value, locale=locale),
            format_currency(value, currency, None, locale, format_type=kind),
        ):
            assert value in read_numbers(text), text
            sentence = f"Sum: {text}; paid."
            found = [read_numbers(sentence[start:end]) for start, end in number_spans(sentence)]
            assert any(value in readings for readings in found), text
            assert "(" in text or all(value in readings for readings in found), text


def test_every_span_of_random_text_is_read():
    rng = random.Random(1)
    pieces = [*"0125 ,.-+()$€%/'ekmM½万\n\xa0", "234", "000", " ", "EUR", "kr", "one", " million"]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randrange(1, 12)))
        read_numbers(text)
        assert all(read_numbers(text[start:end]) for start, end in number_spans(text)), text


@pytest.mark.parametrize("piece", ["1", "1,", "123 ", "1.", "one ", "$", "A", "1/"])
def test_long_runs_take_linear_time(piece):
    began = time.process_time()
    number_spans(piece * (50_000 // len(piece)))
    assert time.process_time() - began < 2
