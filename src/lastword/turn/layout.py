"""Lay out one request's turn: `reasoning? (calls | answer)`, from where its prompt stops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from lastword.base.symbols import MARK
from lastword.grammar import expr as g
from lastword.grammar.expr import Expr
from lastword.grammar.regex import regex
from lastword.schema.syntax import Syntax
from lastword.turn.formats import CallFormat, TurnFormat
from lastword.turn.graph import END, Arguments, ConstrainedAnswer, Fork, Identifier, Node, Prose, Reader
from lastword.turn.slips import slips_of

_ID = "\0"
_GAPS = ("\n\n", "\n", "")
_FENCE = r"```(json)?\r?\n[ \n]{0,8}"
_FENCED = g.optional(g.lexeme(regex(_FENCE)))
_SPACED_OR_FENCED = g.optional(g.lexeme(regex(rf"[ \n]{{1,2}}|[ \n]{{0,2}}{_FENCE}")))
"""What a model may write before a JSON answer. The turn ends with the value, so a fence is never closed."""
_TRIGGER = re.compile(rf"[^\n$]*?{MARK.pattern}|<[^<>\n$]+>|[^\n$]+")
_TAG = re.compile(r"<(?=[^<>\n$]*[A-Za-z|])[^<>\n$]+>?")
"""A tag, or as much of one as comes before a name or a key."""
_JSON_HEAD = re.compile(r"\{[^{}]*\$name[^{}]*:(?=\s*\$arguments)")

Edge = tuple[str, Node]


class Start(Enum):
    MAY_REASON = auto()
    REASONING = auto()
    AFTER_REASONING = auto()
    """The prompt ends with the closing marker, so its gap is still to come."""
    NO_REASONING = auto()
    IN_FRAME = auto()
    """The prompt has opened the answer's frame."""
    IN_ANSWER = auto()
    """The client has written the first words."""


class Signature(NamedTuple):
    """One tool's arguments, in the format's encoding."""

    expr: Expr
    read: Reader
    spelling: Syntax | None = None


@dataclass(frozen=True)
class Wishes:
    """What a request wants of the turn."""

    answer: Expr | None = None
    spelling: Syntax | None = None
    """For a JSON answer: the layout in which the client gets it."""
    tools: Mapping[str, Signature] = field(default_factory=dict)
    must_call: bool = False
    parallel: bool = True
    ban_calls: bool = False


def start_of(prompt: str, format: TurnFormat) -> Start:
    tail = prompt[-400:].rstrip()
    if format.answer.open[0].strip() and tail.endswith(format.answer.open[0].strip()):
        return Start.IN_FRAME
    if not (reasoning := format.reasoning):
        return Start.NO_REASONING
    openers = tuple(opener.strip() for opener in reasoning.open)
    if tail.endswith(openers):
        return Start.REASONING
    # Where answers are framed, the closing marker may be the one that ends every message.
    if tail.endswith(reasoning.close.strip()) and (not format.answer.open[0] or openers[0] in tail[-80:]):
        return Start.NO_REASONING if prompt[-1].isspace() else Start.AFTER_REASONING
    return Start.MAY_REASON


def trigger_of(markup: str) -> str:
    """The start of some markup that tells it from prose: up to its first marker, or else its first tag or line."""
    found = _TRIGGER.match(markup.lstrip())
    return found[0] if found else ""


def call_triggers(calls: CallFormat, marked: Callable[[str], str]) -> list[str]:
    """Empty if a call cannot be told from JSON or words in prose, and so can only stand first."""
    triggers = [trigger_of(marked(calls.after_text + opener + call)) for opener in calls.open for call in calls.call]
    return (
        list(dict.fromkeys(triggers)) if all(text and not re.match(r"\[?\s*(\{|$)", text) for text in triggers) else []
    )


def lay_out(format: TurnFormat, marked: Callable[[str], str], start: Start, wishes: Wishes) -> Node:
    return _Layout(format, marked, wishes).turn(start)


