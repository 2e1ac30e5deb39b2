"""Bring a conversation into the form that a template can show in full."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lastword.base.priority import give_way
from lastword.core import exact_json
from lastword.core.errors import RequestError
from lastword.core.request import Call, Message
from lastword.turn.arguments.encodings import write_calls
from lastword.turn.formats import TurnFormat
from lastword.turn.prompt.detect.probes import Probes, said, with_reasoning
from lastword.turn.prompt.losses import Tagged, notes_on, surely_shown
from lastword.turn.prompt.mending import alternating, as_user_text, identified, paired
from lastword.turn.prompt.template import Entry


def deep_map(value: Any, change: Callable[[str], str]) -> Any:
    give_way()
    if isinstance(value, dict):
        return {change(key): deep_map(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [deep_map(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


_DEEPEST = 64
"""Arguments that nest deeper are shown as text, since templates print them by recursion."""
_FEW_MESSAGES = 12
"""So many are rendered twice in no time."""
_MENDS: tuple[Callable[[list[Message]], list[Message]], ...] = (
    lambda messages: messages,
    paired,
    lambda messages: alternating(paired(messages)),
)


@dataclass(frozen=True, eq=False)
class Form:
    """One way to show a conversation."""

    history: History
    messages: list[Message]

    def entries(self, instructions: str = "") -> list[Entry]:
        return self.history.entries(self.messages, instructions)


class History:
    """`protect` is applied to all that the client wrote, and to nothing that we add."""

    def __init__(
        self, probes: Probes, format: TurnFormat, protect: Callable[[str], str], renders_calls: bool, bare: bool = False
    ) -> None:
        """With `bare`, the template gets nothing but the user and the assistant, who take turns."""
        self._probes = probes
        self._format = format
        self._protect = protect
        self._bare = bare
        self._call_style = probes.call_style if renders_calls else None
        # A template that can show calls may refuse a result that follows none of its own.
        self._takes_results = not bare and probes.shows_results and (renders_calls or not probes.call_style)

    def render(
        self, given: Sequence[Message], real: Callable[[Form], str], trial: Callable[[list[Entry]], str]
    ) -> tuple[str, tuple[str, ...]]:
        """The `real` text of the best form that the template takes, and notes on what it leaves out."""
        messages = identified([self._without_inline_reasoning(message) for message in given])
        text = None
        if (len(messages) == 1 or len(messages) > _FEW_MESSAGES) and messages[-1].role != "assistant":
            with suppress(RequestError):
                text = real(Form(self, messages))
                if surely_shown(messages, _arguments_of, text, self._probes.markup):
                    return text, ()
        for form, lost in self._forms(messages, trial):
            if text is not None and form.messages is messages:
                return text, notes_on(lost)
            with suppress(RequestError):
                return real(form), notes_on(lost)
        return real(Form(self, paired(messages))), ()  # The template refuses every form, and now says why.

    def _forms(self, messages: list[Message], trial: Callable[[list[Entry]], str]) -> Iterator[tuple[Form, list[str]]]:
        """Each with the parts that it loses. Those that lose least come first, and then those that change least."""
        tagged = Tagged(messages, _arguments_of)

        def left_out(history: History, mended: list[Message]) -> list[str] | None:
            try:
                return tagged.left_out(trial(history.entries(mended)))
            except RequestError:
                return None

        # After an assistant's message, many templates do not open another.
        mends = _MENDS if messages and messages[-1].role != "assistant" else _MENDS[1:]
        tried: list[list[Message]] = []
        lossy: list[tuple[Form, list[str]]] = []
        for mend in mends:
            if (mended := mend(messages)) in tried:
                continue
            tried.append(mended)
            if lost := left_out(self, mend(tagged.messages)):
                lossy.append((Form(self, mended), lost))
            elif lost is not None:
                yield Form(self, mended), []
        yield from sorted(lossy, key=lambda pair: len(pair[1]))
        bare = History(self._probes, self._format, self._protect, renders_calls=False, bare=True)
        if (lost := left_out(bare, paired(tagged.messages))) is not None:
            yield Form(bare, paired(messages)), lost

    def entries(self, messages: Sequence[Message], instructions: str = "") -> list[Entry]:
        """`instructions` go at the end of the system message."""
        leading = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
        system = [self._protect(message.content) for message in messages[:leading]]
        entries = []
        if system or instructions:
            shown = self._probes.shows_system and (messages[-1].role != "tool" or self._probes.shows_system_after_calls)
            role = "system" if shown else "user"
            entries.append(said(role, "\n\n".join(filter(None, [*system, instructions]))))
        for message in self._one_call_each(messages[leading:]):
            entry = self._entry(message)
            if entries and self._must_merge(entries[-1], entry):
                entry["content"] = "\n\n".join(filter(None, [entries.pop()["content"], entry["content"]]))
            entries.append(entry)
        return entries

    def _must_merge(self, earlier: Entry, later: Entry) -> bool:
        if earlier["role"] != later["role"] or later["role"] == "tool" or "tool_calls" in earlier:
            return False
        return (self._bare or not self._probes.takes_repeated_roles) and not any(
            isinstance(e["content"], list) for e in (earlier, later)
        )

    def _one_call_each(self, messages: Sequence[Message]) -> Iterator[Message]:
        """For a template that shows one call a message: each call, then its result."""
        moved: set[int] = set()
        for index, message in enumerate(messages):
            if index in moved:
                continue
            if len(message.calls) < 2 or not self._call_style or self._probes.most_calls > 1:
                yield message
                continue
            end = next((at for at in range(index + 1, len(messages)) if messages[at].role != "tool"), len(messages))
            for number, call in enumerate(message.calls):
                yield replace(message, calls=(call,)) if number == 0 else Message("assistant", calls=(call,))
                results = (at for at in range(index + 1, end) if at not in moved)
                if (at := next((at for at in results if messages[at].call_id in (call.id, "")), None)) is not None:
                    moved.add(at)
                    yield messages[at]

    def _entry(self, message: Message) -> Entry:
        give_way()
        if message.role == "assistant":
            return self._assistant(message)
        text = self._protect(message.content)
        if message.role == "system":
            return said("system" if self._probes.shows_late_system and not self._bare else "user", text)
        if message.role == "user":
            return said("user", text) | ({"name": self._protect(message.name)} if message.name else {})
        if not self._takes_results:
            return said("user", as_user_text(text))
        name = self._protect(message.name)
        return said("tool", text) | {"tool_call_id": self._id(message.call_id), "name": name}

    def _without_inline_reasoning(self, message: Message) -> Message:
        """A client that was sent the raw turn sends it back."""
        give_way()
        if not (format := self._format.reasoning) or message.reasoning or message.role != "assistant":
            return message
        opener, text = format.open[0].strip(), message.content.lstrip()
        thought, closed, answer = text.removeprefix(opener).partition(format.close.strip())
        if not closed or not text.startswith(opener):
            return message
        answer = answer.removeprefix(format.gap).lstrip().removeprefix(self._format.answer.open[0])
        return replace(message, reasoning=thought.strip(), content=answer)

    def _assistant(self, message: Message) -> Entry:
        text, reasoning = self._protect(message.content), "" if self._bare else self._protect(message.reasoning)
        calls = [(self._protect(call.name), deep_map(_arguments_of(call), self._protect)) for call in message.calls]
        entry = self._probes.blanks | said("assistant", text)
        if calls and (style := self._call_style):
            if reasoning and text and not self._probes.takes_text_beside_reasoning_and_calls:
                reasoning, text = f"{reasoning}\n\n{text}", ""
            ids = (self._id(call.id) for call in message.calls)
            entry["tool_calls"] = [style.call(id, *call) for id, call in zip(ids, calls, strict=True)]
            entry["content"] = text or style.no_text
        elif calls and self._format.calls:
            entry["content"] = "\n".join(filter(None, [text, write_calls(self._format.calls, calls)]))
        return with_reasoning(entry, reasoning, self._probes.reasoning_as_part) if reasoning else entry

    def _id(self, given: str) -> str:
        return self._protect(given) if self._probes.takes_long_ids else hashlib.sha256(given.encode()).hexdigest()[:9]


def _arguments_of(call: Call) -> dict[str, Any]:
    """A call that was cut off, or that another server mangled, is still shown."""
    give_way()
    try:
        value = exact_json.loads(call.arguments or "{}")
        if "\\u" in call.arguments:  # Half a surrogate pair cannot be tokenized.
            exact_json.dumps(value).encode()
    except (ValueError, ArithmeticError, RecursionError):
        value = None
    may_be_deep = call.arguments.count("{") + call.arguments.count("[") > _DEEPEST
    is_usable = isinstance(value, dict) and (not may_be_deep or _is_shallow(value, _DEEPEST))
    return value if is_usable else {"arguments": call.arguments}


def _is_shallow(value: Any, levels: int) -> bool:
    if not isinstance(value, (dict, list)):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)
