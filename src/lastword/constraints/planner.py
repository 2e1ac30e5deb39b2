"""Compile what a request asks for into a plan, and remember the results."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from cachetools import LRUCache

from lastword.base.clock import work_time
from lastword.base.priority import give_way
from lastword.constraints.client_grammars import fit_to_turn, read_client_grammar
from lastword.constraints.plan import Document, Markup, Plan, RawStrings
from lastword.core.errors import RequestError, in_tool
from lastword.core.quotes import Quotable
from lastword.core.request import Gbnf, JsonSchema, Lark, Options, Regex, Request, Tool
from lastword.grammar import expr as g
from lastword.grammar.expr import GrammarError
from lastword.grammar.lark import to_lark
from lastword.grammar.lark_source import read_lark
from lastword.grammar.lexing import cut_into_lexemes
from lastword.grammar.limits import SECONDS
from lastword.grammar.matching import new_matcher
from lastword.grammar.scanning import Reading
from lastword.grammar.whole_regex import read_whole_regex
from lastword.schema.keywords import ASSERTIONS
from lastword.schema.source import MAX_DEPTH, Schema
from lastword.schema.syntax import FREE, json_syntax
from lastword.schema.writer import compile_schema
from lastword.turn.arguments.encodings import compile_arguments
from lastword.turn.formats import CallFormat, TurnFormat
from lastword.turn.graph import ConstrainedAnswer
from lastword.turn.layout import Signature, Start, Wishes, lay_out
from lastword.turn.prompt.prompts import NO_PARAMETERS, Prompt, Prompter
from lastword.turn.spelling import grammar_of

CACHE_BYTES = 2 << 20
"""Counted in source text, with a fixed share for each entry; what is compiled takes some 50 times as much."""
_PLAN_BYTES, _SCHEMA_BYTES, _TOOL_BYTES = 24 << 10, 8 << 10, 1 << 10
_SECONDS_PER_TOOL = 0.03
_BARE = TurnFormat(name="bare")
T = TypeVar("T")
Unquotable = tuple[str, ...]
"""As in `Schema`. Few texts differ in it, so it can be a part of the cache's key."""


