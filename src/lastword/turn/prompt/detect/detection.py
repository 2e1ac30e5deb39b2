"""Find a template's turn format by rendering probes. Names of models play no part."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from lastword.core.events import joined_calls
from lastword.core.vocabulary import TAG, Vocabulary
from lastword.grammar.walk import Walker
from lastword.schema.source import Schema
from lastword.schema.syntax import FLEXIBLE
from lastword.turn.arguments.encodings import compile_arguments
from lastword.turn.formats import CallFormat, Frame, ReasoningFormat, TurnFormat, known_formats
from lastword.turn.layout import Start, Wishes, call_triggers, lay_out, trigger_of
from lastword.turn.parser import Parser
from lastword.turn.prompt.detect import probes as p
from lastword.turn.prompt.detect.derivation import (
    after_header,
    after_reasoning,
    derive_answer,
    derive_calls,
    derive_reasoning,
    header_of,
)
from lastword.turn.prompt.detect.probes import ANSWER, NAMES, THOUGHT, Probes, said
from lastword.turn.spelling import grammar_of

_LAYOUT = re.compile(r"""[\s"']""")


def detect(probes: Probes, vocabulary: Vocabulary, given: TurnFormat | None = None) -> TurnFormat:
    """`given` is a user's description; what it leaves out is detected."""
    detector = _Detector(probes, vocabulary)
    frame = given if given and given.has_frame else detector.frame()
    frame = detector.with_ends(frame.model_copy(update={"ends": frame.ends + (given.ends if given else ())}))
    source = given if given and given.calls else detector.calls(frame)
    name = frame.name if frame.name == source.name else f"{frame.name}, {source.name} calls"
    ends = (*frame.ends, *(end for end in source.ends if end in vocabulary.marker_ids and end not in frame.ends))
    return frame.model_copy(update={"name": name, "calls": source.calls, "ends": ends})


def renders_calls(probes: Probes, format: TurnFormat) -> bool:
    """Whether the template writes earlier calls in the syntax that the model is held to."""
    if not (format.calls and probes.call_style):
        return False
    return _has_markup(probes.after_question(probes.calling(1), tools=True), format.calls)


def teaches_calls(probes: Probes, format: TurnFormat) -> bool:
    """Whether the template's model knows that syntax without a word from us."""
    assert format.calls
    return renders_calls(probes, format) or _explains(probes.render([p.ASK], tools=True), format.calls)


def _explains(prompt: str, calls: CallFormat) -> bool:
    """Whether a prompt with tools identifies the format. Bare JSON does not, since any list of tools looks like it."""
    if calls.prompt_shows and calls.prompt_shows in prompt:
        return True
    return bool(call_triggers(calls, str)) and _has_markup(prompt, calls)


def _has_markup(text: str, calls: CallFormat) -> bool:
    """Whether the fixed parts of a call stand in the text in their order, whatever the spaces and quotes."""
    text = _LAYOUT.sub("", text)
    for opener, call in product(calls.open, calls.call):
        markup = _LAYOUT.sub("", opener + call.replace("$arguments", calls.argument or "$value"))
        position = 0
        for part in re.split(r"\$(?:name|id|key|value)", markup):
            if (position := text.find(part, position)) < 0:
                break
            position += len(part)
        else:
            return True
    return False


def rendered_calls(probes: Probes, vocabulary: Vocabulary, format: TurnFormat, thinking: bool = False) -> str:
    """The template's own turn for the probes' calls, without its end."""
    message = probes.calling(probes.most_calls)
    rendering = probes.after_question(probes.thinking(message) if thinking else message, tools=True)
    first = min(at for at in (rendering.find(THOUGHT), rendering.find(NAMES[0])) if at >= 0)
    turn = after_header(rendering, header_of(probes, format.reasoning, tools=True), first)
    last = turn.rfind("Zfour" if probes.most_calls > 1 else "Ztwo")
    ends = [turn.find(end, last) for end in (*format.ends, *map(vocabulary.text, vocabulary.ends))]
    return turn[: min((at for at in ends if at >= 0), default=None)].rstrip()


def reads_back(turn: str, count: int, format: TurnFormat, vocabulary: Vocabulary, start: Start) -> bool:
    """Whether the format's grammar accepts a rendering of the probes' calls, and its parser recovers them."""
    assert format.calls
    loose = replace(FLEXIBLE, any_order=True)
    signature, _ = compile_arguments(Schema(p.PARAMETERS), format.calls, vocabulary.marked, loose, True)
    graph = lay_out(format, vocabulary.marked, start, Wishes(tools=dict.fromkeys(NAMES, signature), must_call=True))
    if not Walker().matches(grammar_of(graph), vocabulary.marked(turn)):
        return False
    parser = Parser(graph, vocabulary.spelled)
    calls = joined_calls(parser.feed(vocabulary.marked(turn)) + parser.finish())
    expected = list(zip(NAMES, p.ARGUMENTS, strict=True))[:count]
    return [(call.name, json.loads(call.arguments)) for call in calls] == expected


