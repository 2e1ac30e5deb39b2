"""Work out a description from a template's renderings, for a family that has none."""

from __future__ import annotations

import json
import os
import re

from pydantic import ValidationError

from lastword.core.vocabulary import TAG
from lastword.turn.formats import CallFormat, Frame, ReasoningFormat
from lastword.turn.prompt.detect.probes import ANSWER, ARGUMENTS, IDS, NAMES, THOUGHT, Probes, said


def header_of(probes: Probes, reasoning: ReasoningFormat | None, tools: bool = False) -> str:
    """The end of a prompt, before any reasoning markup."""
    header = probes.after_question(tools=tools, prompt=True)
    opened = header.rfind(reasoning.open[0].strip()) if reasoning else -1
    return header[:opened] if opened >= 0 else header


def after_header(rendering: str, header: str, before: int) -> str:
    """The turn in a rendering. Templates spell the header differently in history, so its longest end is sought."""
    core = header.rstrip()
    for start in range(len(core)):
        if (found := rendering.rfind(core[start:], 0, before)) >= 0:
            turn = rendering[found + len(core) - start :]
            return turn[len(os.path.commonprefix([turn, header[len(core) :]])) :]
    return rendering


def derive_reasoning(probes: Probes) -> ReasoningFormat | None:
    answered = probes.after_question(probes.thinking(said("assistant", ANSWER)))
    if THOUGHT not in answered or answered.find(ANSWER) < answered.find(THOUGHT):
        return None
    header = probes.after_question(prompt=True)
    between = answered.partition(THOUGHT)[2].partition(ANSWER)[0]
    opener = after_header(answered, header, answered.find(THOUGHT)).partition(THOUGHT)[0].rstrip()
    opener = opener or "".join(filter(header.rstrip().endswith, TAG.findall(header)[-1:]))
    if not opener or not (closer := TAG.search(between)):
        return None
    rest = between[closer.end() :]
    repeated_header = (header[at:] for at in range(len(header)) if rest.startswith(header[at:]))
    gap = rest if not rest.strip() else next(repeated_header, "")
    return ReasoningFormat(open=(opener,), close=between[: closer.end()], gap=gap)


def after_reasoning(turn: str, reasoning: ReasoningFormat | None, before: str) -> str:
    closed = turn.rfind(reasoning.close.strip(), 0, turn.find(before)) if reasoning else -1
    if reasoning and closed >= 0:
        return turn[closed + len(reasoning.close.strip()) :].removeprefix(reasoning.gap)
    unclosed = reasoning and turn.lstrip().startswith(opener := reasoning.open[0].strip())
    return turn.partition(opener)[2].lstrip() if unclosed else turn


def derive_answer(probes: Probes, reasoning: ReasoningFormat | None, ends: set[str]) -> Frame:
    answered = probes.after_question(probes.thinking(said("assistant", ANSWER)))
    turn = after_header(answered, header_of(probes, reasoning), answered.find(ANSWER))
    opener, shown, tail = after_reasoning(turn, reasoning, ANSWER).partition(ANSWER)
    if not shown or not opener.strip() or THOUGHT in opener:
        return Frame()
    tags = list(TAG.finditer(tail))
    end = next((tag for tag in tags if tag[0] in ends), tags[min(len(tags) - 1, 1)] if tags else None)
    return Frame(open=(opener,), close=tail[: end.start()].rstrip() if end else "")


def derive_calls(calls: str, count: int) -> CallFormat | None:
    """`calls` is the rendering of the probes' calls, without what comes before and after."""
    for name, call_id in zip(NAMES, IDS, strict=True):
        calls = calls.replace(name, "$name").replace(call_id, "$id")
    argument, quotes = "", ('"', "'") if "'zinner'" in calls else ('"',)
    spellings = [json.dumps(value, separators=gaps) for value in ARGUMENTS for gaps in ((", ", ": "), (",", ":"))]
    if any(spelling in calls for spelling in spellings):
        calls = re.sub("|".join(map(re.escape, spellings)), "$arguments", calls)
    elif found := re.search("zalpha(.+?)Zone(.+?)zbeta.+?Ztwo(.*)", calls, re.DOTALL):
        closer = re.sub("<[^>]*$", "", os.path.commonprefix([found[2], found[3]]))
        opener = found[2][len(closer) :]
        argument = f"{opener}$key{found[1]}$value{closer}"
        one = f"{re.escape(opener)}z[a-z]+{re.escape(found[1])}.*?{re.escape(closer)}"
        calls = re.sub(f"(?:{one})+", "$arguments", calls, flags=re.DOTALL)
    parts = calls.split("$arguments")
    if len(parts) != count + 1 or not (start := re.search(r"\$(name|id)", parts[0])):
        return None
    head = parts[0][start.start() :]
    try:
        return CallFormat(
            encoding="tagged" if argument else "json",
            open=(parts[0][: start.start()],),
            call=(head + "$arguments",),
            between=(parts[1].removesuffix(head),) if count > 1 else None,
            close=(parts[-1],),
            argument=argument,
            quotes=quotes,
        )
    except ValidationError:
        return None
