"""Write the shapes of a schema as a grammar."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from lastword.base.priority import give_way
from lastword.grammar import expr as g
from lastword.grammar.expr import NEVER, Expr
from lastword.grammar.limits import SECONDS, TooCostly, TooDeep, depth_checked
from lastword.grammar.walk import Walker
from lastword.schema import lists, quotes, strings
from lastword.schema.conflicts import Conflicts
from lastword.schema.numbers import numbers, spelled
from lastword.schema.outline import abridged
from lastword.schema.places import Place, Values, has_quote_keyword, mark_watched, within_reach
from lastword.schema.rewrites import Aim, Rewriter
from lastword.schema.shapes import FALSE, NOTHING, NULL, NUMBERS, TRUE, Guard, Scalar, Shape, Span, Terms, admits
from lastword.schema.source import Schema, SchemaError
from lastword.schema.syntax import Syntax

FUEL = 150_000
"""Steps of work for one schema."""
_CONTAINERS = frozenset(("array", "object"))
_DEEPEST_VALUE = 300
"""Stops short of a RecursionError, which the reference resolver's native code would turn into a panic."""
_ONE_LINE = g.repeat(g.one_of("\n\r\u2028\u2029", negated=True))
"""A key with a line break would slip past `^.*$`, which its author meant for every key."""
_COMBINED_PATTERNS = 3
_MOST_EXPLAINED = 3
_LONGEST_COUNTED_LIST = 64
_UNREACHABLE_COUNT = 1_000_000
_MOST_COUNTING_RULES = 300


class Compiled(NamedTuple):
    expr: Expr
    root: Place
    guards: frozenset[Guard]
    quotes: tuple[Place, ...] = ()
    """The places that may hold one."""
    reads_valid_values: bool = False
    """Whether some place has a typed quote, or takes a number as well as any text."""
    may_repeat_keys: bool = False

    @property
    def is_guarded(self) -> bool:
        return bool(self.guards) or self.may_repeat_keys


class Member(NamedTuple):
    """A key that the schema names, or a language of other keys."""

    key: str | Expr
    slot: Terms
    required: bool = False


@depth_checked
def compile_schema(
    schema: Schema, syntax: Syntax, omit_extra_keys: bool, top: Callable[[Writer, Terms], Expr] | None = None
) -> Compiled:
    """`top` writes the outermost value, for encodings in which that differs from the ones inside."""
    walker = Walker(FUEL, SECONDS)
    for omit in dict.fromkeys((omit_extra_keys, False)):
        rewriter = Rewriter(schema, Aim.LEAN if omit else Aim.COMPLETE, walker)
        endless: set[Terms] = set()
        while True:
            writer = Writer(rewriter, syntax, omit, endless, walker)
            expr = (top or Writer.value)(writer, (schema.root,))
            if not (found := writer.endless_slots()):
                break
            endless |= found
        if expr is not NEVER:
            if impossible := writer.impossible_subschemas():
                notes = _notes_on_impossible(schema, syntax, endless, impossible)
                schema.notes += [note for note in dict.fromkeys(notes) if note not in schema.notes]
            mark_watched(writer.places.values())
            guards = frozenset().union(*(place.guards for place in writer.places.values()))
            values = {place: Values(tuple(place.shapes)) for place in writer.places.values()}
            quotes = tuple(place for place, each in values.items() if each.has_text_quotes or each.is_typed_quote)
            reads = any(each.is_typed_quote or each.is_number_or_text for each in values.values())
            repeats = any(place.may_repeat_keys for place in writer.places.values())
            return Compiled(expr, writer.place((schema.root,)), guards, quotes, reads, repeats)
    raise _conflicts(schema, syntax, endless).refusal()


def _conflicts(schema: Schema, syntax: Syntax, endless: set[Terms]) -> Conflicts:
    walker = Walker(FUEL, SECONDS / 2)
    rewriter = Rewriter(schema, Aim.COMPLETE, walker)
    writer = Writer(rewriter, syntax, False, endless, walker)
    return Conflicts(schema, rewriter, lambda slot: writer.value(slot) is NEVER)


def _notes_on_impossible(schema: Schema, syntax: Syntax, endless: set[Terms], slots: list[Terms]) -> Iterator[str]:
    """A contradiction in an optional part costs no request, but the client should learn why that part never comes."""
    conflicts = _conflicts(schema, syntax, endless)
    for slot in slots[:_MOST_EXPLAINED]:
        if found := conflicts.explain(slot):
            yield f"at {abridged(found.pointer)}: this part is never written: {found.cause}"