class _Detector:
    def __init__(self, probes: Probes, vocabulary: Vocabulary) -> None:
        self._probes = probes
        self._vocabulary = vocabulary
        self._ends = set(map(vocabulary.text, vocabulary.ends))
        self._answered = probes.after_question(probes.thinking(said("assistant", ANSWER)))
        self._prompts = [probes.after_question(prompt=True), probes.after_question(prompt=True, **p.THINKING_OFF)]

    def frame(self) -> TurnFormat:
        known = [format for format in known_formats().values() if format.reasoning]
        for format in known:
            if self._shows(format):
                return self._spaced(format)
        if reasoning := derive_reasoning(self._probes):
            return TurnFormat(name="derived", reasoning=reasoning, answer=self._answer(reasoning))
        for format in known:
            if format.reasoning and not format.answer.open[0] and self._hints_at(format.reasoning):
                return format
        return TurnFormat(name="plain", answer=self._answer(None))

    def _answer(self, reasoning: ReasoningFormat | None) -> Frame:
        return derive_answer(self._probes, reasoning, self._ends)

    def _shows(self, format: TurnFormat) -> bool:
        """Whether its markers stand where they belong: around the reasoning of a turn, or at the end of a prompt."""
        assert format.reasoning
        opener, closer = format.reasoning.open[0].strip(), format.reasoning.close.strip()
        probes = self._probes
        if format.answer.open[0] not in self._answered + probes.render([p.ASK]):
            return False
        called = probes.after_question(probes.thinking(probes.calling(1)), tools=True) if probes.call_style else ""
        around = rf"{re.escape(opener)}\s*{THOUGHT}\s*{re.escape(closer)}"
        return (
            bool(re.search(around, self._answered + called))
            or any(prompt.rstrip().endswith(opener) for prompt in self._prompts)
            or (opener in self._prompts[1] and self._prompts[1].rstrip().endswith(closer))
            or (opener in (asked := probes.render([p.ASK]).partition(p.QUESTION)[0]) and closer in asked)
        )

    def _hints_at(self, reasoning: ReasoningFormat) -> bool:
        """Whether the vocabulary has its markers, or the template cuts it from history."""
        opener, closer = reasoning.open[0].strip(), reasoning.close.strip()
        if {opener, closer} <= self._vocabulary.marker_ids.keys():
            return True
        earlier = said("assistant", opener + THOUGHT + closer + ANSWER)
        history = self._probes.after_question(
            earlier, said("user", p.FOLLOW_UP), said("assistant", p.RESULT), p.ASK | {"content": "?"}
        )
        return ANSWER in history and THOUGHT not in history

    def _spaced(self, format: TurnFormat) -> TurnFormat:
        """The description with the whitespace that this template puts around the markers."""
        assert format.reasoning
        opener, closer = (re.escape(text.strip()) for text in (format.reasoning.open[0], format.reasoning.close))
        changes: dict[str, object] = {}
        if found := re.search(rf"{THOUGHT}(\s*{closer})(\s*){ANSWER}", self._answered):
            changes = {"close": found[1], "gap": found[2]}
        elif found := re.search(rf"{closer}(\s+)\Z", self._prompts[1]):
            changes = {"gap": found[1]}
        turn = after_header(self._answered, header_of(self._probes, format.reasoning), self._answered.find(THOUGHT))
        if found := re.match(rf"\s+(?={opener})", turn):
            changes["open"] = (found[0] + format.reasoning.open[0], *format.reasoning.open)
        return format.model_copy(update={"reasoning": format.reasoning.model_copy(update=changes)})

    def with_ends(self, format: TurnFormat) -> TurnFormat:
        """Adds the marker that follows an answer. Some turns end only at the next role's header."""
        tail = self._answered.partition(ANSWER)[2]
        if not tail.strip():
            tail = self._probes.after_question(said("assistant", ANSWER), said("user", p.FOLLOW_UP))
            tail = tail.partition(ANSWER)[2].partition(p.FOLLOW_UP)[0]
        tail = tail.removeprefix(format.answer.close)
        found = trigger_of(self._vocabulary.marked(tail))
        end = self._vocabulary.spelled(found)
        if not end or end in format.ends or (not TAG.fullmatch(end) and end == found and len(end) < 3):
            return format
        if end in self._vocabulary.marker_ids and any(end in markup for markup in format.frame_markup()):
            return format.model_copy(
                update={"answer": format.answer.model_copy(update={"close": format.answer.close or end})}
            )
        return format.model_copy(update={"ends": (*format.ends, end)})

    def calls(self, frame: TurnFormat) -> TurnFormat:
        """A description whose `calls` fit this template."""
        probes = self._probes
        known = [format for format in known_formats().values() if format.calls]
        if not probes.call_style:
            prompt = probes.render([p.ASK], tools=True)
            return next((f for f in known if f.calls and _explains(prompt, f.calls)), _generic())
        for candidate, turn in self._candidates(frame, known):
            trial = frame.model_copy(update={"calls": candidate.calls})
            spellings = dict.fromkeys((turn, turn.lstrip()))
            if any(reads_back(t, probes.most_calls, trial, self._vocabulary, Start.NO_REASONING) for t in spellings):
                return candidate
        return _generic()

    def _candidates(self, frame: TurnFormat, known: list[TurnFormat]) -> Iterator[tuple[TurnFormat, str]]:
        def calls_of(ends: tuple[str, ...]) -> str:
            turn = rendered_calls(self._probes, self._vocabulary, frame.model_copy(update={"ends": frame.ends + ends}))
            return after_reasoning(turn, frame.reasoning, NAMES[0])

        plain = calls_of(())
        for format in known:
            if format.calls and _starts(format.calls, plain):
                yield format, calls_of(format.ends)
        if derived := derive_calls(plain, self._probes.most_calls):
            joint = frame.answer.close + (frame.reasoning.gap if frame.reasoning else "")
            with_text = self._probes.calling(1) | {"content": ANSWER}
            if frame.answer.open[0] and ANSWER + joint + derived.open[0] in self._probes.after_question(
                with_text, tools=True
            ):
                derived = derived.model_copy(update={"after_text": joint})
            yield TurnFormat(name="derived", calls=derived), plain


def _starts(calls: CallFormat, turn: str) -> bool:
    return any(trigger_of(calls.open[0] + call) in turn for call in calls.call)


def _generic() -> TurnFormat:
    """For a template that has no call format, or one that cannot be derived."""
    return TurnFormat(name="generic", calls=known_formats()["hermes"].calls)
