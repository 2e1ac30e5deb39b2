"""Whether the messages tell the model the keys and labels that a schema will hold it to."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from lastword.base.priority import give_way
from lastword.core.request import Message
from lastword.schema.outline import BY_NAME, Keywords, Path, subschemas

Words = tuple[str, ...]

_WORD = re.compile(r"\w+|(?!(?<=\w)-\w)\S")
"""A sign is a word too, since labels such as `C++` and `-1` need theirs. A hyphen between words is a space."""
_JOINT = re.compile(r"_|(?<=[^\WA-Z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SHORT_SCHEMA = 400
"""Characters."""
_MOST_WORDS = 32
_EACH_END = 1 << 17
"""These two bound the work. A longer name, or one in the middle of a longer text, counts as not named."""


def names_all(messages: Sequence[Message], schema: Any) -> bool:
    return _are_named(messages, {name for _, each in subschemas(schema) for name in (*_keys(each), *_labels(each))})


def labels_alone(messages: Sequence[Message], schema: Any) -> str:
    """What to show in place of a long schema whose keys are all named, or nothing. A long prompt slows each pass."""
    parts = list(subschemas(schema))
    if (
        len(json.dumps(schema)) <= _SHORT_SCHEMA
        or "enum" in schema
        or not _are_named(messages, {key for _, each in parts for key in _keys(each)})
    ):
        return ""
    named = ((_name(path), list(_labels(keywords))) for path, keywords in parts)
    return "\n".join(f"{name} is one of: {', '.join(labels)}." for name, labels in named if labels)


def _name(path: Path) -> str:
    """Of the nearest key or definition."""
    return next((str(name) for keyword, name in reversed([*pairwise(path)]) if keyword in BY_NAME), "A value")


def _are_named(messages: Sequence[Message], names: set[str]) -> bool:
    spellings = [_spellings(name) for name in names if name.strip()]
    if not spellings:
        return True
    found = _found(set().union(*spellings), _words(_opening(messages)))
    return all(ways & found for ways in spellings)


def _opening(messages: Sequence[Message]) -> str:
    """The text before the model's first reply. If later turns counted, they would change the start of the prompt."""
    texts, is_asked = [], False
    for message in messages:
        if is_asked and message.role == "assistant":
            break
        is_asked |= message.role == "user"
        texts.append(message.content)
    text = "\n".join(texts)
    return text if len(text) <= 2 * _EACH_END else f"{text[:_EACH_END]}\n{text[-_EACH_END:]}"


def _keys(keywords: Keywords) -> Iterator[str]:
    if isinstance(properties := keywords.get("properties"), dict):
        yield from (key for key, schema in properties.items() if schema is not False)
    yield from (key for key in _listed(keywords, "required") if isinstance(key, str))


def _labels(keywords: Keywords) -> Iterator[str]:
    """Only where the model has a choice. A union of constants is an enum in another spelling."""
    branches = (*_listed(keywords, "anyOf"), *_listed(keywords, "oneOf"))
    constants = [branch["const"] for branch in branches if isinstance(branch, dict) and "const" in branch]
    for values in (_listed(keywords, "enum"), constants):
        for value in values if len(values) > 1 else ():
            if not isinstance(value, bool | None):
                yield value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _listed(keywords: Keywords, name: str) -> list[Any]:
    """The schema has not been checked yet."""
    return value if isinstance(value := keywords.get(name), list) else []


def _words(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))


def _spellings(name: str) -> set[Words]:
    give_way()
    return {words for words in map(_words, (name, _JOINT.sub(" ", name))) if len(words) <= _MOST_WORDS}


def _found(phrases: set[Words], text: Words) -> set[Words]:
    """In one pass, however many phrases there are."""
    starts = {phrase[:size] for phrase in phrases for size in range(1, len(phrase) + 1)}
    found = set()
    for first in range(len(text)):
        give_way()
        end = first + 1
        while end <= len(text) and (run := text[first:end]) in starts:
            found.add(run)
            end += 1
    return found & phrases
