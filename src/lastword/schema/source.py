"""A client's schema: its limits, its draft, its references and its validator."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jsonschema_rs
import referencing.exceptions
import referencing.jsonschema
from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]

from lastword.base.priority import give_way
from lastword.grammar.expr import GrammarError
from lastword.grammar.regex import MAX_LENGTH as MAX_PATTERN_LENGTH
from lastword.grammar.regex import look_up_properties, read_regex
from lastword.grammar.suggestions import did_you_mean, nearest
from lastword.schema import quotes
from lastword.schema.openapi import in_standard_form
from lastword.schema.outline import TYPE_NAMES, abridged, pointer_to
from lastword.schema.patterns import notes_on_patterns, strict, unrolled_size, with_strict_patterns
from lastword.schema.references import locate_dangling, redirected
from lastword.schema.slips import without_slips
from lastword.schema.unknown import notes_on_keywords, why_no_schema
from lastword.schema.wrappers import open_wrapper

MAX_BYTES = 4 << 20
MAX_DEPTH = 128
MAX_VALUES = 200_000
MAX_REFERENCES = 5000
MAX_PATTERN_STATES = 1_000_000

Json = Any


_KEYWORDS: Any = {quotes.KEYWORD: quotes.QuoteKeyword}


class _Draft(NamedTuple):
    validator: Any
    references: referencing.Specification[Any]


_DRAFTS = {
    2020: _Draft(jsonschema_rs.Draft202012Validator, referencing.jsonschema.DRAFT202012),
    2019: _Draft(jsonschema_rs.Draft201909Validator, referencing.jsonschema.DRAFT201909),
    7: _Draft(jsonschema_rs.Draft7Validator, referencing.jsonschema.DRAFT7),
    6: _Draft(jsonschema_rs.Draft6Validator, referencing.jsonschema.DRAFT6),
    4: _Draft(jsonschema_rs.Draft4Validator, referencing.jsonschema.DRAFT4),
}
_DRAFT_NAMES = {"2020-12": 2020, "2019-09": 2019, "draft-07": 7, "draft-06": 6, "draft-04": 4}
_DYNAMIC = re.compile(rb'"\$(?:dynamic|recursive)Anchor"')
_TYPE_NAMES = "null, boolean, integer, number, string, array and object"
_DIFFER_BY_DRAFT = ("/items", "/exclusiveMinimum", "/exclusiveMaximum")
_GUESSES = (2020, 7, 4)
"""Generators often leave `$schema` out, and then write tuples or exclusive bounds the old way."""


class SchemaError(GrammarError):
    def __init__(self, pointer: str, cause: str) -> None:
        super().__init__(f"at {pointer}: {cause}")
        self.pointer = pointer


class Term:
    """One subschema, or its negation. A `Schema` makes one term for each, so terms compare by identity."""

    __slots__ = ("_opposite", "negated", "pointer", "resolver", "schema")

    def __init__(self, schema: Json, pointer: str, resolver: Any, opposite: Term | None = None) -> None:
        self.schema = schema
        self.pointer = pointer
        self.resolver = resolver
        self.negated = opposite is not None
        self._opposite = opposite

    @staticmethod
    def of(schema: Json, pointer: str = "#", resolver: Any = None) -> Term:
        return Term(schema, pointer, resolver)

    @property
    def identity(self) -> int:
        """The same for a term and its negation."""
        return id(self._opposite if self.negated else self)

    def __invert__(self) -> Term:
        if self._opposite is None:
            self._opposite = Term(self.schema, self.pointer, self.resolver, self)
        return self._opposite


class Failure(NamedTuple):
    """Why an instance is invalid."""

    instance_pointer: str
    keyword_pointer: str
    message: str

    @staticmethod
    def of(error: jsonschema_rs.ValidationError) -> Failure:
        return Failure(pointer_to(*error.instance_path), pointer_to(*error.schema_path), _brief(error.message))

    def __str__(self) -> str:
        return f"the value at {self.instance_pointer} breaks {self.keyword_pointer}: {self.message}"


class Schema:
    def __init__(self, document: Json, unquotable: tuple[str, ...] = ()) -> None:
        self.unquotable = unquotable
        """The `string_limits` of quotes that are never to be written."""
        self.notes: list[str] = []
        document, inside, _ = open_wrapper(document)
        if inside:
            self.notes.append(f"this is a wrapper, so the schema was taken from {pointer_to(*inside)}")
        patterns = _survey(document)
        self._dynamic = _DYNAMIC.search(_serialized(document)) is not None
        _refuse_if_no_schema(document)
        _check_patterns(patterns)
        self._terms: dict[Hashable, Term] = {}
        self.document, document, self.draft, self.validator, notes = _read(document, patterns)
        self.notes += [*notes, *notes_on_patterns(patterns)]
        self.notes += notes_on_keywords(self.document, self.draft)
        self._references = _DRAFTS[self.draft].references
        resource = self._references.create_resource(document)
        self.root = self._term(document, "#", META_SCHEMAS.resolver_with_root(resource))

    def _term(self, schema: Json, pointer: str, resolver: Any) -> Term:
        give_way()
        key: Hashable = (pointer, schema) if isinstance(schema, bool) else id(schema)
        if self._dynamic or pointer.startswith("http"):  # What a dynamic reference means depends on the way there.
            key = key, *dict.fromkeys(reversed([uri for uri, _ in resolver.dynamic_scope()]))
        return self._terms.get(key) or self._terms.setdefault(key, Term(schema, pointer, resolver))

    def child(self, parent: Term, *path: str | int) -> Term:
        schema, resolver = parent.schema, parent.resolver
        for part in path:
            schema = schema[part]
        if isinstance(schema, dict) and ("$id" in schema or (self.draft == 4 and "id" in schema)):
            resolver = resolver.in_subresource(self._references.create_resource(schema))
        return self._term(schema, pointer_to(*path, base=parent.pointer), resolver)

    def target(self, term: Term, keyword: str) -> Term:
        """What the reference under `keyword` points to."""
        reference = term.schema[keyword]
        try:
            if keyword == "$recursiveRef":
                found = referencing.jsonschema.lookup_recursive_ref(term.resolver)
            else:
                found = term.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
            raise SchemaError(term.pointer, f"{keyword} {reference!r} points to nothing in this schema") from None
        if not isinstance(found.contents, dict | bool):
            raise SchemaError(term.pointer, f"{keyword} {reference!r} does not point to a schema")
        return self._term(found.contents, reference, found.resolver)

    def terms(self) -> list[Term]:
        """The subschemas that have been visited so far."""
        return list(self._terms.values())

    def failures(self, instance: Json) -> Iterator[Failure]:
        return map(Failure.of, self.validator.iter_errors(instance))


class _Reading(NamedTuple):
    document: Json
    """In standard form, with its patterns as they were written."""
    validated: Json
    """As the validator was given it."""
    draft: int
    validator: jsonschema_rs.Validator
    notes: list[str]


def _read(given: Json, patterns: list[str]) -> _Reading:
    """Read the document in the first draft that takes it. Mends that could change its draft are the last resort."""
    dialect = given.get("$schema") if isinstance(given, dict) else None
    declared = next(
        (draft for name, draft in _DRAFT_NAMES.items() if isinstance(dialect, str) and name in dialect), None
    )
    document, notes = without_slips(given, declared)
    if notes:
        _refuse_if_no_schema(document)
    if isinstance(dialect, str) and not declared:
        notes.append(f"unknown $schema {_brief(dialect)!r}: read as a standard draft")

    def attempt(document: Json, drafts: tuple[int, ...]) -> _Reading:
        validated = standard = in_standard_form(document, nullable=not declared)
        if any(strict(pattern) != pattern for pattern in patterns):
            validated = with_strict_patterns(validated)
        if isinstance(dialect, str) and not declared:
            validated = {key: value for key, value in validated.items() if key != "$schema"}
        errors = []
        for draft in drafts:
            try:
                validator = _DRAFTS[draft].validator(validated, validate_formats=True, offline=True, keywords=_KEYWORDS)
                return _Reading(standard, validated, draft, validator, notes)
            except ValueError as error:
                errors.append(error)
        # A draft that stumbles over another's spelling has not yet reached the real fault.
        faults = [_located(error, document, patterns) for error in errors]
        raise min(faults, key=lambda fault: fault.pointer.endswith(_DIFFER_BY_DRAFT))

    drafts = (declared,) if declared else _GUESSES
    with suppress(SchemaError):
        return attempt(document, drafts)
    document, more = redirected(document)
    notes += more
    try:
        return attempt(document, drafts)
    except SchemaError as error:
        if not error.pointer.endswith(_DIFFER_BY_DRAFT):
            raise
    document, more = without_slips(document, drafts[0])
    notes += more
    return attempt(document, drafts[:1])


def _refuse_if_no_schema(document: Json) -> None:
    if complaint := why_no_schema(document):
        raise SchemaError("#", complaint)


def _located(error: ValueError, document: Json, patterns: list[str]) -> SchemaError:
    """The validator's complaint about a schema, with the place and the cause where it leaves them out."""
    if not isinstance(error, jsonschema_rs.ValidationError):
        return SchemaError("#", _brief(str(error)))
    pointer, value = pointer_to(*error.instance_path), error.instance
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
        return SchemaError(*(locate_dangling(document, error.message) or (pointer, _brief(error.message))))
    if error.instance_path[-1:] == ["type"] and "'anyOf'" in error.message:
        cause = f"{json.dumps(value, ensure_ascii=False)} is not one of {_TYPE_NAMES}, nor a list of them"
        meant = nearest(value, TYPE_NAMES) if isinstance(value, str) else None
        return SchemaError(pointer, f"{_brief(cause)}; {did_you_mean(meant)}" if meant else _brief(cause))
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format):
        for pattern in (pattern for pattern in patterns if strict(pattern) == value):
            try:
                read_regex(pattern, anchored=False)
            except GrammarError as fault:
                return SchemaError(pointer, str(fault))
    return SchemaError(pointer, _brief(error.message))


