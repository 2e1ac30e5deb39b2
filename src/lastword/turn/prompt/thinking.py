"""The variables that turn a template's thinking on or off, and set its level."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from lastword.core.errors import RequestError
from lastword.core.request import EFFORTS, Options
from lastword.turn.formats import TurnFormat
from lastword.turn.layout import Start, start_of
from lastword.turn.prompt.detect.probes import ASK, THINKING_OFF
from lastword.turn.prompt.template import Entry, Template

_ON = dict.fromkeys(THINKING_OFF, True)
_OTHER_WAYS_OFF: tuple[Entry, ...] = (
    {"thinking_mode": "disabled"},
    {"disable_reasoning": True},
    {"thinking_budget": 0},
)
_LEVEL_NAMES = ("reasoning_effort", "reasoning_strength", "thinking_effort")
_NO_LEVEL = "zlevel"
_OPEN = (Start.MAY_REASON, Start.REASONING)


def _at(level: str) -> Entry:
    return dict.fromkeys(_LEVEL_NAMES, level)


def _by_nearness(level: str) -> list[str]:
    """Of two levels that are equally near, the higher comes first."""
    wanted = EFFORTS.index(level) + 0.25
    return sorted(EFFORTS, key=lambda other: abs(EFFORTS.index(other) - wanted))


class Thinking:
    def __init__(self, template: Template, format: TurnFormat) -> None:
        self._template = template
        self._format = format

    def variables(self, options: Options) -> tuple[Entry, tuple[str, ...]]:
        """The request's variables with its switch and its effort as this template takes them, and notes."""
        given, effort = dict(options.chat_template_kwargs), options.effort
        if options.thinks is None:
            return given, ()
        for name in THINKING_OFF:
            if isinstance(given.get(name), bool):
                del given[name]
        if effort:
            given.pop("reasoning_effort", None)
        if not options.thinks:
            return self._off | given, ()
        if effort in (None, "none"):
            return self._on | given, ()
        if effort in self._levels or (effort not in EFFORTS and self._takes(effort)):
            return _ON | _at(effort) | given, ()
        note = f"reasoning_effort: the chat template cannot be used with {effort!r}"
        if effort not in EFFORTS or not self._levels:
            return self._on | given, (f"{note}, and keeps its own level",)
        nearest = next(level for level in _by_nearness(effort) if level in self._levels)
        return _ON | _at(nearest) | given, (f"{note}, and got the nearest level, {nearest!r}",)

    def _prompt(self, variables: Entry) -> str:
        """Empty if the template refuses."""
        with suppress(RequestError):
            return self._template.render([ASK], [], variables)
        return ""

    def _start(self, variables: Entry) -> Start:
        return start_of(self._prompt(variables), self._format)

    def _takes(self, level: str) -> bool:
        """Not if it opens the reasoning with a marker that the format lacks: that would be read as the answer."""
        prompt = self._prompt(_ON | _at(level))
        is_unread = start_of(prompt, self._format) is Start.MAY_REASON and self._start(_ON) is Start.REASONING
        return bool(prompt) and not is_unread

    @cached_property
    def _levels(self) -> set[str]:
        return set(filter(self._takes, EFFORTS))

    @cached_property
    def _on(self) -> Entry:
        """A template that knows only levels may think only when it gets one."""
        ways = [_ON, *(_ON | _at(level) for level in _by_nearness("medium") if level in self._levels)]
        return next((way for way in ways if self._start(way) in _OPEN), _ON)

    @cached_property
    def _off(self) -> Entry:
        """A template that takes none of these has its reasoning closed by the budget."""
        off: Entry = dict(THINKING_OFF) if self._prompt(THINKING_OFF) else {}
        prints_any_level = self._prompt(off | _at("none")) == self._prompt(off | _at(_NO_LEVEL)).replace(
            _NO_LEVEL, "none"
        )
        for way in _OTHER_WAYS_OFF if prints_any_level else (*_OTHER_WAYS_OFF, _at("none")):
            if self._prompt(off | way) not in ("", self._prompt(off)):
                off |= way
        return off
