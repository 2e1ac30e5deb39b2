"""The requests of a soak, and what each must get."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jsonschema_rs

from scripts.soak.dialects import CHAT, DIALECTS, Dialect, Json

Leaving = Literal["sending", "waiting", "reading"]
_LEAVINGS: tuple[Leaving, ...] = ("sending", "waiting", "reading")
_WORDS = 'tide harbour ledger crane north seven quietly weighs the of garçon 東京 <think> "quoted"'.split()  # noqa: SIM905
_VALUES: list[Json] = [
    {"type": "boolean"},
    {"type": "integer", "minimum": -40, "maximum": 900},
    {"type": "integer", "minimum": 1, "maximum": 99, "multipleOf": 7},
    {"enum": ["red", "green", None]},
    {"type": "string", "maxLength": 6},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "format": "date"},
    {"type": "array", "items": {"enum": [1, 2, 3]}, "maxItems": 3, "uniqueItems": True},
]
_FAULTS: list[Json] = [
    {"messages": []},
    {"messages": [{"role": "narrator", "content": 7}]},
    {"temperature": "warm"},
    {"n": 0},
    {"json_schema": {"type": "string", "pattern": "^(ab$"}},
    {"json_schema": {"$ref": "#/nowhere"}},
    {"grammar": 'root ::= ("a"'},
    {"tool_choice": "required"},
    {"logit_bias": {"999999999": 1}},
]
_NOT_JSON = [b"", b"null", b'{"messages": [', b"\xff\xfe", b'{"stop": "\\ud800"}', b"[" * 100_000]


@dataclass(frozen=True)
class Order:
    dialect: Dialect
    body: bytes
    streams: bool = False
    is_valid: Callable[[str], object] | None = None
    """Judges a finished answer, if the request has a constraint."""
    malformed: bool = False
    leaves: Leaving | None = None


def orders(seed: int) -> Iterator[Order]:
    """Without end. Of each ten, one is malformed and one disconnects."""
    rng = random.Random(seed)
    while True:
        ten = [_malformed(rng), _leaving(rng), *(_sound(rng) for _ in range(8))]
        yield from rng.sample(ten, len(ten))


def _encoded(dialect: Dialect, rng: random.Random, fields: Json) -> bytes:
    """Half the prompts share a long start, so that the prompt cache is in play."""
    prompt = "Read the ledger, then answer. " * 8 * rng.randrange(2) + " ".join(
        rng.choices(_WORDS, k=rng.randint(1, 40))
    )
    common = {"max_tokens": 128, "seed": rng.randrange(1 << 31), "reasoning_budget_tokens": rng.randrange(16)}
    return json.dumps(dialect.prompt(prompt) | common | fields).encode()


def _malformed(rng: random.Random) -> Order:
    if rng.random() < 0.4:
        return Order(rng.choice(DIALECTS), rng.choice(_NOT_JSON), malformed=True)
    return Order(CHAT, _encoded(CHAT, rng, rng.choice(_FAULTS)), malformed=True)


def _leaving(rng: random.Random) -> Order:
    """It asks for a long reply, so that a slot that is not freed stays taken."""
    dialect, leaves = rng.choice(DIALECTS), rng.choice(_LEAVINGS)
    streams = leaves == "reading" or rng.random() < 0.5
    return Order(dialect, _encoded(dialect, rng, {"max_tokens": 100_000, "stream": streams}), streams, leaves=leaves)


def _sound(rng: random.Random) -> Order:
    kind, streams = rng.choice(["text", "schema", "schema", "schema", "tool", "grammar", "regex"]), rng.random() < 0.5
    dialect = rng.choice(DIALECTS) if kind in ("text", "schema") else CHAT
    fields, is_valid = _constraint(kind, dialect, rng)
    if dialect is CHAT:
        fields |= {"n": rng.choice([1, 1, 1, 2]), "logprobs": rng.random() < 0.1}
    return Order(dialect, _encoded(dialect, rng, fields | {"stream": streams}), streams, is_valid)


def _constraint(kind: str, dialect: Dialect, rng: random.Random) -> tuple[Json, Callable[[str], object] | None]:
    if kind == "text":
        return {"max_tokens": rng.randint(1, 48)}, None
    if kind in ("grammar", "regex"):
        most = rng.randint(1, 9)
        pattern, grammar = f"(yes|no): [0-9]{{1,{most}}}", f'root ::= ("yes" | "no") ": " [0-9]{{1,{most}}}'
        return {kind: pattern if kind == "regex" else grammar}, re.compile(pattern).fullmatch
    # Half the schemas are seen again and again; the others are new, and push old ones out of the cache.
    schema = _schema(random.Random(rng.randrange(rng.choice([8, 1 << 31]))))
    tools = [{"type": "function", "function": {"name": "log", "parameters": schema}}]
    call = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    return call if kind == "tool" else dialect.schema(schema), partial(_fits, schema)


def _schema(rng: random.Random) -> Json:
    properties = {f"f{rng.randrange(1000)}": value for value in rng.sample(_VALUES, rng.randint(1, 3))}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _fits(schema: Json, text: str) -> bool:
    try:
        value: Any = json.loads(text)
    except ValueError:
        return False
    return jsonschema_rs.is_valid(schema, value, validate_formats=True)
