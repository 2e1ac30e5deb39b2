"""Show how a schema is enforced, and validate documents against it. Needs no model."""

from __future__ import annotations

import argparse
import itertools
import json
from collections.abc import Iterator

from llguidance import LLTokenizer, TokenizerWrapper

from lastword.cli.files import read_json
from lastword.core.errors import SetupError
from lastword.grammar.expr import GrammarError
from lastword.grammar.lark import to_lark
from lastword.grammar.matching import new_matcher
from lastword.grammar.walk import Walker
from lastword.schema import keywords
from lastword.schema.source import Json, Schema
from lastword.schema.syntax import json_syntax
from lastword.schema.writer import compile_schema

_MOST_FAILURES = 20
_LONGEST_SHOWN = 2000
_FUEL = 1_000_000
_DRAFT_NAMES = {2019: "2019-09", 2020: "2020-12"}


class _Bytes:
    """A vocabulary of single bytes: llguidance needs one to compile a grammar."""

    tokens = (*(bytes([byte]) for byte in range(256)), b"<end>")
    eos_token_id = 256
    bos_token_id = None

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schema", metavar="SCHEMA", help="a JSON Schema file")
    parser.add_argument("instances", metavar="INSTANCE", nargs="*", help="JSON files to validate against it")


def run(args: argparse.Namespace) -> int:
    try:
        schema = Schema(read_json(args.schema))
        lines = list(_enforcement(schema))
    except GrammarError as error:
        raise SetupError(f"{args.schema}: {error}") from None
    print(f"{args.schema}: compiles as draft {_DRAFT_NAMES.get(schema.draft, schema.draft)}", *lines, sep="\n  ")
    status = 0
    for path in args.instances:
        failures = _failures(schema, read_json(path))
        print(f"{path}: {'invalid' if failures else 'valid'}", *failures, sep="\n  ")
        status |= bool(failures)
    return status


def _enforcement(schema: Schema) -> Iterator[str]:
    compiled = compile_schema(schema, json_syntax("spaced", schema.document), omit_extra_keys=True)
    new_matcher(LLTokenizer(TokenizerWrapper(_Bytes())), to_lark(compiled.expr))
    held = {name for term in schema.terms() for name in keywords.asserted(schema, term)}
    held -= {guard.keyword for guard in compiled.guards}
    yield f"held by the grammar: {', '.join(sorted(held)) or 'JSON syntax'}"
    yield from (f"held by a guard: {guard.keyword} at {guard.pointer}" for guard in sorted(compiled.guards))
    if compiled.may_repeat_keys:
        yield "held by a guard: no key comes twice"
    elif not compiled.guards:
        yield "needs no guard"
    yield from (f"note: {note}" for note in schema.notes)
    shortest = Walker(_FUEL).shortest(compiled.expr)
    assert shortest is not None
    shown = shortest if len(shortest) <= _LONGEST_SHOWN else shortest[:_LONGEST_SHOWN] + " ..."
    yield f"shortest document (length {len(shortest)}): {shown}"
    if not schema.validator.is_valid(json.loads(shortest)):
        yield "note: a guard refuses that document, so a valid one may be longer"


def _failures(schema: Schema, instance: Json) -> list[str]:
    try:
        json.dumps(instance, allow_nan=False, ensure_ascii=False).encode()
        found = list(map(str, itertools.islice(schema.failures(instance), _MOST_FAILURES + 1)))
    except ValueError as error:
        return [f"it cannot be validated: {error}"]
    return found if len(found) <= _MOST_FAILURES else [*found[:_MOST_FAILURES], "and more"]
