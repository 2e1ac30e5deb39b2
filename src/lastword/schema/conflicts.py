"""Say why no value can match: find the deepest value that is to blame, and the fewest keywords that conflict there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lastword.grammar.limits import GrammarError
from lastword.grammar.suggestions import did_you_mean, nearest
from lastword.grammar.whole_regex import why_no_text
from lastword.schema import keywords, quotes
from lastword.schema.outline import abridged, pointer_to, quoted
from lastword.schema.rewrites import Rewriter
from lastword.schema.shapes import Shape, Terms
from lastword.schema.source import Schema, SchemaError, Term

_MOST_SHOWN = 6
_MOST_ITEMS_TRIED = 32
_AN_OBJECT = Term.of({"type": "object"})
_CONTEXT = {
    "additionalProperties": ("properties", "patternProperties"),
    "items": ("prefixItems", "additionalItems"),
    "contains": ("minContains", "maxContains"),
    "if": ("then", "else"),
}
"""What a keyword's meaning depends on."""


class Conflict(NamedTuple):
    pointer: str
    cause: str


class _Clause(NamedTuple):
    """One keyword of a subschema, or the whole of one that cannot be taken apart."""

    term: Term
    keyword: str | None
    alone: Term


class Conflicts:
    def __init__(self, schema: Schema, rewriter: Rewriter, is_empty: Callable[[Terms], bool]) -> None:
        self._schema = schema
        self._rewriter = rewriter
        self._is_empty = is_empty

    def refusal(self) -> SchemaError:
        """For a schema that allows no value, or else no object, which is what a tool's arguments are."""
        root = self._schema.root
        found = self.explain((root,)) or self.explain((root, _AN_OBJECT)) or Conflict("#", "no value can match it")
        return SchemaError(found.pointer, f"the schema is unsatisfiable: {found.cause}")

    def explain(self, slot: Terms) -> Conflict | None:
        """None if the slot has a value, or if finding the cause is too costly."""
        try:
            return self._explain(slot, ()) if self._is_empty(slot) else None
        except (GrammarError, RecursionError):
            return None

    def _explain(self, slot: Terms, above: tuple[Terms, ...]) -> Conflict:
        plain = self._rewriter.plain(slot)
        if plain in above:
            return Conflict(
                slot[0].pointer, "no value can match it, as each must hold another like itself, without end"
            )
        above = (*above, plain)
        core = self._fewest(list(self._clauses(plain)))
        if core[0].keyword is None and core[0].term.schema is False:
            return Conflict(core[0].term.pointer, "no value can match false")
        if self._schema.unquotable and (quoting := [clause for clause in core if clause.keyword == quotes.KEYWORD]):
            return Conflict(quoting[0].term.pointer, f"no span of the messages fits this {quotes.KEYWORD}")
        if branches := [clause for clause in core if clause.keyword in ("anyOf", "oneOf")]:
            return self._branches(branches[0], core, above)
        for shape in self._rewriter.options(tuple(clause.alone for clause in core))[:1]:
            if found := self._inside(shape, core, above):
                return found
        return _among(core)

    def _clauses(self, slot: Terms) -> Iterator[_Clause]:
        for term in dict.fromkeys(self._rewriter.conjuncts(slot)):
            if term.negated or term.schema is False:
                yield _Clause(term, None, term)
            elif term.schema is not True:
                present = keywords.in_force(self._schema, term)
                if not present.keys().isdisjoint(keywords.UNEVALUATED):
                    yield _Clause(term, None, term)
                    continue
                for keyword in present:
                    if keyword in keywords.LIMITS or keyword in keywords.LOGIC:
                        part = {name: present[name] for name in (keyword, *_context(keyword, term)) if name in present}
                        yield _Clause(term, keyword, Term.of(part, term.pointer, term.resolver))

    def _fewest(self, clauses: list[_Clause]) -> list[_Clause]:
        # `type` is tried last, so that it is kept in favour of a longer explanation.
        for clause in sorted(clauses, key=lambda clause: clause.keyword == "type"):
            rest = [other for other in clauses if other is not clause]
            if self._is_empty(tuple(other.alone for other in rest)):
                clauses = rest
        return clauses

    def _branches(self, choice: _Clause, core: list[_Clause], above: tuple[Terms, ...]) -> Conflict:
        assert choice.keyword
        rest = tuple(clause.alone for clause in core if clause is not choice)
        count = len(choice.term.schema[choice.keyword])
        branches = [(self._schema.child(choice.term, choice.keyword, index), *rest) for index in range(count)]
        pointer = pointer_to(choice.keyword, base=choice.term.pointer)
        if not all(map(self._is_empty, branches)):
            return Conflict(pointer, "no value can match exactly one of its branches, as they overlap")
        first = self._explain(branches[0], above)
        others = f"; nor can another branch of {abridged(pointer)} be matched"
        return first if count == 1 or "; nor can" in first.cause else first._replace(cause=first.cause + others)

    def _inside(self, shape: Shape, core: list[_Clause], above: tuple[Terms, ...]) -> Conflict | None:
        """The cause, if it is a member or an item that must be there."""
        if shape.values is not None or any(clause.keyword in ("enum", "const") for clause in core):
            return None
        for name in shape.required if "object" in shape.types else ():
            if forbidding := [term for term in shape.member(name) if term.schema is False and not term.negated]:
                return _forbidden(name, forbidding[0], shape, core)
            if self._is_empty(shape.member(name)):
                return self._explain(shape.member(name), above)
        if "array" in shape.types:
            needed = [shape.item(index) for index in range(min(shape.item_count[0], _MOST_ITEMS_TRIED))]
            for slot in (*needed, *(wanted + (() if shape.prefix else shape.items) for wanted, _ in shape.contains)):
                if not any(term.schema is False for term in slot) and self._is_empty(slot):
                    return self._explain(slot, above)
        return None