@contextmanager
def blaming(field: str, tool: str | None = None) -> Iterator[None]:
    try:
        yield
    except (GrammarError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
        raise RequestError(f"{field}: {cause if tool is None else in_tool(cause, tool)}") from None


class Planner:
    def __init__(self, prompter: Prompter) -> None:
        self._prompter = prompter
        self._vocabulary = prompter.vocabulary
        self._guide = prompter.vocabulary.guide(prompter.end_tokens)
        self._cache: LRUCache[str, tuple[int, Any]] = LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry[0])
        self._lock = threading.Lock()
        self._owner = b""

    def for_owner(self, owner: bytes) -> Planner:
        """It shares the cache's room and not its entries: a quick answer would show that another key sent a schema."""
        planner = copy(self)
        planner._owner = owner
        return planner

    def _remembered(self, share: int, make: Callable[[], T], *parts: object) -> T:
        key = repr((self._owner, parts))
        with self._lock:
            entry = self._cache.get(key)
        if entry is None:
            entry = len(key) + share, make()
            if entry[0] <= CACHE_BYTES:
                with self._lock:
                    self._cache[key] = entry
        found: T = entry[1]
        return found

    def plan_for_any_text(self, request: Request, options: Options, prompt: Prompt) -> Plan:
        """Its quotes are not yet bound to the request's text."""
        return self._cached_plan(request, options, prompt, ())

    def plan(self, request: Request, options: Options, prompt: Prompt) -> Plan:
        plan = whole = self.plan_for_any_text(request, options, prompt)
        if not plan.has_quotes:
            return plan
        prospects = plan.prospects_in(Quotable.of(request))
        if unquotable := tuple(sorted(prospects.unmet)):
            # The grammar leaves those quotes out, and with them every key and item that would lead only there.
            plan = self._cached_plan(self._answerable(request, options, unquotable), options, prompt, unquotable)
        return plan.quoting(prospects, whole)

    def _answerable(self, request: Request, options: Options, unquotable: Unquotable) -> Request:
        """Without the tools, and the answer, that need such a quote, for as long as any of them is left."""
        tools = tuple(tool for tool in _callable(request) if _compiles(partial(self._tool, tool, options, unquotable)))
        wish, must_call = request.constraint, request.tool_choice == "required" or request.only_tool is not None
        if isinstance(wish, JsonSchema) and not _compiles(partial(self._document, wish, options, False, unquotable)):
            return replace(request, tools=tools, constraint=None, tool_choice="required") if tools else request
        if not tools:
            return request if must_call else replace(request, tool_choice="none")
        return replace(request, tools=tools)

    def _cached_plan(self, request: Request, options: Options, prompt: Prompt, unquotable: Unquotable) -> Plan:
        if prompt.continued is not None:
            return self._continuing(request, options, prompt.continued, unquotable)
        return self._remembered(
            _PLAN_BYTES,
            lambda: self._plan(request, options, prompt.start, unquotable),
            *(request.constraint, request.tools, request.tool_choice, request.only_tool, request.parallel_calls),
            *(request.prompt is None, options.json_whitespace, options.extra_keys, prompt.start, unquotable),
        )

    def _plan(
        self, request: Request, options: Options, start: Start, unquotable: Unquotable, any_order: bool = False
    ) -> Plan:
        format = self._prompter.format if request.prompt is None else _BARE
        tools, deadline = {}, work_time() + SECONDS / 2
        for count, tool in enumerate(_callable(request)):
            if work_time() > deadline + count * _SECONDS_PER_TOOL:
                raise RequestError(f"tools: their schemas are too complex to compile together, from {tool.name!r} on")
            tools[tool.name] = self._tool(tool, options, unquotable)
        must_call = request.tool_choice == "required" or request.only_tool is not None
        wishes = Wishes(
            tools={name: signature for name, (signature, _) in tools.items()},
            must_call=must_call,
            parallel=request.parallel_calls and request.only_tool is None,
            ban_calls=bool(request.tools) and not tools,
        )
        constraint, document, whole_turn = request.constraint, None, None
        notes: tuple[str, ...] = ()
        with blaming(constraint.field if constraint else "tools"):
            match constraint:
                case JsonSchema():
                    document = self._document(constraint, options, any_order, unquotable)
                    spelling = json_syntax(options.json_whitespace, document.schema.document)
                    wishes = replace(wishes, answer=document.compiled.expr, spelling=spelling)
                case Regex(pattern):
                    language, notes = read_whole_regex(pattern)
                    wishes = replace(wishes, answer=g.lexeme(language))
                case Lark(source):
                    wishes = replace(wishes, answer=cut_into_lexemes(read_lark(source)))
                case Gbnf():
                    grammar = read_client_grammar(constraint, self._prompter, format)
                    whole_turn, notes = grammar.expr if grammar.whole_turn else None, grammar.notes
                    wishes = replace(wishes, answer=None if grammar.whole_turn else grammar.expr)
            graph = lay_out(format, self._vocabulary.marked, start, wishes)
            give_way()
            expr = grammar_of(graph)
            give_way()
            if whole_turn is not None:
                if tools:
                    raise GrammarError("it spells the whole turn, which leaves no place for calls to the tools")
                expr = fit_to_turn(whole_turn, expr, start, self._prompter)
            lark = to_lark(expr)
            documents = {name: document for name, (_, document) in tools.items()}
            matcher = new_matcher(self._guide, lark)
            plan = Plan(graph, expr, lark, matcher, self._vocabulary, document, documents, bool(constraint), must_call)
            return replace(plan, grammar_notes=tuple(f"{constraint.field}: {note}" for note in notes if constraint))

    def _document(self, wish: JsonSchema, options: Options, any_order: bool, unquotable: Unquotable) -> Document:
        def make() -> Document:
            schema = Schema(wish.schema, unquotable)
            omit = options.extra_keys == "omit"
            return Document(wish.field, schema, compile_schema(schema, replace(FREE, any_order=any_order), omit))

        return self._remembered(_SCHEMA_BYTES, make, wish, options.extra_keys, any_order, unquotable)

    def _tool(self, tool: Tool, options: Options, unquotable: Unquotable) -> tuple[Signature, Document]:
        give_way()

        def make() -> tuple[Signature, Document]:
            calls = self._prompter.format.calls
            assert calls
            schema = Schema(NO_PARAMETERS if tool.parameters in (None, {}) else tool.parameters, unquotable)
            if options.extra_keys == "omit" and _takes_nothing(schema.document):
                schema = Schema(schema.document | {"additionalProperties": False})
            spelling = json_syntax(options.json_whitespace, schema.document)
            text, notes = _language(tool.grammar) if tool.grammar else (None, ())
            schema.notes += notes
            omit = options.extra_keys == "omit"
            signature, compiled = compile_arguments(schema, calls, self._vocabulary.marked, FREE, omit, text)
            markup_levels = {"tagged": 1, "elements": MAX_DEPTH}.get(calls.encoding, 0)
            markup = self._markup(calls, markup_levels)
            document = Document("", schema, compiled, markup_levels, self._raw_strings(markup, markup_levels), markup)
            return signature._replace(spelling=spelling), document

        with blaming(tool.grammar.field if tool.grammar else tool.field, tool.name):
            key = tool.parameters, tool.grammar, options.json_whitespace, options.extra_keys, unquotable
            signature, document = self._remembered(_TOOL_BYTES, make, *key)
        return signature, replace(document, field=tool.field)

    def _markup(self, calls: CallFormat, markup_levels: int) -> Markup:
        marked = self._vocabulary.marked
        if not markup_levels:
            return Markup(delimiter=marked(calls.quotes[0]) if calls.encoding == "gemma" else "")
        forms = [re.split(r"\$key|\$value", marked(form)) for form in (calls.argument, *calls.json_argument)]
        return Markup("", forms[0][0], tuple(form[1] for form in forms), forms[0][2])

    def _raw_strings(self, markup: Markup, markup_levels: int) -> RawStrings | None:
        exact = self._vocabulary.exact
        if markup.delimiter:
            return RawStrings(exact(markup.delimiter), exact(markup.delimiter), MAX_DEPTH)
        return RawStrings(b"", exact(markup.closer), markup_levels) if markup_levels else None

    def _continuing(self, request: Request, options: Options, text: str, unquotable: Unquotable) -> Plan:
        """A client's own start of an answer need not have our order of keys, and may itself have unlisted ones."""
        if request.tool_choice == "required" or request.only_tool:
            raise RequestError("messages: an answer cannot be continued while tool_choice demands a call")
        tokens = self._vocabulary.encode(text)
        if self._vocabulary.decode(tokens) != text.encode():
            raise RequestError("messages: the last message has characters that the model has no tokens for")
        request = replace(request, tools=()) if request.constraint else request
        attempts = [(False, options), (True, options), (True, options.model_copy(update={"extra_keys": "allow"}))]
        for any_order, tried in attempts if isinstance(request.constraint, JsonSchema) else attempts[:1]:
            plan = self._remembered(
                _PLAN_BYTES,
                partial(self._plan, request, tried, Start.IN_ANSWER, unquotable, any_order),
                *(request.constraint, request.tools, request.tool_choice, request.parallel_calls),
                *(tried.json_whitespace, tried.extra_keys, any_order, unquotable),
            )
            if (fitting := plan.matcher.deep_copy().try_consume_tokens(tokens)) == len(tokens):
                return plan
        if plan.answer and plan.answer.fault(text) is None:
            # It is whole and valid, but spelled in a way that we would not generate: nothing is left to add.
            lark = to_lark(expr := g.text(text))
            return replace(
                plan, graph=ConstrainedAnswer(expr), expr=expr, lark=lark, matcher=new_matcher(self._guide, lark)
            )
        fine = self._vocabulary.decode(tokens[:fitting]).decode(errors="ignore")
        field = request.constraint.field if request.constraint else "the turn's format"
        raise RequestError(
            f"messages: the last message breaks {field} after {len(fine)} characters, at {text[len(fine) :][:30]!r}"
        )


