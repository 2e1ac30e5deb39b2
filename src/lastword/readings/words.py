"""Words for no value, for yes and no, and for a label in another spelling."""

import re
import unicodedata

# One character for one, so that offsets hold. Decimal and int read the digits of every script by themselves.
_LOOKALIKES = str.maketrans("\xa0\u202f\u2009\u2007\u3000−–—‐‑－＋’٬٫．：／⁄％٪（）", "     ------+''..://%%()")
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u061c]")
_MAX_LENGTH = 120
# Chinese, Japanese and Korean are left out, since they put no space between a word and a number.
LETTER = r"[^\W\d_\u2e80-\ud7ff]"


def plain(text: str) -> str:
    """The text with ASCII for other spaces, dashes and points, at the same offsets."""
    return text if text.isascii() else text.translate(_LOOKALIKES)


def tidy(text: str) -> str:
    """One value, plain and with single spaces. Text that is too long to be a value becomes empty."""
    if len(text := text.strip()) > _MAX_LENGTH:
        return ""
    return " ".join(plain(_DIRECTION_MARKS.sub("", unicodedata.normalize("NFC", text))).split())


def fold(text: str) -> str:
    """The text with no case and no accents. A mark on a sign, as in ≠, is no accent."""
    if text.isascii():
        return text.lower()
    return re.sub(r"(?<=[^\W\d_])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", text).casefold()).replace(
        "ı", "i"
    )


def label_key(text: str) -> str:
    """Equal for one label in any case, spacing, separator or accents. Signs that carry meaning stay."""
    text = " ".join(fold(plain(text)).replace("_", " ").split())
    text = re.sub(r"(?<=\w)-(?=\w)| - ", " ", text)  # Any other hyphen is a sign, as in `A-` and `-1`.
    return re.sub(r"(?<=\d) (?=\d)", "-", text).replace(" ", "")


def _keys(labels: str) -> frozenset[str]:
    return frozenset(map(label_key, labels.split(",")))


_NONE = _keys(
    ",null,none,nil,undefined,nan,n/a,n.a,na,-,--,---,?,unknown,unspecified,unavailable,missing,empty,nothing,no data,"
    "no value,no information,tbd,not specified,not available,not applicable,not provided,not given,not mentioned,"
    "not stated,not found,not known,not set,not listed,none given,none provided,none specified,unbekannt,keine Angabe,"
    "k.A,inconnu,non spécifié,desconocido,no especificado,sconosciuto,desconhecido,onbekend,nieznany,okänd,ukendt,"
    "ukjent,bilinmiyor,неизвестно,нет данных,不明,未知,无,なし,없음"
)
_YES = _keys("true,yes,y,on,1,ja,oui,sí,sim,tak,ano,да,так,kyllä,evet,igen,wahr,vrai,verdadero,vero,是,是的,はい,예,네")
_NO = _keys(
    "false,no,n,off,0,nein,non,não,nee,nej,nei,nie,ne,нет,ні,ei,hayır,nem,falsch,faux,falso,否,不是,いいえ,아니요"
)


def means_none(text: str) -> bool:
    """Whether the text says that there is no value."""
    return len(text) <= _MAX_LENGTH and label_key(text).strip("()[]<>").removesuffix(".") in _NONE


def read_boolean(text: str) -> bool | None:
    """What the text says, if it is a word for yes or no."""
    key = label_key(tidy(text)).rstrip(".!。")
    return True if key in _YES else False if key in _NO else None
