"""From a request to the tokens of its prompt."""

from __future__ import annotations

import json
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lastword.core.cells import Span
from lastword.core.errors import RequestError, SetupError
from lastword.core.images import MARK, MEDIA_MARKER
from lastword.core.request import JsonSchema, Message, Options, Request, Tool
from lastword.core.vocabulary import Vocabulary
from lastword.schema.slips import without_slips
from lastword.schema.wrappers import open_wrapper
from lastword.turn.arguments.encodings import write_calls
from lastword.turn.arguments.literals import in_quotes
from lastword.turn.formats import TurnFormat
from lastword.turn.layout import Start, start_of
from lastword.turn.prompt.allowance import RunawayError
from lastword.turn.prompt.detect.derivation import header_of
from lastword.turn.prompt.detect.detection import detect, renders_calls, teaches_calls
from lastword.turn.prompt.detect.probes import TOOLS, Probes
from lastword.turn.prompt.history import Form, History, deep_map
from lastword.turn.prompt.insertion import PLACEHOLDER, with_instructions
from lastword.turn.prompt.losses import notes_on_unusable
from lastword.turn.prompt.naming import labels_alone, names_all
from lastword.turn.prompt.oversize import refuse_long_text, refuse_many_messages
from lastword.turn.prompt.template import Entry, Template
from lastword.turn.prompt.thinking import Thinking
from lastword.turn.prompt.tool_entries import NO_PARAMETERS as NO_PARAMETERS
from lastword.turn.prompt.tool_entries import ToolEntries, as_sent

_SEAM = f"q{secrets.token_hex(12)}"
"""Breaks a marker's spelling in a client's text while the template runs. It survives quoting and trimming."""


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    start: Start
    continued: str | None = None
    """The start of the answer, if the client gave one. Its tokens are not in `tokens`."""
    notes: tuple[str, ...] = ()
    places: tuple[tuple[int, str], ...] = ()
    """For each image: how many of the tokens come before it, and its mark."""
    spans: tuple[Span, ...] = ()
    """Those of the images, once their cells have been put among the tokens."""