def _context(keyword: str, term: Term) -> tuple[str, ...]:
    exclusive = f"exclusive{keyword.capitalize()}"
    return (exclusive,) if term.schema.get(exclusive) is True else _CONTEXT.get(keyword, ())


def _forbidden(name: str, forbidding: Term, shape: Shape, core: list[_Clause]) -> Conflict:
    pointer = core[0].term.pointer
    for clause in core:
        if clause.keyword in ("required", None) and name in clause.term.schema.get("required", ()):
            pointer = pointer_to("required", clause.term.schema["required"].index(name), base=clause.term.pointer)
    cause = f"the key {name[:200]!r} is required, but {abridged(forbidding.pointer)} is false"
    if forbidding.pointer.endswith(("/additionalProperties", "/unevaluatedProperties")):
        cause += " and the properties beside that do not list it"
        if (meant := nearest(name, (other for other in shape.listed() if other != name))) is not None:
            cause += f"; {did_you_mean(meant)}"
    return Conflict(pointer, cause)


def _among(core: list[_Clause]) -> Conflict:
    """Name the keywords. One that stands elsewhere than the last comes with its own pointer."""
    own = [clause for clause in core if clause.term is not _AN_OBJECT]
    pointer = own[-1].term.pointer
    parts = []
    for clause in own[:_MOST_SHOWN]:
        elsewhere = f" (at {abridged(clause.term.pointer)})" if clause.term.pointer != pointer else ""
        if clause.keyword is None:
            parts.append(f"{'the opposite of ' if clause.term.negated else ''}{quoted(clause.term.schema)}{elsewhere}")
        else:
            parts += [f'"{keyword}": {quoted(value)}{elsewhere}' for keyword, value in clause.alone.schema.items()]
    if len(own) > _MOST_SHOWN:
        parts.append(f"{len(own) - _MOST_SHOWN} more")
    listed = parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]} together"
    return Conflict(pointer, f"no {'value' if len(own) == len(core) else 'object'} can match {listed}{_advice(own)}")


def _advice(core: list[_Clause]) -> str:
    given = {clause.keyword: clause.term.schema[clause.keyword] for clause in core if clause.keyword}
    if "pattern" in given and (cause := why_no_text(given["pattern"], anchored=False)):
        return f"; {cause}"
    if given.keys() != {"type", "enum"}:
        return ""
    if given["type"] == "array":
        return '; to limit the items, put the enum in "items"'
    return "; none of the enum's values is of that type"
