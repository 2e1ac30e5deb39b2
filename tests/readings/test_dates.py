import datetime
import random
import time

import pytest
from babel.dates import format_date, format_time

from lastword.readings.dates import Moment, moment_spans, read_moments

# fmt: off
NOVEMBER_18 = [
    "2009-11-18", "20091118", "2009/11/18", "18.11.2009", "18. 11. 2009", "11/18/09", "18-Nov-09", "18NOV2009",
    "18 November 2009", "Nov. 18, 2009", "November 18th, 2009.", "Wednesday, the 18th of November, 2009",
    "Mittwoch, den 18. November 2009", "le 18 novembre 2009", "18 de noviembre de 2009", "18 listopada 2009 r.",
    "18 ноября 2009 г.", "18 KASIM 2009", "18. marraskuuta 2009", "2009年11月18日(水)", "2009년 11월 18일",
]
READINGS = dict.fromkeys(NOVEMBER_18, "2009-11-18") | {
    "03/04/2025": "2025-03-04 2025-04-03", "Thu 03/04/2025": "2025-04-03", "04/04/2025": "2025-04-04",
    "13/04/2025": "2025-04-13", "04/13/2025": "2025-04-13", "03.04.2025": "2025-04-03", "11/28/25": "2025-11-28",
    "28.11.69": "1969-11-28", "99/11/18": "1999-11-18", "1er août 2020": "2020-08-01",
    "3:30 PM": "15:30:00", "3pm": "15:00:00", "12 a.m.": "00:00:00", "12:05 pm": "12:05:00", "15h30": "15:30:00",
    "15.30 Uhr": "15:30:00", "kl. 15.30": "15:30:00", "at noon": "12:00:00", "午後3時30分": "15:30:00",
    "15:30:01.25Z": "15:30:01.250000+00:00", "15:30 UTC": "15:30:00+00:00", "3pm GMT-5": "15:00:00-05:00",
    "15:30+05:30": "15:30:00+05:30", "15:30:00-05:00": "15:30:00-05:00", "3pm EST": "15:00:00-05:00",
    "2009-11-18T15:30-05:00": "2009-11-18T15:30:00-05:00", "20091118T153000Z": "2009-11-18T15:30:00+00:00",
    "Wed, 18 Nov 2009 15:30:00 -0500": "2009-11-18T15:30:00-05:00", "Wed Nov 18 15:30:00 2009": "2009-11-18T15:30:00",
    "3pm on Nov 18, 2009": "2009-11-18T15:00:00", "18.11.2009 15.30": "2009-11-18T15:30:00",
}
NO_MOMENTS = [
    "", "5", "2009", "18 November", "November 2009", "11/18", "tomorrow", "Monday", "15.30", "25:00", "3:60", "13 am",
    "30 February 2009", "13/13/2025", "2009-13-01", "Monday, 18 November 2009", "18 November 10:30", "5 out of 10",
    "10:00-11:00", "-15:30", "18 pears 2009", "due 2009-11-18", "2009-11-18 5", "2009-11-18 2009-11-19", "10.1.10.12",
    "3pm CST", "November 18, 20", "1/2-2025", "1" * 5000,
]
SPANS = {
    "Dated 18.11.2009.": ["18.11.2009"],
    "5 pears 18 May 2009": ["18 May 2009"],
    "On April 30, 2025 at 3:30 PM, we": ["April 30, 2025", "April 30, 2025 at 3:30 PM", "3:30 PM"],
    "2009-11-18T15:30:00Z": ["2009-11-18", "2009-11-18T15:30:00Z", "15:30:00Z"],
    "Wed, 18 Nov 2009": ["Wed, 18 Nov 2009", "18 Nov 2009"],
    "Mon, 18 Nov 2009": ["18 Nov 2009"],
    "15h30 est": ["15h30"],
    "15:30 am 1.2.2025": ["15:30", "15:30 am 1.2.2025", "1.2.2025"],
    "Open 10:00-11:00.": ["10:00", "11:00"],
    "1/2/2025-3/4/2025": ["1/2/2025", "3/4/2025"],
    "于2009年11月18日发货": ["2009年11月18日"],
    "10.1.10.12 paid 15.30 in May 2009 for 120091118": [],
}
LOCALES = ["en_US", "en_GB", "de", "fr", "es", "it", "pt", "nl", "pl", "ru", "sv", "da", "nb", "fi", "is", "tr", "cs",
           "hu", "zh", "ja", "ko"]
# fmt: on


@pytest.mark.parametrize(("text", "readings"), READINGS.items())
def test_a_moment_is_read(text, readings):
    found = ["T".join(part.isoformat() for part in moment if part) for moment in read_moments(text)]
    assert found == readings.split()


@pytest.mark.parametrize("text", NO_MOMENTS, ids=lambda text: text[:30])
def test_other_text_is_no_moment(text):
    assert read_moments(text) == []


@pytest.mark.parametrize(("text", "spans"), SPANS.items())
def test_spans_are_whole_dates_and_times(text, spans):
    assert [text[start:end] for start, end in moment_spans(text)] == spans


@pytest.mark.parametrize("locale", LOCALES)
def test_what_a_locale_writes_is_read_back_and_found(locale):
    rng = random.Random(locale)
    for _ in range(30):
        date = datetime.date(1970, 1, 1) + datetime.timedelta(rng.randrange(30_000))
        for width in ("medium", "long", "full"):
            text = format_date(date, width, locale)
            assert Moment(date, None) in read_moments(text), text
            assert any(Moment(date, None) in read_moments(text[start:end]) for start, end in moment_spans(text)), text
        clock = datetime.time(rng.randrange(24), rng.randrange(60))
        text = f"{format_date(date, 'long', locale)} {format_time(clock, 'short', locale=locale)}"
        assert read_moments(text) == [Moment(date, clock)], text


def test_every_span_of_random_text_is_read():
    rng = random.Random(1)
    pieces = [*" ,.-+/:Th(\n", " ", " ", "3", "11", "2009", "2009-11-18", "15:30", "Nov", "Wed ", "pm", "UTC", "noon"]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randrange(1, 10)))
        read_moments(text)
        assert all(read_moments(text[start:end]) for start, end in moment_spans(text)), text


@pytest.mark.parametrize("piece", ["1", "1:", "1.", "a", "1 May ", "2009-11-18 15:30 "])
def test_long_runs_take_linear_time(piece):
    began = time.process_time()
    moment_spans(piece * (50_000 // len(piece)))
    assert time.process_time() - began < 2
