"""The four encodings of a call's arguments: for each a grammar, and a reader that gives JSON."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lastword.base.symbols import MARK
from lastword.core.exact_json import dumps
from lastword.grammar import expr as g
from lastword.grammar.expr import EMPTY, NEVER, Expr
from lastword.grammar.walk import Walker
from lastword.schema import strings
from lastword.schema.outline import subschemas
from lastword.schema.places import Place
from lastword.schema.shapes import ALL_TYPES, Shape, Terms
from lastword.schema.source import Schema
from lastword.schema.syntax import COMPACT, Syntax
from lastword.schema.writer import Compiled, Member, Writer, compile_schema
from lastword.turn.arguments.elements import Elements, write_elements
from lastword.turn.arguments.literals import (
    DelimitedSyntax,
    PythonSyntax,
    Translator,
    alternatives,
    bare_keys,
    bare_with_colons,
    in_quotes,
    is_bare,
    raw_text,
)
from lastword.turn.arguments.text_arguments import one_text
from lastword.turn.cursor import Cursor, Reading
from lastword.turn.formats import CallFormat
from lastword.turn.layout import Signature

Emit = Callable[[str], None]


def compile_arguments(
    schema: Schema,
    format: CallFormat,
    marked: Callable[[str], str],
    syntax: Syntax,
    omit_extra_keys: bool,
    text: Expr | None = None,
) -> tuple[Signature, Compiled]:
    """`syntax` is for arguments that are plain JSON. The other encodings take their whitespace from it.

    `text` is for a schema whose one property is a string: the language of that string.
    """
    write: Callable[[Writer, Shape, Place], Expr] = _object
    read = partial(_read_value, Translator)
    layout = syntax.gap, syntax.comma, syntax.colon
    if format.encoding == "gemma":
        delimiter, with_colons = marked(format.quotes[0]), bare_with_colons(_names(schema))
        syntax = DelimitedSyntax(*layout, any_order=True, quotes=(delimiter,), with_colons=with_colons)
        read = partial(_read_value, partial(Translator, delimiter, with_colons))
    elif format.encoding == "pythonic":
        syntax, write = PythonSyntax(*layout, quotes=format.quotes, bare="\n\t"), _keywords
    elif format.encoding == "elements":
        elements = Elements(marked(format.argument))
        syntax, write, read = COMPACT, elements.write, partial(elements.read)
    elif format.encoding == "tagged":
        tagged = _Tagged(format, marked)
        never = NEVER if MARK.search(tagged.closer) or "\n" in tagged.closer else g.text(tagged.closer)
        syntax = PythonSyntax(*layout, quotes=format.quotes, never=never)
        write, read = tagged.write, partial(tagged.read)

    def top(writer: Writer, slot: Terms) -> Expr:
        if text is not None:
            [key] = schema.document["properties"]
            return g.rule("arguments", one_text(key, text, format, marked, syntax))
        objects = [shape for shape in writer.shapes(slot) if "object" in shape.types and shape.values is None]
        return g.rule("arguments", g.alt(*(write(writer, shape, writer.place(slot)) for shape in objects)))

    compiled = compile_schema(schema, syntax, omit_extra_keys, top)
    return Signature(compiled.expr, read), compiled


def _names(schema: Schema) -> set[str]:
    """The keys that the schema names, at any depth."""
    found = (part.get(keyword) for _, part in subschemas(schema.document) for keyword in ("properties", "required"))
    return {name for names in found if isinstance(names, dict | list) for name in names if isinstance(name, str)}


def _object(writer: Writer, shape: Shape, place: Place) -> Expr:
    return writer.shape(shape, place, frozenset(["object"]))


def _keywords(writer: Writer, shape: Shape, place: Place) -> Expr:
    def pair(member: Member) -> Expr:
        if isinstance(member.key, str):
            key = g.text(member.key) if is_bare(member.key, "=") else writer.syntax.constant(member.key)
        else:
            key = g.lexeme(strings.inhabited(g.both(member.key, bare_keys("=")), writer.walker) or NEVER)
        return g.seq(key, g.text("="), writer.value(member.slot))

    comma = writer.syntax.separator(writer.syntax.comma)
    return writer.syntax.enclosed("()", *writer.members(shape, place, pair, comma, any_order=True))


def _read_value(new_translator: Callable[[], Translator], cursor: Cursor, emit: Emit) -> Reading[None]:
    translator = new_translator()
    while True:
        translated, used = translator.translate(cursor.pending)
        cursor.take(used)
        emit(translated)
        if translator.done or cursor.ended:
            return
        yield


class _Tagged:
    """Each argument stands in markup of its own, and strings are raw."""

    def __init__(self, format: CallFormat, marked: Callable[[str], str]) -> None:
        self._opener, self._before_string, self.closer = _around(marked(format.argument))
        self._before_json = tuple(_around(marked(form))[1] for form in format.json_argument or [format.argument])
        ends = (middle[0] for middle in (self._before_string, *self._before_json) if middle and not MARK.match(middle))
        self._keys = bare_keys("".join(sorted(set(ends))))
        self._flagged = bool(format.json_argument)
        self._other_values: dict[str | None, Expr] = {}
        """What a key can hold besides strings; None stands for the keys that the schema does not name."""
        self._takes_strings: set[str | None] = set()

    def write(self, writer: Writer, shape: Shape, place: Place) -> Expr:
        filled, may_be_empty = writer.members(shape, place, partial(self._member, writer), EMPTY, any_order=True)
        return g.optional(filled) if may_be_empty else filled

    def _member(self, writer: Writer, member: Member) -> Expr:
        place, shapes = writer.place(member.slot), writer.shapes(member.slot)
        texts = g.alt(*(strings.texts(s, place.guards, writer.walker) for s in shapes if "string" in s.types))
        others = g.alt(*(writer.shape(shape, place, ALL_TYPES - {"string"}) for shape in shapes))
        name = member.key if isinstance(member.key, str) else None
        self._other_values[name] = g.alt(self._other_values.get(name, NEVER), others)
        if texts is not NEVER:
            self._takes_strings.add(name)
        if isinstance(member.key, str):
            key = g.text(member.key)
        else:
            key = g.lexeme(strings.inhabited(g.both(member.key, self._keys), writer.walker) or NEVER)
        if texts is not NEVER and not self._flagged:
            # Text and literals share one lexeme, since the lexer could not go back from one to the other.
            literals = alternatives(others)
            texts = g.alt(texts, *(part for part in literals if part.regular))
            others = g.alt(*(part for part in literals if not part.regular))
        as_string = g.seq(g.literal(self._before_string), raw_text(texts, self.closer))
        as_json = g.seq(g.alt(*map(g.literal, self._before_json)), others, g.literal(self.closer))
        return g.seq(g.literal(self._opener), key, g.alt(as_string, as_json))

    def read(self, cursor: Cursor, emit: Emit) -> Reading[None]:
        lead = "{"
        while (yield from cursor.peek([self._opener])):
            cursor.take(len(self._opener))
            parts: list[str] = []
            if not (middle := (yield from cursor.until((self._before_string, *self._before_json), parts.append))):
                return
            cursor.take(len(middle))
            emit(f'{lead}"{in_quotes(key := "".join(parts))}": ')
            lead, cursor.element_start = ", ", cursor.position
            if not (yield from self._value(key if key in self._other_values else None, middle, cursor, emit)):
                return
            cursor.element_start = None
        # A closing brace would make a call that was cut between two arguments look whole.
        if not (cursor.cut and self._opener.startswith(cursor.pending)):
            emit("{}" if lead == "{" else "}")

    def _rules_out(self, others: Expr, cursor: Cursor) -> Reading[bool]:
        """Wait until the value is over, or can only be a string."""
        walker, state, read = Walker(fuel=1 << 30), g.seq(others, g.literal(self.closer)), 0
        while not cursor.ended and self.closer not in cursor.pending[max(read - len(self.closer), 0) :]:
            state, read = walker.after(state, cursor.pending[read:]), len(cursor.pending)
            if state is NEVER:
                return True
            yield
        return False

    def _value(self, key: str | None, middle: str, cursor: Cursor, emit: Emit) -> Reading[bool]:
        others = self._other_values.get(key, NEVER)
        is_text = middle == self._before_string if self._flagged else others is NEVER
        if is_text or (
            not self._flagged and key in self._takes_strings and (yield from self._rules_out(others, cursor))
        ):
            emit('"')
            whole = yield from cursor.through(self.closer, lambda text: emit(in_quotes(text)))
            emit('"' * whole)
            return whole
        translator, unread = Translator(), ""
        surely_json = self._flagged or key not in self._takes_strings

        def collect(text: str) -> None:
            nonlocal unread
            translated, used = translator.translate(unread + text) if surely_json else ("", 0)
            unread = (unread + text)[used:]
            emit(translated)

        if not (yield from cursor.through(self.closer, collect)):
            return False
        if surely_json or Walker(fuel=1 << 30).matches(others, unread):
            emit(translator.translate(unread, final=True)[0])
        else:
            emit(f'"{in_quotes(unread)}"')
        return True


def _around(form: str) -> tuple[str, str, str]:
    opener, _, rest = form.partition("$key")
    middle, _, closer = rest.partition("$value")
    return opener, middle, closer


def write_calls(format: CallFormat, calls: list[tuple[str, dict[str, Any]]]) -> str:
    """Calls as the model would write them, for a template that cannot show them itself."""
    head, _, tail = format.call[0].partition("$arguments")
    written = (
        head.replace("$id", str(index)).replace("$name", name)
        + _write_arguments(format, arguments)
        + tail.replace("$id", str(index)).replace("$name", name)
        for index, (name, arguments) in enumerate(calls)
    )
    return format.open[0].lstrip() + (format.between or ("\n",))[0].join(written) + format.close[0]


def _write_arguments(format: CallFormat, arguments: dict[str, Any]) -> str:
    def tagged(key: str, value: Any) -> str:
        is_text = isinstance(value, str)
        opener, middle, closer = _around(format.argument if is_text else (*format.json_argument, format.argument)[0])
        return opener + key + middle + (value if is_text else dumps(value)) + closer

    def delimited(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{delimited(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(delimited, value)) + "]"
        return format.quotes[0] + value + format.quotes[0] if isinstance(value, str) else dumps(value)

    match format.encoding:
        case "tagged":
            return "".join(tagged(key, value) for key, value in arguments.items())
        case "pythonic":
            return "(" + ", ".join(f"{key}={dumps(value)}" for key, value in arguments.items()) + ")"
        case "elements":
            return write_elements(format.argument, arguments)
        case "gemma":
            return delimited(arguments)
    return dumps(arguments)