class Prompter:
    def __init__(self, source: str, vocabulary: Vocabulary, given: TurnFormat | None = None) -> None:
        self.vocabulary = vocabulary
        self.template = Template(source, vocabulary.text(vocabulary.bos), vocabulary.text(vocabulary.eos))
        try:
            self.probes = Probes(self.template)
            self.format = detect(self.probes, vocabulary, given)
            self._history = History(self.probes, self.format, self._protect, renders_calls(self.probes, self.format))
            self._teaches_calls = teaches_calls(self.probes, self.format)
            self._tool_entries = ToolEntries(self.template)
            self._header = header_of(self.probes, self.format.reasoning)
        except RunawayError as error:
            raise SetupError(str(error)) from None
        self._thinking = Thinking(self.template, self.format)
        self._escaped_markers = [text for name in vocabulary.marker_ids if (text := in_quotes(name)) != name]
        named = {vocabulary.marker_ids[end] for end in self.format.ends if end in vocabulary.marker_ids}
        markup = "\n".join(self.format.markup())
        self.end_tokens = frozenset(end for end in vocabulary.ends | named if vocabulary.text(end) not in markup)
        self.end_texts = tuple(end for end in self.format.ends if end not in vocabulary.marker_ids)
        if not self.end_tokens:
            raise SetupError("the model has no token that can end a turn")

    def _protect(self, text: str) -> str:
        return self.vocabulary.broken(text, _SEAM)

    def _protect_all(self, value: Any) -> Any:
        """Few values hold a marker, and one search of their JSON is far quicker than a walk."""
        text = json.dumps(value, ensure_ascii=False)
        is_clean = self._protect(text) == text and not any(marker in text for marker in self._escaped_markers)
        return value if is_clean else deep_map(value, self._protect)

    def prompt(self, request: Request, options: Options, context_size: int = sys.maxsize) -> Prompt:
        """`context_size` spares the work on a prompt that is far beyond it, and keeps a vast schema out."""
        if request.prompt is not None:
            parts = [request.prompt] if isinstance(request.prompt, str) else request.prompt
            refuse_long_text("".join(part for part in parts if isinstance(part, str)), self.vocabulary, context_size)
            if request.prompt_images and isinstance(text := request.prompt, str):
                tokens, places = self._tokens(text)
                return Prompt(MARK.sub(MEDIA_MARKER, text), tokens, Start.NO_REASONING, places=places)
            return self._raw(parts)
        refuse_many_messages(len(request.messages), context_size)
        if not request.messages:
            raise RequestError("messages: there is no message to answer")
        messages, continued = list(request.messages), None
        if request.continues and messages[-1].role == "assistant" and not messages[-1].calls:
            continued = messages.pop()
        labels = ""
        if options.schema_in_prompt == "auto" and (schema := _with_unnamed(request, messages, context_size)):
            labels = labels_alone(messages, schema)
            options = options if labels else options.model_copy(update={"schema_in_prompt": True})
        try:
            text, notes = self._render_best(messages, request, options, labels)
        except RunawayError as error:
            raise RequestError(f"messages: {error}") from None
        notes = notes_on_unusable(each for message in request.messages for each in message.left_out) + notes
        if messages and messages[-1].calls:
            notes += (f"no results follow the calls of messages[{len(messages) - 1}], and the model is told so",)
        start = start_of(text, self.format)
        if continued and (continued.content or continued.reasoning):
            text += self._way_to_answer(start, continued.reasoning)
        marked, text = text, MARK.sub(MEDIA_MARKER, text.replace(_SEAM, ""))
        answer = continued.content if continued and (continued.content or continued.reasoning) else None
        refuse_long_text(text + (answer or ""), self.vocabulary, context_size)
        tokens, places = self._tokens(marked)
        return Prompt(text, tokens, start, answer, notes, places)

    def _tokens(self, text: str) -> tuple[list[int], tuple[tuple[int, str], ...]]:
        """With the places of its images."""
        first, *rest = MARK.split(text)
        tokens, places = self.vocabulary.with_start(self.vocabulary.encode_prompt(*first.split(_SEAM))), []
        for mark, following in zip(rest[::2], rest[1::2], strict=True):
            places.append((len(tokens), mark))
            tokens += self.vocabulary.encode_prompt("", *following.split(_SEAM))
        return tokens, tuple(places)

    def _raw(self, parts: Sequence[int | str]) -> Prompt:
        """As in llama-server, it gets a start token only if it begins with text."""
        vocabulary = self.vocabulary
        tokens = vocabulary.encode_mixed(parts, special=True)
        if parts and isinstance(parts[0], str):
            tokens = vocabulary.with_start(tokens)
        if not tokens or not all(0 <= token < len(vocabulary) for token in tokens):
            raise RequestError(f"prompt: it needs at least one token, each from 0 to {len(vocabulary) - 1}")
        return Prompt(vocabulary.decode(tokens).decode(errors="replace"), tokens, Start.NO_REASONING)

    def _render_best(
        self, messages: list[Message], request: Request, options: Options, labels: str = ""
    ) -> tuple[str, tuple[str, ...]]:
        """The text and its notes. A sample stands in for the tools while the history's form is chosen."""
        sample = TOOLS[:1] if request.tools and self.probes.lists_tools else []
        variables, own_notes = self._thinking.variables(options)
        variables = _with_synonyms(deep_map(variables, self._protect))
        text, notes = self._history.render(
            messages,
            real=lambda form: self._render(form, request, options, dict(variables), labels),
            trial=lambda entries: self.template.render(entries, sample, variables),
        )
        return text, own_notes + notes

    def _render(self, form: Form, request: Request, options: Options, variables: Entry, labels: str) -> str:
        """`labels` are shown if the schema is not."""
        given = [replace(tool, parameters=_as_meant(tool.parameters)) for tool in request.tools]
        text, tools = self._render_with_tools(form.entries(), given, variables)
        instructions = self._tool_instructions(given)
        start = start_of(text, self.format)
        will_reason = start is Start.REASONING or (start is Start.MAY_REASON and options.thinks is not False)
        wish = request.constraint
        if isinstance(wish, JsonSchema) and _wants_schema(
            request, options, will_reason and options.reasoning_budget_tokens != 0
        ):
            opened = open_wrapper(wish.schema)
            schema = self._protect_all(_without_options(opened.schema))
            if self.probes.shows_schema:
                variables["response_format"] = {
                    "type": "json_schema",
                    "json_schema": {"name": "answer", "schema": schema},
                }
                text = self._template_text(form.entries(), tools, variables)
            else:
                instructions.append(_schema_instructions(schema, self._protect(wish.description or opened.description)))
        elif labels:
            instructions.append(self._protect(labels))
        if not instructions:
            return text
        added = "\n\n".join(instructions)
        with_placeholder = self._template_text(form.entries(PLACEHOLDER), tools, variables)
        if PLACEHOLDER not in with_placeholder:  # The template recodes system text, so ours has to go through it.
            return self._template_text(form.entries(added), tools, variables)
        return with_instructions(text, with_placeholder, added)

    def _template_text(self, entries: list[Entry], tools: list[Entry], variables: Entry) -> str:
        text = self.template.render(entries, tools, variables)
        # After a tool's result, some templates end the turn and forget to open the next.
        for end in self.format.ends:
            if text.rstrip().endswith(end) and (header := self._header.partition(end)[2]).strip():
                return text.rstrip() + header
        return text

    def _render_with_tools(
        self, entries: list[Entry], given: Sequence[Tool], variables: Entry
    ) -> tuple[str, list[Entry]]:
        """The text, and the tools in the form that the template took. Those that rewrite schemas trip over some."""
        tools = []
        if self.probes.lists_tools:
            tools = self._protect_all([self._tool_entries.complete(tool) for tool in given])
        try:
            return self._template_text(entries, tools, variables), tools
        except RequestError:
            if not tools:
                raise
        tools = self._protect_all([self._tool_entries.acceptable(tool) for tool in given])
        return self._template_text(entries, tools, variables), tools

    def _tool_instructions(self, tools: Sequence[Tool]) -> list[str]:
        """What the template does not tell the model: which tools there are, or how to call one."""
        if not tools or (self.probes.lists_tools and self._teaches_calls):
            return []
        assert self.format.calls
        example = write_calls(self.format.calls, [("tool_name", {"parameter": "value"})])
        if self.probes.lists_tools:
            return [f"To call a tool, write:\n{example}"]
        functions = self._protect_all([as_sent(tool)["function"] for tool in tools])
        listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
        return [f"# Tools\n\nYou can call these tools:\n{listed}\n\nTo call one, write:\n{example}"]

    def _way_to_answer(self, start: Start, thought: str) -> str:
        """The markup between the end of the prompt and the first word of the answer."""
        if start is Start.IN_FRAME:
            return ""
        way, reasoning = "", self.format.reasoning
        if reasoning and (start is Start.REASONING or (start is Start.MAY_REASON and thought)):
            way = reasoning.open[0] * (start is Start.MAY_REASON) + self._protect(thought) + reasoning.close
        if reasoning and (way or start is Start.AFTER_REASONING):
            way += reasoning.gap
        return way + self.format.answer.open[0]


