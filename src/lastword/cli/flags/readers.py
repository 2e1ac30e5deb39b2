"""From a flag's text to its value. The table names these functions, and each raises `ValueError` with the cause."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lastword.cli.files import read_json, read_text
from lastword.cli.flags.table import Flag
from lastword.core.request import Gbnf, JsonSchema
from lastword.scheduler.settings import CACHE_TYPES, LARGEST, RANGES, Adapter, Metadata, Override
from lastword.turn.formats import TurnFormat, read_format
from lastword.turn.prompt.template import CHATML

POSITIONS = {
    **dict.fromkeys(("on", "enabled", "true", "1"), "on"),
    **dict.fromkeys(("off", "disabled", "false", "0"), "off"),
    **dict.fromkeys(("auto", "-1"), "auto"),
}
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^\s/*]+")
_HOST_NAME = re.compile(r"\*|[\w.-]+")
_ESCAPE = re.compile(r"""\\([nrt'"\\])""")
_LONGEST_METADATA = 127
_MOST_DEVICES = 16


def _within(text: str, least: int, most: int = LARGEST) -> int:
    if not text.strip().removeprefix("-").isdecimal() or not least <= int(text) <= most:
        raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def integer(text: str, flag: Flag) -> int:
    return _within(text, -(2**63), 2**64)


def count(text: str, flag: Flag) -> int:
    return _within(text, 0)


def counts(text: str, flag: Flag) -> tuple[int, ...]:
    return tuple(count(part, flag) for part in re.split("[,/]", text))


def positive(text: str, flag: Flag) -> int:
    return _within(text, 1)


def positive_or_never(text: str, flag: Flag) -> int | None:
    return None if text == "-1" else positive(text, flag)


def port(text: str, flag: Flag) -> int:
    return _within(text, 0, 65535)


def norm(text: str, flag: Flag) -> int:
    return _within(text, -1, 100)


def token_limit(text: str, flag: Flag) -> int:
    """llama-server's -2 is "until the context is full", which here is what -1 does."""
    return max(_within(text, -2), -1)


def setting(text: str, flag: Flag) -> int:
    return _within(text, *RANGES[flag.sets.partition(".")[2]])


def setting_or_automatic(text: str, flag: Flag) -> int | None:
    return None if text in ("-1", "0") else setting(text, flag)


def setting_or_unlimited(text: str, flag: Flag) -> int:
    return LARGEST if text == "-1" else setting(text, flag)


def layers(text: str, flag: Flag) -> int:
    return {"auto": -1, "all": -2}.get(text) or setting(text, flag)


def number(text: str, flag: Flag) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number")
    return value


def not_negative(text: str, flag: Flag) -> float:
    if (value := number(text, flag)) < 0:
        raise ValueError(f"{text!r} is below 0")
    return value


def inverse(text: str, flag: Flag) -> float:
    if (value := number(text, flag)) <= 0:
        raise ValueError(f"{text!r} is not above 0")
    return 1 / value


def share(text: str, flag: Flag) -> float:
    if (value := not_negative(text, flag)) > 1:
        raise ValueError(f"{text!r} is above 1")
    return value


def shares(text: str, flag: Flag) -> tuple[float, ...]:
    if len(parts := re.split("[,/]+", text)) > _MOST_DEVICES:
        raise ValueError(f"there can be at most {_MOST_DEVICES} devices")
    return tuple(not_negative(part, flag) for part in parts)


def is_on(text: str) -> bool:
    if (position := POSITIONS.get(text.lower(), "auto")) == "auto":
        raise ValueError(f"{text!r} is not on or off")
    return position == "on"


def switch(text: str, flag: Flag) -> bool:
    return is_on(text)


def three_way(text: str, flag: Flag) -> str:
    if text.lower() not in POSITIONS:
        raise ValueError(f"{text!r} is not on, off or auto")
    return POSITIONS[text.lower()]


def switch_or_auto(text: str, flag: Flag) -> bool | str:
    return "auto" if three_way(text, flag) == "auto" else is_on(text)


def switch_or_unset(text: str, flag: Flag) -> bool | None:
    return None if three_way(text, flag) == "auto" else is_on(text)


def choice(text: str, flag: Flag) -> str:
    return _one_of(text, flag.value.split("|"))


def cache_type(text: str, flag: Flag) -> str:
    return _one_of(text.lower(), list(CACHE_TYPES))


def _one_of(text: str, choices: list[str]) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
    return text


def text(text: str, flag: Flag) -> str:
    return text


def escaped(text: str, flag: Flag) -> str:
    return _ESCAPE.sub(lambda found: {"n": "\n", "r": "\r", "t": "\t"}.get(found[1], found[1]), text)


def breaker(text: str, flag: Flag) -> tuple[str, ...]:
    return () if text == "none" else (escaped(text, flag),)


def listed(text: str, flag: Flag) -> tuple[str, ...]:
    """An item in double quotes may hold commas."""
    return tuple(item.strip() for row in csv.reader(text.splitlines()) for item in row if item.strip())


def json_value(text: str, flag: Flag) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None


def text_file(path: str, flag: Flag) -> str:
    return read_text(path)


def turn_format(path: str, flag: Flag) -> TurnFormat:
    return read_format(read_text(path), path)


def template(source: str, flag: Flag) -> str:
    if source == "chatml":
        return CHATML
    if "{" not in source:
        raise ValueError(
            f"{source[:60]!r} is not Jinja, and of llama.cpp's built-in templates only chatml is known; "
            "leave the flag out to use the model's own, or give a file to --chat-template-file"
        )
    return source


def grammar(source: str, flag: Flag) -> Gbnf:
    return Gbnf(source, field="--grammar")


def grammar_file(path: str, flag: Flag) -> Gbnf:
    return Gbnf(read_text(path), field="--grammar-file")


def schema(text: str, flag: Flag) -> JsonSchema:
    return JsonSchema(json_value(text, flag), "--json-schema")


def schema_file(path: str, flag: Flag) -> JsonSchema:
    return JsonSchema(read_json(path), "--json-schema-file")


def bias(text: str, flag: Flag) -> tuple[tuple[int, float]]:
    if not (found := re.fullmatch(r"(\d{1,9})([-+](?:inf|\d*\.?\d+(?:e[-+]?\d+)?))", text.strip().lower())):
        raise ValueError(f"{text!r} is not a token's id and a bias with its sign, such as 15043+1")
    return ((int(found[1]), float(found[2])),)


def devices(text: str, flag: Flag) -> tuple[str, ...]:
    if not (names := listed(text, flag)):
        raise ValueError("it names no device; see --list-devices")
    return () if names == ("none",) else names


def overrides(text: str, flag: Flag) -> tuple[Override, ...]:
    """A comma may also stand in a pattern, as in `{1,2}`, so only one after a buffer's name divides."""
    pairs = re.findall(r"([^=]+)=([^,=]+)(?:,|$)", text)
    if not pairs or ",".join(map("=".join, pairs)) != text.removesuffix(","):
        raise ValueError(f"{text!r} is not PATTERN=BUFFER, such as exps=CPU")
    return tuple(Override(pattern, buffer.strip()) for pattern, buffer in pairs)


def metadata(text: str, flag: Flag) -> tuple[Metadata, ...]:
    kinds: dict[str, Callable[[str], Any]] = {
        "int": lambda value: _within(value, -(2**63), 2**63 - 1),
        "float": lambda value: number(value, flag),
        "bool": is_on,
        "str": str,
    }
    found = []
    for item in listed(text, flag):
        key, _, typed = item.partition("=")
        kind, has_value, value = typed.partition(":")
        if not key or not has_value or kind not in kinds:
            raise ValueError(f"{item!r} is not KEY=TYPE:VALUE, with a type of int, float, bool or str")
        if max(len(key.encode()), len(value.encode())) > _LONGEST_METADATA:
            raise ValueError(f"libllama takes keys and values of at most {_LONGEST_METADATA} bytes")
        found.append(Metadata(key, kinds[kind](value)))
    return tuple(found)


def adapters(text: str, flag: Flag) -> tuple[Adapter, ...]:
    return tuple(Adapter(Path(path).expanduser()) for path in listed(text, flag))


def scaled_adapters(text: str, flag: Flag) -> tuple[Adapter, ...]:
    parted = [item.rpartition(":") for item in listed(text, flag)]
    if not all(path for path, _, _ in parted):
        raise ValueError(f"{text!r} is not FILE:SCALE")
    return tuple(Adapter(Path(path).expanduser(), number(scale, flag)) for path, _, scale in parted)


def draft_kinds(text: str, flag: Flag) -> tuple[str, ...]:
    for kind in (kinds := listed(text, flag)):
        if kind not in ("none", "draft-simple", "draft-mtp", "draft-dflash", "draft-dflash2") and not kind.startswith(
            "ngram-"
        ):
            raise ValueError(f"{kind!r} is not supported; use none, ngram-mod, draft-simple, draft-mtp or draft-dflash")
    return kinds


def hosts(text: str, flag: Flag) -> tuple[str, ...]:
    if not (addresses := listed(text, flag)):
        raise ValueError("it names no address")
    return addresses


def host_names(text: str, flag: Flag) -> tuple[str, ...]:
    return _matching(listed(text, flag), _HOST_NAME, "a host's name, with no scheme or port")


def origins(text: str, flag: Flag) -> tuple[str, ...]:
    """To llama-server, `localhost` means the server's own pages alone."""
    given = tuple(origin.removesuffix("/") for origin in listed(text.lower(), flag) if origin != "localhost")
    return _matching(given, _ORIGIN, "an origin, such as http://localhost:3000")


def _matching(items: tuple[str, ...], shape: re.Pattern[str], what: str) -> tuple[str, ...]:
    for item in items:
        if not shape.fullmatch(item):
            raise ValueError(f"{item!r} is not {what}")
    return items


def prefix(text: str, flag: Flag) -> str:
    if not re.fullmatch(r"[\w.~/-]*", text, re.ASCII):
        raise ValueError(f"{text!r} is not a plain path, such as /llm")
    return f"/{text.strip('/')}".removesuffix("/")


def existing_file(text: str, _: Flag) -> Path:
    if not (path := Path(text).expanduser()).is_file():
        raise ValueError(f"{text}: no such file")
    return path


def existing_folder(text: str, _: Flag) -> Path:
    if not (path := Path(text).expanduser()).is_dir():
        raise ValueError(f"{text}: no such folder")
    return path.resolve()


def image_tokens(text: str, flag: Flag) -> int:
    """-1 is the projector's own number."""
    if (value := integer(text, flag)) != -1 and not 1 <= value <= 1 << 16:
        raise ValueError(f"{text!r} is not from 1 to {1 << 16}")
    return value