def _compiles(make: Callable[[], object]) -> bool:
    try:
        make()
    except (GrammarError, RequestError):
        return False
    return True


def _takes_nothing(parameters: Any) -> bool:
    """Further in, an empty `properties` lists nothing and allows all. At the top, it means no arguments."""
    if not isinstance(parameters, dict) or parameters.get("properties") != {} or parameters.get("required"):
        return False
    return ASSERTIONS.intersection(parameters) <= {"type", "properties", "required"}


def _language(grammar: Regex | Lark) -> Reading:
    return read_whole_regex(grammar.pattern) if isinstance(grammar, Regex) else Reading(read_lark(grammar.source), ())


def _callable(request: Request) -> list[Tool]:
    names: set[str] = set()
    for tool in request.tools:
        give_way()
        if tool.name in names:
            raise RequestError(f"tools: two tools are named {tool.name!r}, and their parameters differ")
        if not 0 < len(tool.name) <= 256 or not all(char.isalnum() or char in "_-.:/" for char in tool.name):
            raise RequestError(f"tools: the name {tool.name[:80]!r} must be 1 to 256 letters, digits or any of _-.:/")
        names.add(tool.name)
    if request.only_tool is not None and request.only_tool not in names:
        raise RequestError(f"tool_choice: no tool is named {request.only_tool[:80]!r}")
    if request.tool_choice == "required" and not names:
        raise RequestError("tool_choice: a call is required, but there are no tools")
    return [] if request.tool_choice == "none" else [t for t in request.tools if request.only_tool in (None, t.name)]