def _fork(edges: Iterable[Edge]) -> Node:
    plain: dict[str, Node] = {}
    numbered: dict[str, list[Edge]] = {}
    for spelling, target in edges:
        before, has_id, after = spelling.partition(_ID)
        if has_id:
            numbered.setdefault(before, []).append((after, target))
        else:
            plain.setdefault(spelling, target)
    plain |= {before: Identifier(_fork(rest)) for before, rest in numbered.items()}
    return plain[""] if list(plain) == [""] else Fork(plain)


def _exits(triggers: Iterable[str], edges: list[Edge]) -> dict[str, Node]:
    return {
        trigger: _fork((text.lstrip()[len(trigger) :], to) for text, to in edges if text.lstrip().startswith(trigger))
        for trigger in triggers
    }


class _Layout:
    def __init__(self, format: TurnFormat, marked: Callable[[str], str], wishes: Wishes) -> None:
        self._format = format
        self._marked = marked
        self._wishes = wishes
        self._free = wishes.answer is None and not wishes.must_call
        self._triggers = call_triggers(format.calls, marked) if format.calls else []
        self._framed = bool(format.answer.open[0])
        self._calls = self._call_edges(format.calls) if format.calls and wishes.tools else []

    def turn(self, start: Start) -> Node:
        reasoning = self._format.reasoning
        if start is Start.IN_ANSWER:
            return self._reply(trim_start=False, begun=True)[0][1]
        if start is Start.IN_FRAME:
            frame = self._marked(self._format.answer.open[0])
            edges = self._reply(trim_start=False)
            inside = [(text.removeprefix(frame), target) for text, target in edges if text.startswith(frame)]
            return _fork(inside or [(self._marked(self._format.answer.close) + text, to) for text, to in edges])
        if reasoning is None or start is Start.NO_REASONING:
            return _fork(self._reply(trim_start=False))
        thought = Prose(is_reasoning=True, exits={}, may_end=False, trim_start=True)
        openings: list[Edge] = [(self._marked(opener), thought) for opener in reasoning.open]
        # A model that wants to answer and must call would otherwise go back to thinking.
        again = openings if reasoning.repeats and not self._wishes.must_call else []
        after = self._gap(reasoning.gap, _fork(self._reply(trim_start=True) + again))
        close = self._marked(reasoning.close)
        thought.exits = _exits([trigger_of(close)], [(close, after)])
        thought.quoted = self._quotable(reasoning.open[0] + reasoning.close)
        if start is Start.MAY_REASON:
            return _fork(openings + self._reply(trim_start=False))
        return thought if start is Start.REASONING else after

    def _quotable(self, frame: str) -> tuple[str, ...]:
        """The markers of a call. A model may think about one, or write a real one before it has closed its thought."""
        calls = self._format.calls
        if not calls or self._framed or not (self._wishes.tools or self._wishes.ban_calls):
            return ()
        markers = MARK.findall(self._marked("\n".join(TurnFormat(calls=calls).markup())))
        return tuple(marker for marker in dict.fromkeys(markers) if marker not in self._marked(frame))

    def _gap(self, gap: str, then: Node) -> Node:
        """Prose takes any whitespace. A client's grammar may start with some, so only one gap can be told from it."""
        wishes = self._wishes
        if gap.strip() or (wishes.answer is not None and not wishes.spelling and not self._framed):
            return _fork([(self._marked(gap), then)])
        return then if isinstance(then, Prose) else _fork((text, then) for text in (gap, *_GAPS))

    def _reply(self, trim_start: bool, begun: bool = False) -> list[Edge]:
        format, wishes = self._format, self._wishes
        after_text = self._marked(format.calls.after_text) if format.calls else ""
        frame = self._marked(format.answer.open[0]) if after_text else ""
        calls = [(frame + after_text + text, target) for text, target in self._calls]
        calls += self._calls if after_text else []
        if wishes.must_call:
            return calls
        close = self._marked(format.answer.close)
        answer: Node
        if wishes.answer is not None:
            lead = g.EMPTY
            if wishes.spelling and not begun:
                lead = _FENCED if trim_start and not self._framed else _SPACED_OR_FENCED
            answer = ConstrainedAnswer(g.seq(lead, wishes.answer), close if self._framed else "", wishes.spelling)
        else:
            inline = self._triggers if after_text or not self._framed else []
            triggers = [*(inline if calls else ()), *filter(None, [trigger_of(close)])]
            exits = _exits(triggers, [(close, END), *((after_text + text, target) for text, target in self._calls)])
            banned = self._call_markup(inline, close) if wishes.ban_calls else ()
            answer = Prose(False, exits, may_end=True, trim_start=trim_start and not self._framed, banned=banned)
            calls = [] if inline and not self._framed else calls
        edges = [(self._marked(opener), answer) for opener in format.answer.open] + calls
        if self._free and calls and (preamble := format.preamble):
            close = self._marked(preamble.close)
            text = Prose(False, _exits([trigger_of(close)], [(close, _fork(edges))]), may_end=False, trim_start=True)
            return edges + [(self._marked(opener), text) for opener in preamble.open]
        return edges

    def _call_markup(self, triggers: list[str], close: str) -> tuple[str, ...]:
        """A model that is refused a call's first token goes on with the rest, or spells that token in letters."""
        if not (calls := self._format.calls):
            return ()
        markup = "\n".join([*TurnFormat(calls=calls).markup(), *calls.json_argument])
        found = [*triggers, *_TAG.findall(markup), *_JSON_HEAD.findall(markup.replace("$id", "$name"))]
        found += re.findall(r"^\[[A-Z_]+\]", calls.open[0] + calls.call[0])
        if calls.encoding == "gemma":
            found += re.findall(r"\w+:\$name\{", markup.replace("$arguments", "{"))
        return tuple(text for text in dict.fromkeys(found) if not MARK.search(text) and text not in close)

    def _call_edges(self, format: CallFormat) -> list[Edge]:
        def spell(markup: str, name: str = "") -> str:
            return self._marked(markup).replace("$id", _ID).replace("$name", name)

        after, slips = Fork(), slips_of(format, self._marked)
        heads: list[Edge] = []
        tails: dict[str, Node] = {}
        bodies: dict[tuple[str, str], Node] = {}
        forms: dict[str, list[tuple[str, str]]] = {}
        for call in format.call:
            head, _, tail = spell(call, "$name").partition("$arguments")
            lead, _, middle = head.partition("$name")
            forms.setdefault(lead, []).append((middle, tail))
        for (lead, rests), (name, signature) in product(forms.items(), self._wishes.tools.items()):
            ways: list[Edge] = []
            for middle, tail in rests:
                if (ending := tail.replace("$name", name)) not in tails:
                    tails[ending] = _fork([(ending, after)])
                arguments = Arguments(name, signature.expr, signature.read, tails[ending], signature.spelling, slips)
                body = bodies.setdefault((name, ending), arguments)
                ways.append((middle.replace("$name", name), body))
            # What follows the name stays with it, unless it has several spellings, which all tools can then share.
            heads.append((lead + name + ways[0][0], ways[0][1]) if len(ways) == 1 else (lead + name, _fork(ways)))
        joints = format.between if self._wishes.parallel and format.between else ()
        onward = [(spell(joint) + head, target) for joint in joints for head, target in heads]
        endings: list[Edge] = [(spell(close), END) for close in (format.close if joints else format.close[:1])]
        following = _fork(endings + onward)
        after.edges = following.edges if isinstance(following, Fork) and following is not END else {"": following}
        openers = dict.fromkeys(text for opener in format.open for text in (opener, opener.lstrip()))
        return [(spell(opener) + head, target) for opener in openers for head, target in heads]
