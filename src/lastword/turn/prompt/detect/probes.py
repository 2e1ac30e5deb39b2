"""Short conversations with sentinel strings, which show what a template does with each part."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lastword.core import exact_json
from lastword.core.errors import RequestError, SetupError
from lastword.core.request import EFFORTS
from lastword.turn.prompt.template import Entry, Template

QUESTION, FOLLOW_UP, SYSTEM, THOUGHT, ANSWER, RESULT = (
    "Zquestion",
    "Zfollow",
    "Zsystem",
    "Zthought",
    "Zanswer",
    "Zresult",
)
NAMES, IDS = ("zfirst", "zsecond"), ("Zid00000a", "Zid00000b")
ARGUMENTS: tuple[dict[str, Any], ...] = (
    {"zalpha": "Zone", "zbeta": "Ztwo"},
    {"zalpha": "Zthree", "zcount": 37, "zflag": True, "zlist": [5, {"zinner": "Zfour"}]},
)
PARAMETERS = {
    "type": "object",
    "properties": {
        name: {"type": kind, "description": "Zparameter"}
        for name, kind in zip(
            ("zalpha", "zbeta", "zcount", "zflag", "zlist"),
            ("string", "string", "integer", "boolean", "array"),
            strict=True,
        )
    },
}
TOOLS = [{"type": "function", "function": {"name": n, "description": "Ztool", "parameters": PARAMETERS}} for n in NAMES]
THINKING_ON = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
THINKING_OFF = {"enable_thinking": False, "thinking": False}
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
ASK: Entry = {"role": "user", "content": QUESTION}


@dataclass(frozen=True)
class CallStyle:
    """The form in which a template wants an earlier call."""

    no_text: str | None
    arguments_as_text: bool

    def call(self, id: str, name: str, arguments: dict[str, Any]) -> Entry:
        given = exact_json.dumps(arguments) if self.arguments_as_text else arguments
        return {"id": id, "type": "function", "function": {"name": name, "arguments": given}}


def said(role: str, content: str) -> Entry:
    return {"role": role, "content": content}


def with_reasoning(message: Entry, reasoning: str, as_part: bool) -> Entry:
    if not as_part:
        return message | dict.fromkeys(REASONING_FIELDS, reasoning)
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return message | {"content": [{"type": "thinking", "thinking": reasoning}, *text]}


def thinking_on(template: Template) -> Entry:
    """With a level that the template takes. The high ones come first, since a low one may turn thinking off."""
    for level in ("high", *reversed(EFFORTS)):
        with suppress(RequestError):
            template.render([ASK], [], variables := THINKING_ON | {"reasoning_effort": level})
            return variables
    return dict.fromkeys(THINKING_OFF, True)


def _shows_only_parts(template: Template) -> bool:
    def shows(content: Any) -> bool:
        try:
            return QUESTION in template.render([ASK | {"content": content}], [], {})
        except RequestError:
            return False

    return template.wants_parts or (not shows(QUESTION) and shows([{"type": "text", "text": QUESTION}]))


class Probes:
    def __init__(self, template: Template) -> None:
        self.template = template
        template.wants_parts = _shows_only_parts(template)
        try:
            shown = QUESTION in template.render([ASK], [], {})
        except RequestError as error:
            raise SetupError(
                f"the chat template cannot render a user's message: {str(error).split(': ', 2)[2]}"
            ) from None
        if not shown:
            raise SetupError("the chat template does not show a user's message")
        self._thinking_on = thinking_on(template)
        self.blanks: Entry = {}
        """Fields that the template wants on every assistant message, even if they are empty."""
        if not self.render([ASK, said("assistant", ANSWER), ASK]):
            self.blanks = dict.fromkeys(REASONING_FIELDS, "")

    def render(self, messages: list[Entry], tools: bool = False, prompt: bool = True, **variables: Any) -> str:
        """Empty if the template refuses."""
        messages = [self.blanks | message if message["role"] == "assistant" else message for message in messages]
        try:
            return self.template.render(messages, TOOLS if tools else [], self._thinking_on | variables, prompt)
        except RequestError:
            return ""

    def after_question(self, *messages: Entry, tools: bool = False, prompt: bool = False, **variables: Any) -> str:
        return self.render([ASK, *messages], tools, prompt, **variables).rpartition(QUESTION)[2]

    def calling(self, count: int, style: CallStyle | None = None) -> Entry:
        style = style or self.call_style
        assert style
        calls = [style.call(*parts) for parts in zip(IDS, NAMES, ARGUMENTS, strict=True)]
        return {"role": "assistant", "content": style.no_text, "tool_calls": calls[:count]}

    def thinking(self, message: Entry) -> Entry:
        return with_reasoning(message, THOUGHT, self.reasoning_as_part)

    @cached_property
    def call_style(self) -> CallStyle | None:
        """None if the template shows no calls."""
        for style in (CallStyle(no_text, as_text) for as_text in (False, True) for no_text in ("", None)):
            shown = self.after_question(self.calling(1, style), tools=True)
            if NAMES[0] in shown and "Zone" in shown and "'zalpha'" not in shown:
                return style
        return None

    @cached_property
    def most_calls(self) -> int:
        """How many calls of one message it shows: none, one or two."""
        return 0 if not self.call_style else 1 + ("Zthree" in self.after_question(self.calling(2), tools=True))

    @cached_property
    def reasoning_as_part(self) -> bool:
        as_field, as_part = (
            self.after_question(with_reasoning(said("assistant", ANSWER), THOUGHT, n)) for n in (False, True)
        )
        return (
            THOUGHT not in as_field
            and THOUGHT in as_part
            and "'thinking'" not in as_part
            and '"thinking"' not in as_part
        )

    @cached_property
    def shows_system(self) -> bool:
        return SYSTEM in self.render([said("system", SYSTEM), ASK])

    @cached_property
    def shows_system_after_calls(self) -> bool:
        """Some put the system message into the last message, and only if that is the user's."""
        call = self.calling(1) if self.call_style else said("assistant", ANSWER)
        result = said("tool", RESULT) | {"tool_call_id": IDS[0], "name": NAMES[0]}
        return not self.shows_results or SYSTEM in self.render([said("system", SYSTEM), ASK, call, result], tools=True)

    @cached_property
    def shows_late_system(self) -> bool:
        late = said("system", FOLLOW_UP)
        shown = self.render([said("system", SYSTEM), ASK, said("assistant", ANSWER), late, said("user", RESULT)])
        return SYSTEM in shown and FOLLOW_UP in shown

    @cached_property
    def takes_repeated_roles(self) -> bool:
        shown = self.render([ASK, said("user", FOLLOW_UP)])
        return QUESTION in shown and FOLLOW_UP in shown

    @cached_property
    def lists_tools(self) -> bool:
        return NAMES[1] in self.render([ASK], tools=True)

    @cached_property
    def shows_results(self) -> bool:
        """Whether the model can tell a result from a user's message.

        A template that merely prints any role has not taught its model the `tool` role.
        """
        call = self.calling(1) if self.call_style else said("assistant", ANSWER)
        shown = self.render([ASK, call, said("tool", RESULT) | {"tool_call_id": IDS[0], "name": NAMES[0]}], tools=True)
        if not self.call_style and shown == self.render([ASK, call, said("user", RESULT)], tools=True):
            return False
        return RESULT in shown and (self.call_style is not None or self.lists_tools)

    @cached_property
    def takes_long_ids(self) -> bool:
        style = self.call_style
        message = said("assistant", "") | {"tool_calls": [style.call("call_" + IDS[0], NAMES[0], {})]} if style else ASK
        return not style or bool(self.render([ASK, message | {"content": style.no_text}], tools=True))

    @cached_property
    def takes_text_beside_reasoning_and_calls(self) -> bool:
        return not self.call_style or bool(
            self.render([ASK, self.thinking(self.calling(1) | {"content": ANSWER})], True)
        )

    @cached_property
    def markup(self) -> str:
        """What it writes between messages."""
        loop = [self.calling(1), said("tool", RESULT) | {"tool_call_id": IDS[0]}] if self.call_style else []
        return self.after_question(*loop, said("assistant", ANSWER), said("user", FOLLOW_UP), prompt=True)

    @cached_property
    def shows_schema(self) -> bool:
        wish = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"title": RESULT}}}
        return RESULT in self.render([ASK], response_format=wish)