class Writer:
    def __init__(self, rewriter: Rewriter, syntax: Syntax, omit: bool, endless: set[Terms], walker: Walker) -> None:
        self.syntax = syntax
        self.walker = walker
        self.places: dict[Terms, Place] = {}
        self._rewriter = rewriter
        self._omit = omit
        self._comma = syntax.separator(syntax.comma)
        self._colon = syntax.separator(syntax.colon)
        self._plain: dict[Terms, Terms] = {}
        self._written: dict[Terms, Expr] = dict.fromkeys(endless, NEVER)
        self._open: dict[Terms, g.Rule] = {}
        self._recursive: dict[Terms, g.Rule] = {}
        self._leaves: dict[Hashable, tuple[Expr, list[str]]] = {}

    def _key(self, slot: Terms) -> Terms:
        if slot not in self._plain:
            self._plain[slot] = self._rewriter.plain(slot)
        return self._plain[slot]

    def place(self, slot: Terms) -> Place:
        slot = self._key(slot)
        if slot not in self.places:
            self.places[slot] = Place()
        return self.places[slot]

    def shapes(self, slot: Terms) -> list[Shape]:
        """The alternatives for a value; its place learns of their guards."""
        place, shapes = self.place(slot), self._rewriter.options(self._key(slot))
        types = Values(tuple(filter(has_quote_keyword, shapes))).types
        if types & _CONTAINERS and not types & {"string", *NUMBERS} and all(map(has_quote_keyword, shapes)):
            raise _misplaced_quote(shapes[0], "a list or an object cannot be a quote; put it on the values inside")
        place.shapes = shapes = [within_reach(shape, self._rewriter.unquotable) for shape in shapes]
        for shape in shapes:
            place.guards.update(shape.guards)
        if len(shapes) > 1:
            place.branches |= any(sum(kind in shape.types for shape in shapes) > 1 for kind in _CONTAINERS)
        return shapes

    def value(self, slot: Terms) -> Expr:
        give_way()
        slot = self._key(slot)
        if slot in self._written:
            return self._written[slot]
        if slot in self._open:
            return self._recursive.setdefault(slot, self._open[slot])
        self.walker.spend(4)
        if len(self._open) > _DEEPEST_VALUE:
            raise TooDeep
        rule = self._open[slot] = g.Rule("value")
        try:
            rule.body = g.alt(*[self.shape(shape, self.place(slot)) for shape in self.shapes(slot)])
        except TooCostly as error:
            raise SchemaError(slot[0].pointer if slot else "#", str(error)) from None
        del self._open[slot]
        self._written[slot] = rule if slot in self._recursive or isinstance(rule.body, g.Group) else rule.body
        if rule.body is NEVER:
            self._written[slot] = NEVER
        return self._written[slot]

    def endless_slots(self) -> set[Terms]:
        """The values that could only go on for ever, such as an object that requires another like itself."""
        return {slot for slot, rule in self._recursive.items() if slot and self.walker.shortest(rule) is None}

    def impossible_subschemas(self) -> list[Terms]:
        """Those that allow no value by themselves, unless they say so on purpose, with `false` or `not`."""
        alone = (slot[0] for slot, expr in self._written.items() if expr is NEVER and len(slot) == 1)
        return [(term,) for term in alone if not term.negated and term.schema is not False and "not" not in term.schema]

    def shape(self, shape: Shape, place: Place, types: frozenset[str] | None = None) -> Expr:
        """The values of a shape, or those of the given types."""
        give_way()
        types = shape.types if types is None else shape.types & types
        if shape.values is not None or types.isdisjoint(_CONTAINERS):
            return self._leaf(shape, place, types)
        return g.alt(
            self._leaf(shape, place, types - _CONTAINERS),
            self._array(shape, place) if "array" in types else NEVER,
            self._object(shape, place) if "object" in types else NEVER,
        )

    def _leaf(self, shape: Shape, place: Place, types: frozenset[str]) -> Expr:
        """The scalars of a shape. Most of a schema's leaves are alike, and are worked out once."""
        if not types:
            return NEVER
        numeric = shape.low, shape.high, shape.steps, shape.types & NUMBERS
        textual = shape.length, shape.patterns, shape.antipatterns, shape.formats
        key = types, shape.values, shape.excluded, numeric, textual
        if (leaf := self._leaves.get(key)) is None:
            guards: set[Guard] = set()
            leaf = self._leaves[key] = self._scalars(shape, types, guards), [guard.keyword for guard in guards]
        place.guards.update([Guard(shape.pointer, keyword) for keyword in leaf[1]])
        return leaf[0]

    def _scalars(self, shape: Shape, types: frozenset[str], guards: set[Guard]) -> Expr:
        if shape.values is not None:
            found = [self._scalar(scalar) for scalar in shape.values if scalar.type in types]
        else:
            found = [self._scalar(word) for word in (NULL, FALSE, TRUE) if word.type in types and admits(shape, word)]
            if types & NUMBERS:
                found.append(numbers(shape, guards, self.walker))
            if "string" in types:
                found.append(self.syntax.string(strings.texts(shape, guards, self.walker)))
        words = g.lexeme(g.alt(*(part for part in found if part.regular)))
        return g.alt(words, *(part for part in found if not part.regular))

    def _scalar(self, scalar: Scalar) -> Expr:
        if isinstance(scalar.value, str):
            return self.syntax.constant(scalar.value)
        return g.text(spelled(scalar.value)) if isinstance(scalar.value, Fraction) else self.syntax.word(scalar.value)

    def _array(self, shape: Shape, place: Place) -> Expr:
        def item(slot: Terms) -> Expr:
            place.others.add(self.place(slot))
            return self.value(slot)

        least, most = _reachable(shape.item_count)
        if shape.unique and (most is None or most > 1):
            choices = self._choices(shape.items) if not shape.prefix and not shape.contains else None
            if choices is not None and len(choices) < least:
                return NEVER
            if choices:
                place.others.add(self.place(shape.items))
                filled = lists.distinct(list(map(self._scalar, choices)), least, most, self._comma)
                return self.syntax.enclosed("[]", filled, not least)
            place.guards.add(Guard(shape.pointer, "uniqueItems"))
        if not shape.contains:
            for index, slot in (*enumerate(shape.prefix[:most]), (None, shape.items)):
                place.items.setdefault(index, set()).add(self.place(slot))
            prefix = [item(slot) for slot in shape.prefix[:most]]
            filled = lists.positional(prefix, item(shape.items), least, most, self._comma)
            return self.syntax.enclosed("[]", filled, not least)
        if most is not None and most > _LONGEST_COUNTED_LIST:
            place.guards.add(Guard(shape.pointer, "maxItems"))
            most = None

        def matching(index: int, wanted: tuple[int, ...]) -> Expr:
            self.walker.spend(4)
            return item(sum((shape.contains[which][0] for which in wanted), shape.item(index)))

        place.branches = True
        owed = tuple(count for _, count in shape.contains)
        filled = lists.containing(matching, owed, max(len(shape.prefix), least, most or 1), least, most, self._comma)
        return self.syntax.enclosed("[]", filled, False)

    def _choices(self, slot: Terms) -> list[Scalar] | None:
        """All the values of a slot, if it is a short list of scalars."""
        shapes = self.shapes(slot)
        if any(shape.values is None or shape.guards for shape in shapes):
            return None
        choices = list(dict.fromkeys(value for shape in shapes for value in shape.values or ()))
        return choices if len(choices) <= g.AnyOrder.CAPACITY else None

    def _object(self, shape: Shape, place: Place) -> Expr:
        def pair(member: Member) -> Expr:
            key = self.syntax.constant_key(member.key) if isinstance(member.key, str) else self.syntax.key(member.key)
            return g.seq(key, self._colon, self.value(member.slot))

        filled, may_be_empty = self.members(shape, place, pair, self._comma, self.syntax.any_order)
        return self.syntax.enclosed("{}", filled, may_be_empty)

    def members(
        self, shape: Shape, place: Place, write: Callable[[Member], Expr], separator: Expr, any_order: bool
    ) -> tuple[Expr, bool]:
        """An object's members if it has any, and whether it may have none."""
        named: list[tuple[Expr, bool]] = []
        extra = NEVER
        for member in self._members(shape, place):
            self.walker.spend()
            if isinstance(member.key, str):
                place.members.setdefault(member.key, set()).add(self.place(member.slot))
                if (written := write(member)) is not NEVER or member.required:
                    named.append((written, member.required))
            else:
                place.others.add(self.place(member.slot))
                extra = g.alt(extra, write(member))
        least, most = _reachable(shape.member_count)
        required = sum(is_required for _, is_required in named)
        if any(written is NEVER for written, _ in named) or (extra is NEVER and least > len(named)):
            return NEVER, False
        if most is not None and most < max(required, 1):
            return NEVER, not required and not least
        if most == required:
            named, extra = [entry for entry in named if entry[1]], NEVER
        elif extra is NEVER and least == len(named) > 1:
            named, required = [(written, True) for written, _ in named], least
        if extra is NEVER and most is not None and most >= len(named):
            most = None
        filled = self._arranged(named, g.rule("member", extra), (least, most), separator, any_order, place, shape)
        return filled, not required and not least

    def _arranged(
        self, named: list[tuple[Expr, bool]], extra: Expr, count: Span, separator: Expr, any_order: bool,
        place: Place, shape: Shape,
    ) -> Expr:  # fmt: skip
        """At least one member. Required keys keep their order, and a key that was passed over may still come later."""
        least, most = count
        required = sum(is_required for _, is_required in named)
        optional = len(named) - required
        has_minimum = least > max(required, 1)
        fits_bits = 0 < len(named) <= g.AnyOrder.CAPACITY

        def guard(keyword: str, needed: bool) -> None:
            if needed:
                place.guards.add(Guard(shape.pointer, keyword))

        place.may_repeat_keys |= extra is not NEVER
        guard("minProperties", has_minimum and extra is not NEVER)  # A grammar cannot see that a key comes twice.
        if not optional and not (any_order and fits_bits):
            owed = max(least - required, 0)
            others = lists.positional([], extra, owed, most - required if most else None, separator)
            if not named:
                return others
            tail = g.repeat(g.seq(separator, g.rule("others", others)), int(owed > 0), 1)
            return g.seq(lists.late_optionals(named, NEVER, separator), tail)
        named = [(g.rule("member", written), is_required) for written, is_required in named]
        if fits_bits and extra is NEVER:
            optionals = max(least - required, 0) if has_minimum else 0, most - required if most else optional
            return lists.each_once(named, NEVER, separator, any_order, optionals)
        if (has_minimum or most) and not any_order and len(named) * (most or least) <= _MOST_COUNTING_RULES:
            return lists.counted(named, extra, least, most, separator)
        guard("minProperties", has_minimum)
        guard("maxProperties", most is not None)
        if fits_bits:
            return lists.each_once(named, extra, separator, any_order, g.AnyOrder.UNCOUNTED)
        place.may_repeat_keys = True
        return lists.late_optionals(named, extra, separator)

    def _members(self, shape: Shape, place: Place) -> Iterator[Member]:
        keys = g.ANYTHING
        if shape.names:
            options = [option for option in self.shapes(shape.names) if "string" in option.types]
            if quote := next(filter(has_quote_keyword, options), None):
                raise _misplaced_quote(quote, "a key cannot be a quote; use a list of objects with a quoted name")
            keys = g.alt(*(strings.texts(option, place.guards, self.walker) for option in options))
            place.guards |= self.place(shape.names).guards
        stating = [members for members in shape.members if members.declared]
        closed = (
            self._omit
            and any(members.properties for members in stating)
            and all(members.others is None for members in stating)
        )
        usual = dict.fromkeys([*shape.listed(), *shape.required])
        closed = closed and len(usual) >= shape.member_count[0]
        names = usual | {name: None for members in shape.members for name in members.properties or ()}
        required = set(shape.required)
        for name in usual if closed else names:
            allowed = not shape.names or self.walker.matches(keys, name)
            if allowed or name in required:
                yield Member(name, shape.member(name), name in required) if allowed else Member(name, NOTHING, True)
        unnamed = g.without(keys, g.alt(*map(g.text, names))) if not closed or _has_patterns(shape) else NEVER
        yield from self._other_members(shape, place, unnamed, closed)

    def _other_members(self, shape: Shape, place: Place, keys: Expr, closed: bool) -> Iterator[Member]:
        """One language of keys for each combination of `patternProperties` that a key can match."""
        if keys is NEVER:
            return
        patterns = {
            source: strings.pattern(source, members.pointer)
            for members in shape.members
            for source, _ in members.patterns
        }
        if not all(pattern.exact for pattern in patterns.values()):
            place.guards.add(Guard(shape.pointer, "patternProperties"))
        if patterns and self._omit:
            keys = g.both(keys, _ONE_LINE)
        for size in range(closed, len(patterns) + 1 if len(patterns) <= _COMBINED_PATTERNS else 2):
            for matched in itertools.combinations(patterns, size):
                self.walker.spend(len(patterns))
                slot: Terms = ()
                for members in shape.members:
                    slots = [found for source, found in members.patterns if source in matched]
                    slot += sum(slots, ()) if slots else members.others or ()
                if not self.shapes(slot):
                    continue
                unmatched = (p.language for source, p in patterns.items() if source not in matched and p.exact)
                language = g.without(
                    g.both(keys, *(patterns[source].language for source in matched)), g.alt(*unmatched)
                )
                if patterns or shape.names:
                    language = strings.inhabited(language, self.walker) or NEVER
                if language is not NEVER:
                    yield Member(language, slot)


def _misplaced_quote(shape: Shape, cause: str) -> SchemaError:
    pointer = next(guard.pointer for guard in shape.guards if guard.keyword == quotes.KEYWORD)
    return SchemaError(f"{pointer}/{quotes.KEYWORD}", cause)


def _reachable(span: tuple[int, int | None]) -> tuple[int, int | None]:
    """No answer is long enough to pass a bound such as 2^31, so the grammar need not count up to it."""
    return span if span[1] is None or span[1] < _UNREACHABLE_COUNT else (span[0], None)


def _has_patterns(shape: Shape) -> bool:
    return any(members.patterns for members in shape.members)