def _survey(document: Json) -> list[str]:
    """Check the depth and the counts, and return all that may be a pattern."""
    if not isinstance(document, dict | bool):
        raise SchemaError("#", "a schema is an object or a boolean")
    level: list[Json] = [document] if isinstance(document, dict) else []
    patterns, references, count = [], set(), 0
    for _ in range(MAX_DEPTH):
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            raise SchemaError("#", f"the schema holds more than {MAX_VALUES:,} values")
        below = []
        for value in level:
            give_way()
            if isinstance(value, dict):
                if isinstance(value.get("pattern"), str):
                    patterns.append(value["pattern"])
                if isinstance(value.get("patternProperties"), dict):
                    patterns += value["patternProperties"]
                if isinstance(value.get("$ref"), str):
                    references.add(value["$ref"])
                value = value.values()
            below += [item for item in value if isinstance(item, (dict, list))]
        if len(references) > MAX_REFERENCES:
            raise SchemaError("#", f"the schema holds more than {MAX_REFERENCES:,} different references")
        if not (level := below):
            return patterns
    raise SchemaError("#", f"the schema nests more than {MAX_DEPTH} levels deep")


def _serialized(document: Json) -> bytes:
    try:
        data = json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise SchemaError("#", "the schema holds a lone surrogate, which is not a character") from None
    except ValueError:
        raise SchemaError("#", "the schema holds a number that JSON cannot, such as NaN or Infinity") from None
    if len(data) > MAX_BYTES:
        raise SchemaError("#", f"the schema is larger than {MAX_BYTES >> 20} MiB")
    return data


def _check_patterns(patterns: list[str]) -> None:
    """The validator unrolls repetitions, and cannot be stopped once it has begun."""
    states = 0
    for pattern in dict.fromkeys(patterns):
        give_way()
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise SchemaError("#", f"a pattern is longer than {MAX_PATTERN_LENGTH:,} characters")
        states += unrolled_size(pattern)
        if states > MAX_PATTERN_STATES:
            raise SchemaError("#", f"the patterns are too large once repetitions are written out: {_brief(pattern)!r}")
    try:
        look_up_properties("|".join(patterns))
    except GrammarError as error:
        raise SchemaError("#", str(error)) from None


def _brief(text: str) -> str:
    return abridged(text, 300)
