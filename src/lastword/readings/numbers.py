"""Numbers and amounts. One pattern finds a number with its signs and units; its separators are judged afterwards."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache

from lastword.readings.words import LETTER, plain, tidy

_SCALE_NAMES = {
    2: "hundred",
    3: "k thousand tsd tausend tys тыс 千 천",
    4: "万 萬 만",
    5: "lakh lakhs",
    6: "m mn mln mio million millions millionen millón millones milione milioni milhão milhões miljoen млн 百万",
    7: "crore crores 千万",
    8: "亿 億 억",
    9: "b bn mrd mld billion milliard milliards milliarde milliarden miliardi miljard млрд",
    12: "tn trillion 万亿 兆",
}
_SCALES = {name: power for power, names in _SCALE_NAMES.items() for name in names.split()}
_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ONES += " seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_ONES.split())} | {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SYMBOL = "[$¢£¤¥֏؋৳฿៛\u20a0-\u20c0﷼＄￡￥￦]"
_SHORT_CURRENCY = r"(?i:kr|s?fr|rs|rp|zł|kč|usd|eur|gbp|chf|руб|грн)|RMB|RM|TL|Ft"
_CURRENCY_WORD = (
    r"(?:us )?dollars?|euros?|pounds?|yen|yuan|francs?|franken|pesos?|rupees?|ro?ubles?|kron(?:a|e|er|or)|reais|lira"
    r"|lei|dólares|złotych|zlotys?|рубл(?:ь|я|ей)|евро"
)
_MAX_EXPONENT = 308  # A client that parses JSON into doubles can hold no more.


def _style(group: str, point: str) -> re.Pattern[str]:
    thousands = rf"(?!0)\d{{1,3}}(?P<group>[{group} '_])\d{{3}}(?:(?P=group)\d{{3}})*"
    indian = r"|(?!0)\d\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    return re.compile(rf"(?P<whole>\d*|{thousands}{indian})(?:[{point}](?P<part>\d+))?")


_POINT, _COMMA = _style(",", "."), _style(".", ",")


@cache
def _amount() -> re.Pattern[str]:
    from babel.numbers import list_currencies

    code = rf"(?=[A-Z]{{3}})(?:{'|'.join(sorted(list_currencies()))})"
    before = rf"(?:{code} ?|[A-Z]{{1,3}})?{_SYMBOL}|{code}|(?:{_SHORT_CURRENCY})\.?"
    after = (
        rf"[A-Z]{{0,3}}{_SYMBOL}(?!\d)(?: ?(?:{code}|US|CA|AU|GB)\b)?|[元円원]"
        rf"|(?:{code}|{_SHORT_CURRENCY}|(?i:{_CURRENCY_WORD}))(?!{LETTER})"
    )
    scale = "|".join(name + rf"(?!{LETTER})" * (name < "\u2e80") for name in sorted(_SCALES, key=len, reverse=True))
    word = rf"(?:{'|'.join(_WORDS)}|hundred|thousand|[mb]illion|trillion)\b"
    # The body takes all that belongs to the number, even what cannot be read, so that no span is a part of one.
    return re.compile(
        rf"""(?P<open>\()?
        (?P<sign>(?<![\d%)+-])(?<!{LETTER})(?<!{_SYMBOL})[-+]|(?<!{LETTER})(?i:minus|negative)[ ])?
        (?:(?<!{LETTER})(?P<before>{before.replace(" ", "[ ]")}|(?<!\d)%(?=\d))[ ]?(?P<inner>[-+(])?)?
        (?P<body>
            (?P<fraction>(?<![\d/])(?:\d+[ ])?[1-9]\d{{0,2}}/[1-9]\d{{0,2}}(?![.,/]?\d)|(?:\d+[ ]?)?[¼-¾⅐-⅞])
          | (?P<digits>(?:\d{{1,3}}(?:[ ]\d{{3}}(?!\d))+|\d+|(?<![\w.,)])\.\d+)(?:[.,'_千万萬億亿만억]\d+)*)
            (?:[eE](?P<exponent>[-+]?\d+))?
          | (?<!\w)(?i:(?P<words>(?:a[ ](?=hundred|thousand|[mb]illion))?{word}
                (?:(?:[ -]|(?<=dred|sand|lion)[ ]and[ ]|[ ]point[ ]){word})*)
                (?P<unread>-(?:first|second|thirds?|half|quarters?|[a-z]+ths?)\b|[ ]and[ ]a[ ]half)?)
        )
        (?P<dash>[.,]--?(?!\w))?
        (?:(?=[ ]?[^\W\d])[ ]?(?P<scale>(?i:{scale}))(?:\.(?=[ ](?:{_SYMBOL}|{code}|Euro|руб|zł)))?)?
        (?=(?P<tail>
            (?P<early>-(?![\w-]|{_SYMBOL}|[ ]\d)|\))?
            (?:[ ]?(?![\d ])(?P<after>(?P<percent>%|(?i:per[ ]?cent|prozent)\b)|{after.replace(" ", "[ ]")}))?
            (?P<late>-(?![\w-]|{_SYMBOL}|[ ]\d)|\))?
        ))""",
        re.VERBOSE,
    )


def _spelled(words: list[str]) -> int | None:
    """The value of English number words, if they are in a proper order."""
    for name in ("trillion", "billion", "million", "thousand", "hundred"):
        if name in words:
            at, unit = words.index(name), int(10 ** _SCALES[name])
            count, rest = _spelled(words[:at]), _spelled(words[at + 1 :]) if words[at + 1 :] else 0
            return (
                count * unit + rest if count and count < min(unit, 1000) and rest is not None and rest < unit else None
            )
    match [_WORDS.get(word) for word in words]:
        case [value]:
            return value
        case [int(tens), int(ones)] if tens >= 20 and 0 < ones < 10:
            return tens + ones
    return None


def _fraction(text: str) -> list[Decimal]:
    text = plain(unicodedata.normalize("NFKC", re.sub("(?=[¼-¾⅐-⅞])", " ", text)))
    *whole, above, below = map(int, text.replace("/", " ").split())
    value = sum(whole) + Fraction(above, below)
    if (whole and above >= below) or 10**10 % value.denominator:
        return []
    return [Context(prec=200).divide(value.numerator, value.denominator)]


def _magnitudes(found: re.Match[str], decimal_comma: bool) -> list[Decimal]:
    if found["fraction"]:
        return _fraction(found["fraction"])
    if found["words"]:
        value = _spelled(
            [word for word in re.split("[ -]", re.sub("^a ", "one ", found["words"].lower())) if word != "and"]
        )
        return [] if value is None or found["unread"] else [Decimal(value)]
    styles = (_COMMA, _POINT) if decimal_comma else (_POINT, _COMMA)
    readings = [reading for style in styles if (reading := style.fullmatch(found["digits"]))]
    if found["dash"]:
        readings = [reading for reading in readings if not reading["part"]]
    elif found["exponent"]:
        readings = [reading for reading in readings if not reading["group"]]
    elif "," in found["digits"] and not decimal_comma:
        del readings[1:]
    return [Decimal(re.sub(r"\D", "", reading["whole"]) + "." + (reading["part"] or "")) for reading in readings]


def _shift(value: Decimal, power: int) -> Decimal:
    """Exactly `value` times a power of ten, with no exponent on a whole number."""
    return Decimal(f"{Decimal(f'{value:f}e{power}'):f}") if power else value


def read_numbers(text: str, decimal_comma: bool = False) -> list[Decimal]:
    """All readings of the whole text, likeliest first. `decimal_comma` says that its document writes one."""
    text = re.sub(r"^([-+]) ", r"\1", tidy(text)).removesuffix(".")
    found = _amount().match(text)
    if not found or found.end("tail") < len(text):
        return []
    if found["scale"] in ("m", "b") and not (found["before"] or found["after"]):  # Metres or bits.
        return []
    signs = "".join(found[name] or "" for name in ("open", "sign", "inner", "early", "late")).lower()
    percent = found["percent"] or found["before"] == "%"
    power = int(found["exponent"] or 0) + _SCALES.get((found["scale"] or "").lower(), 0)
    if signs not in ("", "+", "-", "()", "(-)", "minus ", "negative ") or abs(power) > _MAX_EXPONENT:
        return []
    if (percent and found["before"] and found["after"]) or (found["scale"] and found["scale"].lower() not in _SCALES):
        return []
    values = [_shift(value, power) for value in _magnitudes(found, decimal_comma)]
    if percent:
        values += [_shift(value, -2) for value in values]
    return list(dict.fromkeys(value.copy_negate() if value and signs not in ("", "+") else value for value in values))


def uses_decimal_comma(text: str) -> bool:
    """Whether the text has a number that can only be read with a decimal comma."""
    runs = re.findall(r"\d+(?:[.,']\d+)*", plain(text))
    return any("," in run and _COMMA.fullmatch(run) and not _POINT.fullmatch(run) for run in runs)


def _variants(found: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The number with and without its currency and parentheses, but never without its sign or scale."""
    body, signed = found["body"], found["sign"] or found["inner"]
    starts = {found.start("sign" if found["sign"] else "before" if found["before"] else "body")}
    if found["before"] and not found["sign"]:
        starts.add(found.start("inner" if found["inner"] else "body"))
    if found["inner"] == "-" and found["before"] == found["after"]:  # A range, as in `5€-10€`.
        starts = {found.start("body")}
    ends = {found.end(), found.end("after")} - {-1}
    if found["scale"] and not (found["before"] or found["after"]) and re.search(r"( [a-zA-Z]|\d[mb])$", found[0]):
        ends.add(found.end("body"))  # In `300 K`, the letter may be a unit.
    for mark in ("early", "late"):
        if found[mark] == "-" and not signed:
            whole = ends if body.isdecimal() and not found["after"] else set()  # As in `3- or 4-year`.
            ends = whole | {found.end(mark), max(found.end(mark), found.end("after"))}
        elif found[mark] == ")" and (found["before"] or found["after"] or not body.isdecimal() or len(body) == 3):
            ends.add(found.end(mark))  # An amount in parentheses may be negative; a year or a footnote is not.
            starts |= {found.start()} if not found["words"] and not found["sign"] else set()
    return ((start, end) for start in starts for end in ends)


def _is_simple(found: re.Match[str]) -> bool:
    """Whether all variants are sure to be readable. Most are, and reading each takes twice as long."""
    digits, extras = (
        found["digits"],
        found.group("open", "inner", "exponent", "dash", "scale", "percent", "early", "late"),
    )
    if not digits or len(digits) > 80 or any(extras) or found["before"] == "%" or len(found["sign"] or "") > 1:
        return False
    return bool(_POINT.fullmatch(digits) or _COMMA.fullmatch(digits))


def _in_doubt(written: str) -> bool:
    """Whether a number may also be several, as `2 150` and the score `4/5` may."""
    return bool(re.fullmatch(r"\d+(?: [1-9]\d\d)+(?:\.\d+|(?:,\d{3})+(?:\.\d+)?)?|\d+/(?!(?:2|4|8|16)$)\d+", written))


def number_spans(text: str) -> list[tuple[int, int]]:
    """The spans that `read_numbers` reads and that cut no number, in order."""
    readable = cache(lambda written: bool(read_numbers(written)))
    spans: set[tuple[int, int]] = set()
    flat = plain(text)
    apart = list(flat)
    for second in (False, True):
        for found in _amount().finditer(flat):
            body, (start, end) = found["body"], found.span("body")
            if found[0].isdecimal() and not found["tail"] and len(body) <= 80:
                spans.add((start, end))
                continue
            simple = _is_simple(found)
            good = [(left, right) for left, right in _variants(found) if simple or readable(flat[left:right])]
            spans.update(good)
            # The second pass reads the parts of what may be a row of numbers, as in `1,2,3`.
            if not second and ((found["digits"] and not good) or _in_doubt(text[start:end])):
                apart[start:end] = re.sub(" " if " " in body else r"/|,(?!\d{3}\.)", "\n", body)
        if "".join(apart) == flat:
            break
        flat = "".join(apart)
    return sorted(spans)
