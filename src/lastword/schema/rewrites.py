"""Rewrite a schema's logic as a list of alternative shapes.

Each rewrite narrows a list of options. Where the exact result would be too long, it keeps a wider one with a guard.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto

from lastword.base.priority import give_way
from lastword.grammar.walk import Walker
from lastword.schema import keywords
from lastword.schema.shapes import (
    ANY,
    Guard,
    Scalar,
    Shape,
    Terms,
    admits,
    meet,
    only,
    violations,
    with_key,
    without_key,
)
from lastword.schema.source import MAX_DEPTH, Schema, SchemaError, Term
from lastword.schema.unevaluated import close_items, close_members

Alternatives = list[Shape]

MAX_OPTIONS = 48
"""How far a rewrite may multiply the alternatives of one value before it gives way to a guard."""
_LARGEST_ONE_OF = 48
_EMPTINESS_DEPTH = 3
_EVALUATING_BRANCHES = frozenset(("anyOf", "oneOf", "if", "dependencies", "dependentSchemas", "contains"))
_NOT_AN_OBJECT = only("null", "boolean", "integer", "fraction", "string", "array")


class Aim(Enum):
    ROUGH = auto()
    """Negations are ignored. Enough to prove a value impossible, and it never looks into children."""
    COMPLETE = auto()
    """Every valid value is kept."""
    LEAN = auto()
    """Values that need keys which the schema does not list are dropped, where there are others."""


class Rewriter:
    def __init__(self, schema: Schema, aim: Aim, walker: Walker) -> None:
        self._schema = schema
        self.unquotable = schema.unquotable
        self._aim = aim
        self._walker = walker
        self._rough = self if aim is Aim.ROUGH else Rewriter(schema, Aim.ROUGH, walker)
        self._complete = Rewriter(schema, Aim.COMPLETE, walker) if aim is Aim.LEAN else self
        self._options: dict[Terms, Alternatives] = {}
        self._targets: dict[tuple[Term, str], Term] = {} if self._rough is self else self._rough._targets
        self._asserted: dict[Term, frozenset[str]] = {} if self._rough is self else self._rough._asserted
        self._limits: dict[Term, Shape] = {} if self._rough is self else self._rough._limits
        self._empty: dict[tuple[Terms, int], bool] = {}

    def plain(self, slot: Terms) -> Terms:
        """The same slot without bare references and empty schemas, so that equal slots look equal."""
        terms = []
        for term in slot:
            for _ in range(MAX_OPTIONS):
                if isinstance(term.schema, bool) or self._assertions(term) != {"$ref"}:
                    break
                term = ~self._target(term, "$ref") if term.negated else self._target(term, "$ref")
            if term.negated or term.schema is False or (term.schema is not True and self._assertions(term)):
                terms.append(term)
        return tuple(dict.fromkeys(terms))

    def options(self, slot: Terms) -> Alternatives:
        if slot not in self._options:
            simple = len(slot) == 1 and self._is_open(slot[0]) and self._assertions(slot[0]) <= keywords.LIMITS
            self._options[slot] = (
                self._meet([ANY], [self._limits_of(slot[0])]) if simple else self._all_of([ANY], slot, ())
            )
        return self._options[slot]

    def conjuncts(self, slot: Terms) -> list[Term]:
        """The slot's terms, and all that they bring in by `allOf` and references."""
        return [term for term, _ in self._conjuncts(slot, ())]

    def _limits_of(self, term: Term) -> Shape:
        if term not in self._limits:
            self._limits[term] = keywords.limits(self._schema, term)
        return self._limits[term]

    def _assertions(self, term: Term) -> frozenset[str]:
        if term not in self._asserted:
            self._asserted[term] = keywords.ASSERTIONS.intersection(keywords.in_force(self._schema, term))
        return self._asserted[term]

    def _target(self, term: Term, keyword: str) -> Term:
        if (term, keyword) not in self._targets:
            self._targets[term, keyword] = self._schema.target(term, keyword)
        return self._targets[term, keyword]

    def _conjuncts(self, terms: Iterable[Term], above: Terms) -> Iterator[tuple[Term, Terms]]:
        """The terms and all that they bring in by `allOf` and references, each with the terms that led to it."""
        for term in terms:
            self._walker.spend()
            _refuse_circle(term, above)
            yield term, above
            if self._is_open(term):
                yield from self._conjuncts(self._parts(term), (*above, term))

    def _is_open(self, term: Term) -> bool:
        """Whether its keywords can be mixed with those of its neighbours."""
        if term.negated or isinstance(term.schema, bool):
            return False
        return self._assertions(term).isdisjoint(keywords.UNEVALUATED)

    def _parts(self, term: Term) -> Iterator[Term]:
        present = keywords.in_force(self._schema, term)
        yield from (self._target(term, keyword) for keyword in keywords.REFERENCES if keyword in present)
        yield from self._branches(term, "allOf")

    def _branches(self, term: Term, keyword: str) -> list[Term]:
        count = len(keywords.in_force(self._schema, term).get(keyword, ()))
        return [self._schema.child(term, keyword, index) for index in range(count)]

    def _all_of(self, options: Alternatives, terms: Iterable[Term], above: Terms) -> Alternatives:
        return self._apply(options, list(self._conjuncts(terms, above)), None)

    def _apply(self, options: Alternatives, conjuncts: list[tuple[Term, Terms]], opened: Term | None) -> Alternatives:
        """Plain limits go first, so that the logic sees every key that the object lists."""
        mixed = [(term, above) for term, above in conjuncts if term is opened or self._is_open(term)]
        for term, _ in mixed:
            options = self._meet(options, [self._limits_of(term)])
        for term, above in mixed:
            present = keywords.in_force(self._schema, term)
            for keyword in filter(present.__contains__, keywords.LOGIC):
                options = self._rewrite(options, term, keyword, (*above, term))
        for term, above in conjuncts:
            if isinstance(term.schema, bool):
                options = options if term.schema != term.negated else []
            elif term.negated:
                options = self._none_of(options, [~term], Guard(term.pointer, "not"), above)
            elif term is not opened and not self._is_open(term):
                options = self._product(options, self._unevaluated(term, above), Guard(term.pointer, "allOf"))
        return options

    def _rewrite(self, options: Alternatives, term: Term, keyword: str, above: Terms) -> Alternatives:
        guard = Guard(term.pointer, keyword)
        match keyword:
            case "enum" | "const":
                values = term.schema["enum"] if keyword == "enum" else [term.schema["const"]]
                self._walker.spend(2 * len(values))
                return self._product(options, keywords.constants(values, term.pointer), guard)
            case "anyOf":
                found = self._any_of(options, self._branches(term, keyword), above)
            case "oneOf":
                found = self._one_of(options, self._branches(term, keyword), guard, above)
            case "if":
                found = self._if_then_else(options, term, guard, above)
            case "not":
                return self._none_of(options, [self._schema.child(term, "not")], guard, above)
            case _:
                return self._dependencies(options, term, guard, above)
        if len(options) == 1:
            return found
        return _within_bounds(self._pruned(found), options, guard)

    def _pruned(self, options: Alternatives) -> Alternatives:
        """Less the alternatives whose required members contradict each other, as when a tag has two values."""
        return options if self._aim is Aim.ROUGH else self._meet(options, [ANY], 1)

    def _any_of(self, options: Alternatives, branches: list[Term], above: Terms) -> Alternatives:
        """An option that has the keys which some branch asks for, and nothing more, needs no other branch."""
        simple = [branch for branch in branches if self._is_open(branch) and self._assertions(branch) == {"required"}]
        done = [s for s in options if any(set(s.required).issuperset(b.schema["required"]) for b in simple)]
        rest = [shape for shape in options if shape not in done] if done else options
        return done + [shape for branch in branches for shape in self._all_of(rest, [branch], above)]

    def _one_of(self, options: Alternatives, branches: list[Term], guard: Guard, above: Terms) -> Alternatives:
        """Each branch, less all the others."""
        each = [self._all_of(options, [branch], above) for branch in branches]
        if self._aim is Aim.ROUGH or self._are_tagged([self._rough._all_of(options, [b], above) for b in branches]):
            return [shape for chosen in each for shape in chosen]
        found = []
        for index, chosen in enumerate(each):
            if len(branches) > _LARGEST_ONE_OF:
                found += [shape.guarded(guard) for shape in chosen]
            else:
                found += self._none_of(chosen, branches[:index] + branches[index + 1 :], guard, above)
        return found

    def _are_tagged(self, branches: list[Alternatives]) -> bool:
        """Whether constants tell the branches apart, as the values themselves or under one required key."""
        shapes = [shape for options in branches for shape in options]
        if not all(shape.types == {"object"} for shape in shapes):
            return _share_no_value(branches)
        for name in shapes[0].required if shapes else ():
            if all(name in shape.required for shape in shapes):
                tags = [[tag for s in options for tag in self._outline(s.member(name))] for options in branches]
                if _share_no_value(tags):
                    return True
        return False

    def _outline(self, slot: Terms) -> Alternatives:
        return self._rough.options(tuple(term for term in self._rough.plain(slot) if not term.negated))

    def _if_then_else(self, options: Alternatives, term: Term, guard: Guard, above: Terms) -> Alternatives:
        """`if` and `then`, or else `else` without `if`."""
        condition = self._schema.child(term, "if")
        then, otherwise = ([self._schema.child(term, key)] if key in term.schema else [] for key in ("then", "else"))
        failing = self._none_of(self._all_of(options, otherwise, above), [condition], guard, above)
        return self._all_of(options, [condition, *then], above) + failing

    def _dependencies(self, options: Alternatives, term: Term, guard: Guard, above: Terms) -> Alternatives:
        """For each key: it is absent, or it is there with all that it needs."""
        for name, needs in term.schema[guard.keyword].items():
            done = [s for s in options if isinstance(needs, list) and set(s.required).issuperset(needs)]
            rest = [shape for shape in options if shape not in done]
            present = self._meet(rest, [with_key(name)])
            if isinstance(needs, list):
                present = self._meet(present, [Shape(required=tuple(needs))])
            else:
                present = self._all_of(present, [self._schema.child(term, guard.keyword, name)], above)
            absent = [s if name not in s.required else meet(s, _NOT_AN_OBJECT) for s in rest]
            options = _within_bounds(done + self._meet(absent, [without_key(name)]) + present, options, guard)
        return options

    def _none_of(self, options: Alternatives, terms: list[Term], guard: Guard, above: Terms) -> Alternatives:
        """Less what the terms allow: an option that overlaps one of their shapes must break one of its limits."""
        if self._aim is Aim.ROUGH:
            return options
        for term in terms:
            _refuse_circle(term, above)
            if (term,) not in self._complete._options:
                self._complete._options[term,] = self._complete._all_of([ANY], [term], above)
            for unwanted in self._complete._options[term,]:
                found = [shape for option in options for shape in self._avoiding(option, unwanted, guard)]
                options = _within_bounds(found, options, guard, MAX_OPTIONS // 4)
        return options

    def _avoiding(self, option: Shape, unwanted: Shape, guard: Guard) -> Alternatives:
        if not self._meet([option], [unwanted], _EMPTINESS_DEPTH):
            return [option]
        if self._aim is not Aim.LEAN:
            return self._meet([option], violations(unwanted, guard, option), _EMPTINESS_DEPTH)
        known = {*option.listed(), *option.required}
        if option.types == {"object"} and known and (foreign := [n for n in unwanted.required if n not in known]):
            return [meet(option, without_key(foreign[0]))]
        found = self._meet([option], violations(unwanted, guard, option), _EMPTINESS_DEPTH)
        sure = [shape for shape in found if shape.guards == option.guards]
        unlisted = [shape for shape in sure if not known.issuperset(shape.required)]
        listed = [shape for shape in sure if shape not in unlisted]
        if not any("object" in shape.types for shape in listed):
            listed += unlisted[:2]
        covered = frozenset().union(*(shape.types for shape in listed)) & {"object"}
        return listed + [shape for shape in found if shape not in sure and not shape.types <= covered]

    def _unevaluated(self, term: Term, above: Terms) -> Alternatives:
        """Within each alternative, `unevaluated*` is `additional*` for all that the alternative names."""
        conjuncts = [(term, above), *self._conjuncts(self._parts(term), (*above, term))]
        options = self._apply([ANY], conjuncts, term)
        parts = [part for part, _ in conjuncts if not isinstance(part.schema, bool)]
        exact = all(self._assertions(part).isdisjoint(_EVALUATING_BRANCHES) for part in parts)
        for keyword in filter(self._assertions(term).__contains__, keywords.UNEVALUATED):
            rest = (self._schema.child(term, keyword),)
            # Several branches of `anyOf` may hold at once, and then evaluate more than any one of them.
            if self._aim is not Aim.LEAN and not exact:
                options = [shape.guarded(Guard(term.pointer, keyword)) for shape in options]
            elif keyword == "unevaluatedItems":
                options = [close_items(shape, rest) for shape in options]
            else:
                options = [close_members(shape, rest, term.pointer) for shape in options]
        return options

    def _product(self, options: Alternatives, others: Alternatives, guard: Guard) -> Alternatives:
        found = self._meet(options, others)
        return found if min(len(options), len(others)) == 1 else _within_bounds(found, options, guard)

    def _meet(self, options: Alternatives, others: Iterable[Shape], depth: int = 0) -> Alternatives:
        found = []
        for other in others:
            self._walker.spend(len(options))
            for option in options:
                if option.types & other.types and (shape := self._possible(meet(option, other), depth)):
                    found.append(shape)
        return found

    def _possible(self, shape: Shape, depth: int) -> Shape | None:
        """The shape less what is plainly impossible, looking `depth` levels into required members."""
        give_way()
        if shape.values is not None:
            self._walker.spend(len(shape.values) // 16)
            values = tuple(value for value in shape.values if self._admits(shape, value))
            return None if not values else shape if values == shape.values else replace(shape, values=values)
        if not depth and shape.length[1] is shape.item_count[1] is shape.member_count[1] is None:
            return shape
        lost = {kind for kind, (least, most) in _spans(shape) if most is not None and most < least}
        if depth and "object" in shape.types and any(self._is_empty(shape.member(n), depth) for n in shape.required):
            lost.add("object")
        if depth and "array" in shape.types and shape.item_count[0] and self._is_empty(shape.item(0), depth):
            lost.add("array")
        return shape if not lost else replace(shape, types=shape.types - lost) if shape.types - lost else None

    def _admits(self, shape: Shape, value: Scalar) -> bool:
        if shape.patterns or shape.antipatterns or shape.excluded:
            self._walker.spend()
        return admits(shape, value)

    def _is_empty(self, slot: Terms, depth: int) -> bool:
        if (slot, depth) not in self._empty:
            options = self._outline(slot)
            for term in self._rough.plain(slot):
                if term.negated:
                    options = [shape for shape in options if not self._covers(~term, shape)]
            self._empty[slot, depth] = not self._meet(options, [ANY], depth - 1)
        return self._empty[slot, depth]

    def _covers(self, term: Term, shape: Shape) -> bool:
        """Whether the term allows all of `shape`, in the cases that can be seen at a glance."""
        if isinstance(term.schema, bool):
            return term.schema
        if not self._assertions(term) <= {"type", "enum", "const"}:
            return False
        return any(
            shape.types <= wide.types and (wide.values is None or set(shape.values or [None]) <= set(wide.values))
            for wide in self._rough.options((term,))
            if not wide.members and not wide.prefix and wide.item_count[1] is None
        )


def _share_no_value(branches: list[Alternatives]) -> bool:
    if any(shape.values is None for options in branches for shape in options):
        return False
    values = [{value for shape in options for value in shape.values or ()} for options in branches]
    return sum(map(len, values)) == len(set().union(*values))


def _refuse_circle(term: Term, above: Terms) -> None:
    if term in above:
        raise SchemaError(term.pointer, "its references go round in a circle without reaching a value")
    if len(above) > MAX_DEPTH:
        raise SchemaError(term.pointer, f"more than {MAX_DEPTH} references and subschemas lead to one value")


def _spans(shape: Shape) -> Iterator[tuple[str, tuple[int, int | None]]]:
    yield "string", shape.length
    yield "array", shape.item_count
    yield "object", (max(shape.member_count[0], len(shape.required)), shape.member_count[1])


def _within_bounds(narrowed: Alternatives, wider: Alternatives, guard: Guard, most: int = MAX_OPTIONS) -> Alternatives:
    return narrowed if len(narrowed) <= max(most, len(wider)) else [shape.guarded(guard) for shape in wider]
