"""Read the parts of a message. Clients mix the dialects' shapes, so every dialect takes them all."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, model_validator

from lastword.base.priority import give_way
from lastword.core.images import Image, joined
from lastword.core.request import Call, LeftOut, Message, Role, without_nulls
from lastword.wire.fates import FATES, Fate, fate_of
from lastword.wire.many import Many
from lastword.wire.tools import past_call

SIGNATURE = "lastword:"
"""The prefix of each signature. Hidden reasoning is stored after it, so that the client sends the reasoning back."""
_THOUGHT_KEYS = (
    *("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "thinking", "thinking_blocks", "think"),
    *("text", "content", "summary"),
)
_CIPHERTEXT = re.compile(r"gAAAAA[\w=-]{40}")
"""The start of a Fernet token. What Codex calls `encrypted_content` is plain text, unless OpenAI's model wrote it."""


def thought_in(given: Any) -> str:
    """The reasoning in a part, an item or a field, under any of the names that clients give it."""
    give_way()
    if isinstance(given, list):
        return "\n\n".join(filter(None, map(thought_in, given)))
    if not isinstance(given, dict):
        return given if isinstance(given, str) else ""
    signature = str(given.get("signature"))
    hidden = signature.removeprefix(SIGNATURE) if signature.startswith(SIGNATURE) else ""
    return next(filter(None, (thought_in(given[key]) for key in _THOUGHT_KEYS if key in given)), hidden)


def _as_list(given: Any) -> Any:
    if isinstance(given, dict):
        return [given if str(given.get("type")) in FATES else json.dumps(given, ensure_ascii=False, default=str)]
    if not isinstance(given, str | list | None):
        raise ValueError("it must be a string or a list")
    return [given] if isinstance(given, str) else given or []


AS_LIST = BeforeValidator(_as_list)
"""For a list of parts, where one text or one part may stand alone. Any other object is read as its JSON."""


class Source(BaseModel):
    type: str = ""
    data: str = ""
    url: str = ""
    content: Parts = []


class Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    encrypted_content: str = ""
    image_url: Source | str | None = None
    source: Source | str | None = None
    file_id: str = ""
    title: str = ""
    content: Parts = []
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    is_error: bool = False
    tool_name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _by_its_fate(cls, given: Any) -> Any:
        """The fields of a part that is left out may have any shape, so they are not validated."""
        if not isinstance(given, dict):
            return {"text": given} if isinstance(given, str) else given
        kind = given.get("type") or ("text" if "text" in given else "part")
        fate = fate_of(kind)
        if fate is Fate.REASONING or given.get("thought") is True:
            return {"type": "reasoning", "text": thought_in(given)}
        return {"type": kind} if fate is Fate.LEFT_OUT else without_nulls(given)

    def image_source(self) -> str | None:
        """None for a file that its provider stores."""
        source = self.image_url or self.source or ""
        if isinstance(source, Source):
            return None if source.type == "file" else source.data or source.url
        return None if self.file_id and not source else source

    def document(self) -> list[Part]:
        if self.type == "encrypted_content":
            return [] if _CIPHERTEXT.match(self.encrypted_content) else [Part(text=self.encrypted_content)]
        if isinstance(self.source, Source):
            return [Part(text=self.source.data)] if self.source.type == "text" else self.source.content
        return self.content


Parts = Annotated[Many[Part], AS_LIST]
Source.model_rebuild()
Part.model_rebuild()


@dataclass
class _Draft:
    role: Role
    shown: list[str | Image] = field(default_factory=list)
    runs: list[tuple[int, list[str]]] = field(default_factory=list)
    """Texts that follow each other, with the offset of the first."""
    thoughts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def message(self, number: int) -> Message:
        content, images = joined(self.shown)
        return Message(
            self.role,
            content,
            reasoning="\n\n".join(filter(None, self.thoughts)),
            calls=tuple(self.calls),
            images=images,
            number=number,
            passages=tuple((start, "\n".join(texts)) for start, texts in self.runs),
            left_out=tuple(self.left_out),
        )


class MessageReader:
    """For one entry of a client's list. Its texts are counted as sent: all of them, with a line break between two."""

    def __init__(self, number: int, splits_results: bool = False) -> None:
        self.results: list[Message] = []
        """With `splits_results`, the tools' results among the parts. Otherwise they are read as the message's text."""
        self._number = number
        self._splits_results = splits_results
        self._offset = 0
        self._in_run = False

    def read(self, role: Role, parts: Sequence[Part], field: str, first: int = 0) -> Message:
        """`first` is the index of the first part in `field`."""
        draft = _Draft(role)
        self._add_all(draft, parts, field, first)
        return draft.message(self._number)

    def _add_all(self, draft: _Draft, parts: Sequence[Part], field: str, first: int = 0) -> None:
        for index, part in enumerate(parts, first):
            give_way()
            if fate_of(part.type) is Fate.TEXT:
                self._add_text(draft, part.text or part.refusal)
            else:
                self._in_run = False
                self._add_other(draft, part, f"{field}[{index}]")
                self._in_run = False

    def _add_text(self, draft: _Draft, text: str) -> None:
        if not self._in_run:
            draft.runs.append((self._offset, []))
        draft.runs[-1][1].append(text)
        draft.shown.append(text)
        self._offset += len(text) + 1
        self._in_run = True

    def _add_other(self, draft: _Draft, part: Part, field: str) -> None:
        is_reply = draft.role == "assistant"
        match fate_of(part.type):
            case Fate.DOCUMENT if inner := part.document():
                draft.shown += [part.title, part.source] if isinstance(part.source, str) else []
                self._add_all(draft, inner, f"{field}.content")
            case Fate.IMAGE if not is_reply and (source := part.image_source()) is not None:
                draft.shown.append(Image(source, field))
            case Fate.REASONING if is_reply:
                draft.thoughts.append(part.text)
            case Fate.CALL if is_reply and part.type == "tool_use":
                draft.calls.append(past_call(part.id, part.name, part.input))
            case Fate.RESULT if not is_reply and part.type == "tool_result":
                self._add_result(draft, part, f"{field}.content")
            case Fate.TOOLS if part.type == "tool_reference":
                draft.shown.append(f"The tool {part.tool_name} can now be called.")
            case Fate.TOOLS if "tool" in part.model_fields_set:
                pass  # The dialect whose parts have that field changes the request's tools.
            case _:
                draft.left_out.append(LeftOut(field, part.type))
                if not is_reply:  # The model would imitate a stand-in in its own replies.
                    draft.shown.append(f"[{part.type[:40]} left out]")

    def _add_result(self, draft: _Draft, part: Part, field: str) -> None:
        if not self._splits_results or draft.role == "tool":
            self._add_all(draft, part.content, field)
            return
        result = self.read("tool", part.content, field)
        self.results.append(
            replace(result, content="Error: " * part.is_error + result.content, call_id=part.tool_use_id)
        )
