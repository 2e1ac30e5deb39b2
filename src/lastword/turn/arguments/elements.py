"""Arguments in which every value, at any depth, is an element of its own: `<key>value</key>`.

The text does not say which type a value has, so the reader uses what the grammar allowed at each place.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lastword.core import exact_json
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr
from lastword.grammar.walk import Walker
from lastword.schema import lists, strings
from lastword.schema.places import Place
from lastword.schema.shapes import ALL_TYPES, Guard, Shape, Terms
from lastword.schema.writer import Member, Writer
from lastword.turn.arguments.literals import alternatives, bare_keys, in_quotes, raw_text
from lastword.turn.cursor import Cursor, Reading

_ITEM = "item"
"""The name of a list's elements."""
_LITERAL_TYPES = ALL_TYPES - {"string", "array", "object"}
_LONGEST_COUNTED_LIST = 1000
Emit = Callable[[str], None]


@dataclass
class _Allowed:
    """What can stand at one place."""

    content: g.Rule
    """The element's content, and the markup that starts its closing tag."""
    literals: Expr = field(default_factory=lambda: NEVER)
    takes_lists: bool = False
    empty: str = ""
    """The JSON for an element without content, if there is any."""


class Elements:
    def __init__(self, form: str) -> None:
        """`form` is one element as marked text, with `$key`, `$value` and `$key` again."""
        opener, rest, self._closer_end = form.split("$key")
        self._opener_end, closer = rest.split("$value")
        self._lead = os.path.commonprefix([opener, closer])
        """What both kinds of tag start with, and so what no string can hold."""
        self._opener, self._closer = opener.removeprefix(self._lead), closer.removeprefix(self._lead)
        self._allowed: dict[Place, _Allowed] = {}
        self._root = Place()

    def write(self, writer: Writer, shape: Shape, place: Place) -> Expr:
        self._root = place
        filled, may_be_empty = writer.members(shape, place, partial(self._member, writer, False), EMPTY, any_order=True)
        return g.optional(filled) if may_be_empty else filled

    def _member(self, writer: Writer, beside_lists: bool, member: Member) -> Expr:
        """Where a list may stand as well, an object cannot use the name of a list's elements."""
        if isinstance(member.key, str):
            if beside_lists and member.key == _ITEM:
                return NEVER
            return self._element(writer, g.text(member.key), g.text(member.key), member.slot)
        bare = bare_keys(self._opener_end[0] + self._closer_end[0] + self._lead[0])
        taken = g.alt(g.seq(g.text(self._closer), g.ANYTHING), g.text(_ITEM) if beside_lists else NEVER)
        keys = strings.inhabited(g.without(g.both(member.key, bare), taken), writer.walker) or NEVER
        return self._element(writer, keys, bare, member.slot)

    def _element(self, writer: Writer, key: Expr, closing_key: Expr, slot: Terms) -> Expr:
        opener = g.lexeme(g.seq(g.text(self._opener), key, g.text(self._opener_end)))
        closer = g.lexeme(g.seq(g.text(self._closer), closing_key, g.text(self._closer_end)))
        return g.seq(raw_text(EMPTY, self._lead), opener, self._content(writer, slot), closer)

    def _content(self, writer: Writer, slot: Terms) -> Expr:
        if writer.value(slot) is NEVER:  # The writer knows which values are impossible or endless.
            return NEVER
        if (place := writer.place(slot)) in self._allowed:
            return self._allowed[place].content
        shapes = writer.shapes(slot)
        allowed = self._allowed[place] = _Allowed(g.Rule("content"))
        allowed.literals = g.alt(*(writer.shape(shape, place, _LITERAL_TYPES) for shape in shapes))
        texts = g.alt(*(strings.texts(s, place.guards, writer.walker) for s in shapes if "string" in s.types))
        containers = [shape for shape in shapes if shape.values is None]
        allowed.takes_lists = any("array" in shape.types for shape in containers)
        if writer.walker.matches(texts, ""):
            allowed.empty = '""'
        children = NEVER
        for shape in containers:
            if "array" in shape.types:
                children = g.alt(children, self._items(writer, shape, place))
                if not shape.item_count[0] and not shape.contains:
                    allowed.empty = allowed.empty or "[]"
            if "object" in shape.types:
                write = partial(self._member, writer, allowed.takes_lists)
                filled, may_be_empty = writer.members(shape, place, write, EMPTY, any_order=True)
                children = g.alt(children, filled)
                if may_be_empty:
                    allowed.empty = allowed.empty or "{}"
        # Text and literals share one lexeme, since the lexer could not go back from one to the other.
        literals = alternatives(allowed.literals)
        scalars = g.alt(texts, *(part for part in literals if part.regular), EMPTY if allowed.empty else NEVER)
        children = g.alt(children, *(part for part in literals if not part.regular))
        allowed.content.body = g.alt(raw_text(scalars, self._lead), g.seq(children, raw_text(EMPTY, self._lead)))
        return allowed.content

    def _items(self, writer: Writer, shape: Shape, place: Place) -> Expr:
        def item(slot: Terms) -> Expr:
            place.others.add(writer.place(slot))
            return self._element(writer, g.text(_ITEM), g.text(_ITEM), slot)

        least, most = shape.item_count
        if shape.unique:
            place.guards.add(Guard(shape.pointer, "uniqueItems"))
        if shape.contains:
            place.guards.add(Guard(shape.pointer, "contains"))
        if most is not None and most > _LONGEST_COUNTED_LIST:
            place.guards.add(Guard(shape.pointer, "maxItems"))
            most = None
        return lists.positional([item(slot) for slot in shape.prefix[:most]], item(shape.items), least, most, EMPTY)

    def read(self, cursor: Cursor, emit: Emit) -> Reading[None]:
        if (yield from self._child_follows(cursor)):
            yield from self._read_children({self._root}, False, cursor, emit)
        elif not cursor.ended or cursor.pending.startswith(self._lead + self._closer):
            emit("{}")

    def _child_follows(self, cursor: Cursor) -> Reading[bool]:
        closer = self._lead + self._closer
        found = yield from cursor.peek([self._lead + self._opener, closer])
        return found not in (None, closer)

    def _read_children(self, places: set[Place], takes_lists: bool, cursor: Cursor, emit: Emit) -> Reading[bool]:
        """False if the turn was cut off."""
        brackets = ""
        while (yield from self._child_follows(cursor)):
            cursor.take(len(self._lead + self._opener))
            parts: list[str] = []
            if not (yield from cursor.through(self._opener_end, parts.append)):
                return False
            key = "".join(parts)
            if brackets:
                emit(", ")
            else:
                brackets = "[]" if takes_lists and key == _ITEM else "{}"
                emit(brackets[0])
            if brackets == "{}":
                emit(f'"{in_quotes(key)}": ')
            named = {child for place in places for child in place.members.get(key, ())} if brackets == "{}" else None
            children = named or {child for place in places for child in place.others}
            cursor.element_start = cursor.position
            if not (yield from self._read_value(children, cursor, emit)):
                return False
            cursor.element_start = None
            if not (yield from cursor.through(self._closer_end, _ignore)):
                return False
        if cursor.cut and not cursor.pending.startswith(self._lead + self._closer):
            return False
        emit(brackets[1])
        return True

    def _read_value(self, places: set[Place], cursor: Cursor, emit: Emit) -> Reading[bool]:
        """Reads up to the name in the closing tag."""
        allowed = [self._allowed[place] for place in places if place in self._allowed]
        if (yield from self._child_follows(cursor)):
            cursor.element_start = None
            whole = yield from self._read_children(places, any(one.takes_lists for one in allowed), cursor, emit)
            return whole and (yield from cursor.through(self._lead, _ignore))
        literals = g.alt(*(one.literals for one in allowed))
        empty = min((one.empty for one in allowed if one.empty), default='""')
        if literals is NEVER and empty == '""':  # It is surely a string, so it can be streamed.
            emit('"')
            if whole := (yield from cursor.through(self._lead, lambda text: emit(in_quotes(text)))):
                emit('"')
            return whole
        parts: list[str] = []
        if not (yield from cursor.through(self._lead, parts.append)):
            return False
        if not (text := "".join(parts)):
            emit(empty)
        else:
            emit(text if Walker(fuel=1 << 30).matches(literals, text) else f'"{in_quotes(text)}"')
        return True


def _ignore(markup: str) -> None:
    pass


def write_elements(form: str, value: Any) -> str:
    """A value as the model would write it."""
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else exact_json.dumps(value)
    opener, closer = form.split("$value")
    children = value.items() if isinstance(value, dict) else [(_ITEM, item) for item in value]
    return "".join(
        opener.replace("$key", key) + write_elements(form, child) + closer.replace("$key", key)
        for key, child in children
    )
