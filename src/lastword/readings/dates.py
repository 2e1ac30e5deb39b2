"""Dates and times of day. No part of a reading ever comes from the clock."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from lastword.readings.words import LETTER, fold, plain, tidy


class Moment(NamedTuple):
    date: datetime.date | None
    time: datetime.time | None
    """Has a `tzinfo` only if the text has a zone."""


_LOCALES = "en de de_AT fr es it pt nl pl ru uk cs ro hu el sv da nb fi is tr id zh ja ko"
_FILLERS = "t at on the of le a as am um den der dem el la las il alle ore om op o em dnia r roku feira saat г года в"
_FILLER = frozenset(_FILLERS.split())
_PIVOT = 69  # As in POSIX, 68 is 2068 and 69 is 1969.
# CST, IST and BST are left out: each names several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_HOURS = {"noon": 12, "midday": 12, "midi": 12, "midnight": 0, "minuit": 0, "mitternacht": 0}

_START, _END = r"(?<!\d)(?<!\d[.:])", r"(?![.:]?\d)"
_DAY = rf"(?P<day>\d\d?)(?!\d)(?:(?:st|nd|rd|th|er|ste|de|:?e|\.?[º°]|-?го)(?!{LETTER}))?"
_MONTH = rf"(?<!{LETTER})(?P<month>{LETTER}{{3,14}}+)"
_YEAR = r"(?P<year>[12]\d{3})"
_DATES = [
    *(
        rf"(?<!\d{mark}){_START}(?P<a>\d{{4}}|\d\d?)(?P<mark>{mark})(?P<b>\d\d?){mark}(?P<c>\d{{4}}|\d\d?)(?!{mark}\d){_END}"
        for mark in ("/", "-", r"\.", r"\. ")
    ),
    rf"{_START}(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d){_END}",
    rf"{_START}{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일号]",
    rf"{_START}{_DAY}\.?(?: day of | of | de |[ /-])?{_MONTH}\.?(?: del? |, |[ /-])?'?"
    rf"(?P<year>[12]\d{{3}}|(?<!, )\d\d){_END}",
    rf"{_MONTH}\.?(?: the |  ?|[/-]){_DAY}(?:, ?|[ /-])(?P<year>[12]\d{{3}}|(?<=[/-])\d\d|'\d\d){_END}",
    rf"{_START}{_YEAR}\.?[ /-]{_MONTH}\.?[ /-]{_DAY}{_END}",
]
_TIME = rf"""(?:(?<!{LETTER})(?P<named>(?:12[ ])?(?:{"|".join(_HOURS)}))(?!{LETTER})
  | (?:(?P<lead>\b(?:klo?|godz)\.?|[上下]午|午[前後]|오[전후])[ ]?)?(?P<iso>(?<=\dT))?{_START}(?P<hour>\d\d?)
    (?: (?(iso):?|(?P<mark>[:.]))(?P<minute>\d\d)(?:(?(iso):?|(?P=mark))(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?
      | [ ]?(?P<unit>h(?!{LETTER})|[時时点시])
        (?:[ ]?(?P<minutes>\d\d(?!\d)|\d(?=[分분]))[分분]?(?:[ ]?(?P<seconds>\d\d?)[秒초])?)?
    )?{_END}(?!半)
    # After 15:30, `am` is German for `on`.
    (?:[ ]?(?!(?<=(?:1[3-9]|2\d)[:.]\d\d[ ])am)(?P<half>[ap])(?:\.[ ]?m\.|\.?m(?!{LETTER})))?
    (?:[ ]?(?P<word>uhr|uur|o'clock|hrs|h)(?!{LETTER}))?
)
(?:[ ]?(?P<zone>(?-i:{"|".join(_ZONES)})|utc|gmt|(?<=\d)z)(?!{LETTER}))?
# Without a zone, seconds, a T or a space before it, a hyphen makes a range, as in 10:00-11:00.
(?:(?P<sign>[ ]?\+|[ ]-|(?(zone)-|(?(second)-|(?(iso)-|(?!)))))
   (?P<ahead>(?(zone)\d\d?|\d\d))(?::?(?P<ahead_minutes>[0-5]\d))?{_END}(?![ ]?[ap]m))?"""
# C's asctime and the `date` command put the time before the year.
_ASCTIME = r"\b([A-Z][a-z]{2}  ?\d\d?) (\d\d:\d\d:\d\d(?: [A-Z]{3,4}| [-+]\d{4})?) (\d{4})\b"


@cache
def _patterns() -> tuple[list[re.Pattern[str]], re.Pattern[str]]:
    # Dates are sought by lookahead, so that `5 pears 18` does not hide the date in `5 pears 18 May 2009`.
    dates = [re.compile(f"(?=(?P<all>{date}))", re.IGNORECASE) for date in _DATES]
    return dates, re.compile(_TIME, re.IGNORECASE | re.VERBOSE)


@cache
def _names() -> tuple[dict[str, set[int]], dict[str, set[int]]]:
    """The months and the weekdays that each folded name stands for."""
    from babel import Locale

    months = defaultdict(set, {"mrz": {3}, "maerz": {3}, "setiembre": {9}})
    weekdays = defaultdict(set, {"tues": {1}, "weds": {2}, "thur": {3}, "thurs": {3}})
    for locale in map(Locale.parse, _LOCALES.split()):
        for table, names in ((months, locale.months), (weekdays, locale.days)):
            for context in ("format", "stand-alone"):
                for number, name in (*names[context]["wide"].items(), *names[context]["abbreviated"].items()):
                    table[fold(name).rstrip(".").removesuffix("-feira")].add(number)
    return dict(months), dict(weekdays)


def _valid(*parts: tuple[str, str | int, str]) -> list[datetime.date]:
    dates = []
    for year, month, day in parts:
        year = year.lstrip("'")
        if len(year) in (2, 4) and len(day) <= 2:
            century = 0 if len(year) == 4 else 2000 if int(year) < _PIVOT else 1900
            with suppress(ValueError):
                dates.append(datetime.date(century + int(year), int(month), int(day)))
    return list(dict.fromkeys(dates))


def _dates(found: re.Match[str]) -> list[datetime.date]:
    if "mark" not in found.re.groupindex:
        year, month, day = found.group("year", "month", "day")
        months = [int(month)] if month.isdecimal() else sorted(_names()[0].get(fold(month), ()))
        return _valid(*((year, number, day) for number in months))
    a, b, c, mark = found.group("a", "b", "c", "mark")
    day_first, month_first = _valid((c, b, a)), _valid((c, a, b))
    if mark[0] == ".":
        return day_first or month_first or _valid((a, b, c))
    return list(dict.fromkeys(month_first + day_first if mark == "/" else day_first + month_first)) or _valid((a, b, c))


def _time(found: re.Match[str], dated: bool = False) -> datetime.time | None:
    """The time, if the match is one. Only beside a date is `15.30` a time and not a number."""
    marked = any(found.group("named", "lead", "unit", "half", "word"))
    if not marked and not (found["minute"] and (dated or found["mark"] != ".")):
        return None
    hour = _HOURS.get(fold(found["named"]).removeprefix("12 "), -1) if found["named"] else int(found["hour"])
    half = (found["half"] or found["lead"] or "").lower()
    if half in ("p", "下午", "午後", "오후"):
        hour += 12 * (hour < 12)
    elif half in ("a", "上午", "午前", "오전"):
        hour = hour % 12 if hour <= 12 else -1
    zone = None
    if found["zone"] or found["sign"]:
        ahead = datetime.timedelta(hours=int(found["ahead"] or 0), minutes=int(found["ahead_minutes"] or 0))
        named = datetime.timedelta(hours=_ZONES.get((found["zone"] or "").upper(), 0))
        if ahead > datetime.timedelta(hours=14) or (ahead and named):
            return None
        zone = datetime.timezone(named + (-ahead if "-" in (found["sign"] or "") else ahead))
    minute, second = int(found["minute"] or found["minutes"] or 0), int(found["second"] or found["seconds"] or 0)
    with suppress(ValueError):
        return datetime.time(hour, minute, second, int((found["part"] or "")[:6].ljust(6, "0")), zone)
    return None


def _agreeing(dates: list[datetime.date], rest: str) -> list[datetime.date]:
    """The dates that fit the text around them, which may hold only fillers and their weekday."""
    for word in re.findall(r"[^\s,.()@]+", re.sub(" - |-(?=feira)", " ", rest)):
        if fold(word) not in _FILLER:
            dates = [date for date in dates if date.weekday() in _names()[1].get(fold(word), ())]
    return dates


def _find_dates(text: str) -> Iterator[tuple[int, int, list[datetime.date]]]:
    for pattern in _patterns()[0]:
        for found in pattern.finditer(text):
            if dates := _dates(found):
                yield *found.span("all"), dates


def read_moments(text: str) -> list[Moment]:
    """All readings of the whole text as a date, a time of day or both, likeliest first."""
    text, clock = re.sub(_ASCTIME, r"\1 \3 \2", tidy(text)), _patterns()[1]
    moments = []
    for start, end, dates in _find_dates(text):
        moments += [Moment(date, None) for date in _agreeing(dates, f"{text[:start]}.{text[end:]}")]
        for found in (*clock.finditer(text, 0, start), *clock.finditer(text, end)):
            if time := _time(found, dated=True):
                a, b, c, d = sorted((start, end, *found.span()))
                moments += [Moment(date, time) for date in _agreeing(dates, f"{text[:a]}.{text[b:c]}.{text[d:]}")]
    for found in () if moments else clock.finditer(text):
        before, after = fold(text[: found.start()]).split(), text[found.end() :]
        if _FILLER.issuperset(before) and after in ("", ".") and (time := _time(found)):
            moments.append(Moment(None, time))
    return list(dict.fromkeys(moments))


def moment_spans(text: str) -> list[tuple[int, int]]:
    """The spans that `read_moments` reads, in order. A date with a time gives each alone too."""
    text = plain(text)
    times = [found for found in _patterns()[1].finditer(text) if len(found[0]) < 50 and _time(found)]
    spans = {found.span() for found in times if found["iso"] is None or read_moments(found[0])}
    spans |= {found.span() for found in re.finditer(_ASCTIME, text) if read_moments(found[0])}
    ends, starts = {found.start(): found.end() for found in times}, {found.end(): found.start() for found in times}
    for start, end, dates in _find_dates(text):
        lefts = [start]
        # Weekdays of two letters, such as `to` and `do`, are more often other words.
        day = re.search(
            rf"\b({LETTER}{{3,}})(?:-feira)?\.?,? (?:de[nr] |the |le )?\Z", text[max(0, start - 30) : start]
        )
        if day and fold(day[1]) in _names()[1] and _agreeing(dates, day[1]):
            lefts.append(start - len(day[0]))
        for left in lefts:
            spans.add((left, end))
            for gap in range(20):
                if end + gap in ends and _joins(dates, text[end : end + gap]):
                    spans.add((left, ends[end + gap]))
                if left - gap in starts and _joins(dates, text[left - gap : left]):
                    spans.add((starts[left - gap], end))
    return sorted(spans)


def _joins(dates: list[datetime.date], gap: str) -> bool:
    """Whether the text between a date and a time makes them one moment."""
    return "\n" not in gap and gap != ". " and gap.count("(") == gap.count(")") and bool(_agreeing(dates, gap))
