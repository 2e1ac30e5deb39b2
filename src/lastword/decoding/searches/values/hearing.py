"""Let the model write one value with no mask, and find where that value ends."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from lastword.base.symbols import MARK, SURROGATE
from lastword.decoding.branch import Branch, Write
from lastword.decoding.rule import Searching, Wish
from lastword.decoding.sites import Site

LONGEST = 48
"""Tokens of a value. A stream holds so many back, since they may yet change."""
_BABBLE = -25.0
"""A log-probability. Greedy text that is this unlikely means nothing, and is not worth more passes."""
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_QUOTED = re.compile(_STRING, re.DOTALL)
_BRACKETS = re.compile(rf"{_STRING}|[][{{}}]", re.DOTALL)
_LEAVES = re.compile(rf"""({_STRING}|[^][{{}}\s,:="']++(?:,\d{{3}}[\d.]*+)*+)(\s*[:=])?""", re.DOTALL)
_SCHEMA = re.compile(r'"type": *"(?:string|integer|number|boolean|null|array|object)"|"(?:enum|anyOf|const)":')
_ENDS = r'[]})\n`"\ud800-\udfff]| //| #'
_NEXT_MEMBER = r""",(?=\s*["'}\n\ud800-\udfff]| *[\w-]*[^\W\d][\w-]* *[:=])"""
_BARE = {
    True: re.compile(rf"(?i:true|false|null|none)(?=,)|(?:\([^)\n]*\))?.*?(?={_ENDS}|,\D)"),
    False: re.compile(
        rf"(?i:true|false|null|none)(?=,)|-?[\d.]++(?=,\D)(?!, \d{{4}})|(?:\([^)\n]*\))?.*?(?={_ENDS}|{_NEXT_MEMBER})"
    ),
}
"""In a list and outside one, where a comma ends a value only before the next key."""


class Heard(NamedTuple):
    text: str
    """Without its quotes and escapes."""
    is_quoted: bool
    end: int
    """Of its raw text, from the start of the site."""
    leaves: tuple[Heard, ...] | None = None
    """For a list or an object: the scalars in it."""


class Hearing(NamedTuple):
    heard: Heard | None
    """None if the value did not end in time, or holds a marker."""
    text: str
    """The tail's text, and all that the model wrote after it."""
    p: float
    """Of the value's tokens. Without `confidence`, of those from the refused one on."""


def find_value(site: Site, raw: str, is_over: bool = False) -> Heard | None:
    """The value that `raw` starts with, or None if that has not ended yet. `is_over` if the turn ends after `raw`."""
    delimiter, raw = site.document.markup.delimiter, raw + "\n" * is_over
    start = len(raw) - len(raw.lstrip())
    if site.is_element:
        closer = re.escape(site.document.markup.closer.strip())
        # A model may forget the closing tag. Only in a string could another tag be a part of the value.
        slip = "" if "string" in site.values.types and not site.values.are_labels else r"|\n<"
        if not (found := re.search(rf"{closer}{slip}|{MARK.pattern}" + r"|\Z" * is_over, raw)):
            return None
        raw = _before_slip(site, raw[: found.end()], found.start())
        text, end = raw.strip(), len(raw.rstrip())
        return _container(text, end) if text[:1] in ("[", "{") else _scalar(text, end)
    if delimiter and raw.startswith(delimiter, start):
        text, closed, _ = raw[start + len(delimiter) :].partition(delimiter)
        return Heard(text, True, start + len(text) + 2 * len(delimiter)) if closed else None
    if raw[start : start + 1] in ("[", "{"):
        depth = 0
        for found in _BRACKETS.finditer(raw := raw.replace(delimiter, '"') if delimiter else raw):
            depth += (found[0] in "[{") - (found[0] in "]}")
            if not depth:
                return _container(raw[start : found.end()], found.end())
        return None
    found = (_QUOTED if raw[start : start + 1] in ('"', "'") else _BARE[site.in_list]).match(raw, start)
    return found and _scalar(found[0].rstrip(), found.end())


def _before_slip(site: Site, raw: str, end: int) -> str:
    """The value in `raw`, which ends at `end` unless the model has left it earlier."""
    slips = site.tail.transcript.parser.slips
    found = slips.at_refusal(raw[:end], 0, raw[end:], is_last=True) if slips else ()
    return raw[: next((slip.start for slip in found if slip.start < end and not slip.is_text(raw[: slip.start])), end)]


def _scalar(raw: str, end: int) -> Heard:
    if not _QUOTED.fullmatch(raw):
        return Heard(raw, False, end)
    text = raw[1:-1].replace("\\'", "'")
    with suppress(ValueError):  # A lone backslash, or a lone surrogate, stays as it was written.
        text = json.loads(f'"{text}"', strict=False).encode().decode()
    return Heard(text, True, end)


def _container(raw: str, end: int) -> Heard:
    leaves = tuple(_scalar(found[1], end) for found in _LEAVES.finditer(raw) if not found[2])
    return Heard(raw, False, end, leaves)


def repeats_schema(raw: str) -> bool:
    """A small model that is shown the schema may copy it in place of a value."""
    return raw.lstrip().startswith("{") and bool(_SCHEMA.search(raw))


def _has_several_members(raw: str) -> bool:
    """Any scalar fits free text, so no one value of such a list or object is the one that was meant."""
    return raw.lstrip().startswith(("[", "{")) and bool(re.search(r",\s", _QUOTED.sub("", raw).partition('"')[0]))


def text_after(site: Site, tokens: Sequence[int]) -> str:
    """The tail's text, if the turn went on with `tokens`."""
    transcript = site.tail.transcript
    written = [token for token in tokens if token not in transcript.task.ends]
    return site.tail.text + transcript.plan.vocabulary.decode_marked(written, transcript.half_character)


def value_after(site: Site, tokens: Sequence[int]) -> Heard | None:
    return find_value(site, text_after(site, tokens)[site.start :], tokens[-1] in site.tail.transcript.task.ends)


def hear(site: Site, wish: Wish, guesses: Sequence[str] = ()) -> Searching[Hearing]:
    """The turn so far is the model's own, so the branch only has to go on from the refused token.

    `guesses` are what the tail's text may come to.
    """
    transcript = site.tail.transcript
    tokens, logprobs = (wish.token,), [wish.logprob]

    def is_over(written: Sequence[int]) -> bool:
        if len(written) >= LONGEST or written[-1] in transcript.task.ends or value_after(site, written):
            return True
        raw = text_after(site, written)[site.start :]
        return repeats_schema(raw) or (site.values.is_free_text and not site.is_element and _has_several_members(raw))

    written: Sequence[int] = tokens
    if not is_over(tokens) and len(transcript.tokens) + 1 < transcript.task.context_size:
        begun = text_after(site, tokens)
        rest = next((guess[len(begun) :] for guess in guesses if guess.startswith(begun)), "")
        draft = tuple(transcript.plan.vocabulary.encode(rest.removesuffix('"')))
        [outcome] = yield [Branch(len(transcript), tokens, Write(is_over, draft=draft, least_logprob=_BABBLE))]
        written, logprobs = outcome.tokens, [*logprobs, *outcome.logprobs]
    heard = value_after(site, written)
    if heard and SURROGATE.search(heard.text):
        heard = None
    return Hearing(heard, text_after(site, written), probability(site, heard, written, logprobs))


def probability(site: Site, heard: Heard | None, tokens: Sequence[int], logprobs: list[float]) -> float:
    """Layout and quotes around the value do not count."""
    assert site.start is not None
    transcript = site.tail.transcript
    steps = transcript.steps[site.tail.first :]
    texts = [*(step.text for step in steps), *map(transcript.plan.vocabulary.marked_text, tokens)]
    known = (step.pick.distribution for step in steps)
    shares = [
        each.allowed.get(step.pick.token, 1.0) * each.allowed_share if each else 1.0
        for step, each in zip(steps, known, strict=True)
    ]
    shares += map(math.exp, logprobs)
    end = site.start + heard.end if heard else math.inf
    p, position = 1.0, 0
    for text, share, stop in zip(texts, shares, accumulate(map(len, texts)), strict=False):
        inside = text[max(site.start - position, 0) : int(min(max(end - position, 0), len(text)))]
        p, position = p * share if inside.strip(" \t\n\"'") else p, stop
    return p
