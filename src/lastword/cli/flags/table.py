"""`table.toml` as records."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args, get_origin

from pydantic import StrictBool

from lastword.core.request import Options

REQUEST = "Defaults of request fields"
PREPARING = ("Context", "Turn", REQUEST)
"""The groups that bear on how a request is read."""
EMBEDDED = ("Engine", "Placement", "Drafts")
"""Those that only an engine in this process has a use for."""
RUNNING = ("Model", *PREPARING, *EMBEDDED, "Images and sound", "Other engines")
SERVING = (*RUNNING, "Default constraint", "Embeddings", "Server", "Several models", "Access", "Limits", "Log")

_FIELD_TYPES: dict[Any, tuple[str, str]] = {
    int: ("N", "integer"),
    float: ("X", "number"),
    str: ("TEXT", "text"),
    str | None: ("TEXT", "text"),
    tuple: ("TEXT", "text"),
    StrictBool | Literal["auto"]: ("auto|true|false", "switch_or_auto"),
    dict: ("JSON", "json_value"),
}


@dataclass(frozen=True, eq=False)
class Flag:
    """One row of the table, or the half of it that switches something off. The table's head explains the fields."""

    group: str
    spellings: tuple[str, ...]
    value: str = ""
    """The name of its value; none for a switch."""
    variables: tuple[str, ...] = ()
    opposite: Flag | None = None
    sets: str = ""
    reads: str = "text"
    const: Any = True
    many: bool = False
    help: str = ""
    implies: str = ""
    accepted: str = ""
    refused: str = ""
    unless: list[str] = field(default_factory=list)
    on_mlx: Flag | None = None
    """Its fate there, where that is another."""

    @property
    def halves(self) -> tuple[Flag, ...]:
        return (self, self.opposite) if self.opposite else (self,)

    @property
    def value_is_optional(self) -> bool:
        return self.value.startswith("[")


@cache
def all_flags() -> tuple[Flag, ...]:
    table = tomllib.loads(files(__package__).joinpath("table.toml").read_text(encoding="utf-8"))
    table[REQUEST] = dict(_with_every_field(table[REQUEST]))
    on_mlx = {name: Flag("MLX", (name,), **fate) for names, fate in table.pop("MLX").items() for name in names.split()}
    return tuple(
        _flag(group, usage, row | {"on_mlx": on_mlx.get(usage.split()[0])})
        for group, rows in table.items()
        for usage, row in rows.items()
    )


def _flag(group: str, usage: str, row: dict[str, Any]) -> Flag:
    on, _, off = usage.partition(" / ")
    spellings = tuple(word for word in on.split() if word.startswith("-"))
    value = next((word for word in on.split() if not word.startswith("-")), "")
    variables, fate_when_off = tuple(row.pop("env", "").split()), row.pop("off", None)
    flag = Flag(group, spellings, value, variables, **row)
    if not off:
        return flag
    opposite = Flag(group, tuple(off.split()), const=False, **(fate_when_off or row))
    return replace(flag, opposite=opposite)


def _with_every_field(rows: dict[str, dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each field of `Options` is a flag of its own name. Its row, if it has one, adds llama-server's spellings."""
    usages = {row.get("sets"): usage for usage, row in rows.items()}
    for name, option in Options.model_fields.items():
        usage, own = usages.get(f"request.{name}", ""), "--" + name.replace("_", "-")
        row: dict[str, Any] = {"sets": f"request.{name}", "help": option.description, **rows.pop(usage, {})}
        if isinstance(option.default, bool):
            row["help"] += f" (default: {'on' if option.default else 'off'})"
        elif isinstance(option.default, int | float) or (option.default and isinstance(option.default, str)):
            row["help"] += f" (default: {option.default})"
        spellings = " ".join(dict.fromkeys([*(word for word in usage.split() if word.startswith("-")), own]))
        annotation: Any = option.annotation
        if annotation is bool:
            yield f"{spellings} / --no-{own[2:]}", row
        elif get_origin(annotation) is Literal:
            yield f"{spellings} {'|'.join(get_args(annotation))}", row
        else:
            value, reader = _FIELD_TYPES.get(get_origin(annotation)) or _FIELD_TYPES[annotation]
            yield f"{spellings} {value}", {"reads": reader} | row
    yield from rows.items()