def _with_synonyms(variables: Entry) -> Entry:
    """Templates have several names for one setting. These are the ones that llama-server sets, with its defaults."""
    synonyms: Entry = {}
    if isinstance(keep := variables.get("preserve_reasoning", True), bool):
        synonyms |= dict.fromkeys(("preserve_reasoning", "preserve_thinking"), keep)
        synonyms |= dict.fromkeys(("clear_thinking", "truncate_history_thinking", "drop_thinking"), not keep)
    if isinstance(effort := variables.get("reasoning_effort"), str) and effort:
        synonyms["reasoning_strength"] = effort
    return synonyms | variables


def _as_meant(parameters: Any) -> Any:
    """The schema that the model is held to, which is also one that templates can print."""
    return without_slips(open_wrapper(parameters).schema, None)[0]


def _schema_instructions(schema: Any, description: str) -> str:
    lines = ("# Response format\n", description, "Answer with JSON that matches this schema:")
    return "\n".join([*filter(None, lines), json.dumps(schema, ensure_ascii=False)])


def _without_options(schema: Any) -> Any:
    return {key: value for key, value in schema.items() if key != "x-guidance"} if isinstance(schema, dict) else schema


def _with_unnamed(request: Request, messages: Sequence[Message], context_size: int) -> Any:
    """The response schema, if it has keys or labels that the messages do not name."""
    if not isinstance(wish := request.constraint, JsonSchema):
        return None
    # At three or four characters to a token, a longer schema would crowd out the messages and the answer.
    fits = len(json.dumps(wish.schema, ensure_ascii=False)) <= context_size
    return schema if fits and not names_all(messages, schema := _as_meant(wish.schema)) else None


def _wants_schema(request: Request, options: Options, will_reason: bool) -> bool:
    if not isinstance(wish := request.constraint, JsonSchema):
        return False
    if options.schema_in_prompt != "auto":
        return options.schema_in_prompt
    return will_reason or bool(wish.description) or '"description": "' in json.dumps(wish.schema)
