"""Find out which parts of a conversation a template leaves out.

Templates escape, trim and reorder, and the same words stand in several messages. So the template is run on a copy in
which each part has tags of its own. A long conversation is spared that second run if a search leaves no doubt.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lastword.base.priority import give_way
from lastword.core import exact_json
from lastword.core.request import Call, LeftOut, Message

_STEM = f"q{secrets.randbelow(10**12):012}"
_TAG = re.compile(rf"{_STEM[1:]}(\d+)")
"""Only digits are sought, since a template may change the case of letters."""
_MOST_NOTES = 8
_MOST_TYPES = 64
_NEVER_ESCAPED = re.compile(r'[^"\\\x00-\x1f]+')
_HEAD = 80


class Tagged:
    def __init__(self, messages: Sequence[Message], arguments_of: Callable[[Call], dict[str, Any]]) -> None:
        self._places: list[str] = []
        self._arguments_of = arguments_of
        self.messages = [self._message(message, f"messages[{index}]") for index, message in enumerate(messages)]

    def left_out(self, text: str) -> list[str]:
        """The parts that are not whole in `text`, a rendering of `messages`. Reasoning is left out on purpose."""
        shown = set(_TAG.findall(text))
        return list(dict.fromkeys(place for number, place in enumerate(self._places) if str(number) not in shown))

    def _message(self, message: Message, place: str) -> Message:
        content = self._text(message.content, f"the text of {place}")
        calls = tuple(self._call(call, f"call {number} of {place}") for number, call in enumerate(message.calls))
        return Message(message.role, content, message.reasoning, calls, message.call_id, message.name)

    def _call(self, call: Call, place: str) -> Call:
        place = f"the arguments of {place}"
        arguments = {key: self._value(value, place) for key, value in self._arguments_of(call).items()}
        return replace(call, arguments=exact_json.dumps(arguments | {_STEM[:8]: self._tag(place)}))

    def _value(self, value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item, place) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, place) for item in value]
        return self._text(value, place) if isinstance(value, str) else value

    def _text(self, text: str, place: str) -> str:
        return f"{self._tag(place)}{text}{self._tag(place)}" if text and not text.isspace() else text

    def _tag(self, place: str) -> str:
        give_way()
        self._places.append(place)
        return f"{_STEM}{len(self._places) - 1}q"


def surely_shown(
    messages: Sequence[Message], arguments_of: Callable[[Call], dict[str, Any]], prompt: str, markup: str
) -> bool:
    """Whether each part has a stretch of the prompt to itself, in order. `markup` is what the template writes."""
    position = 0

    def end_of(text: str, reasoning: str) -> int:
        give_way()
        if not (text := text.strip()):
            return position
        head = max(_NEVER_ESCAPED.findall(text, 0, _HEAD), key=len, default="")
        offset = text.find(head)
        if head in markup or head in reasoning or (found := prompt.find(head, position + offset)) < 0:
            return len(prompt) + 1
        return found - offset + len(text)

    for message in messages:
        position = end_of(message.content, message.reasoning)
        for call in message.calls:
            arguments = arguments_of(call)
            # Some templates sort the arguments. One that shows a call's longest text shows the call.
            position = end_of(max(_texts(arguments), key=len, default="") or max(arguments, default=call.name), "")
        if position > len(prompt):
            return False
    return True


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def notes_on_unusable(left_out: Iterable[LeftOut]) -> tuple[str, ...]:
    """One for each type, since a history repeats them."""
    fields: dict[str, list[str]] = {}
    for field, kind in left_out:
        give_way()
        name = repr(kind[:40])
        fields.setdefault(name if name in fields or len(fields) < _MOST_TYPES else "its type", []).append(field)
    return tuple(
        f"{first}: {name} cannot be used here, and was left out" + f"; likewise {len(rest)} more" * bool(rest)
        for name, (first, *rest) in fields.items()
    )


def notes_on(left_out: list[str]) -> tuple[str, ...]:
    notes = [f"the chat template leaves out {place}" for place in left_out[:_MOST_NOTES]]
    if rest := left_out[_MOST_NOTES:]:
        notes.append(f"the chat template also leaves out {', '.join(rest)}")
    return tuple(notes)
