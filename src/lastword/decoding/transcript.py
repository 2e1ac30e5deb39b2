"""The tokens of one turn, kept in step with the grammar's matcher and the parser. Only its decoder changes it."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from llguidance import LLMatcher

from lastword.base.priority import give_way, is_competing
from lastword.base.symbols import mark
from lastword.core.errors import ConstraintError
from lastword.core.events import (
    CallArguments,
    CallStarted,
    Candidate,
    Content,
    Event,
    Origin,
    Part,
    Piece,
    Reasoning,
    Token,
)
from lastword.decoding.distribution import Distribution
from lastword.decoding.scanner import Closed, Saved, Scanner
from lastword.decoding.task import Task
from lastword.grammar.matching import consume_unlocked
from lastword.turn.graph import Arguments, ConstrainedAnswer, Node, Prose
from lastword.turn.parser import Parser

_Utf8 = codecs.getincrementaldecoder("utf-8")
_BLANKS_PER_LEVEL = 4
"""A tokenizer may need a token for each space of an indentation."""
_BOOKMARK_EVERY = 16
_PARTS: dict[type, Part] = {Reasoning: "reasoning", Content: "content"}


class Pick(NamedTuple):
    """A token, and what was known when it was chosen."""

    token: int
    logprob: float = 0.0
    likeliest: tuple[Candidate, ...] = ()
    is_value: bool = False
    """Whether it is a part of a value that a rule wrote in place of the model's own."""
    distribution: Distribution | None = None
    """Under `confidence`, if the model had a choice in a value or near one."""


@dataclass(slots=True)
class Step:
    """One token, and what came of it."""

    pick: Pick
    origin: Origin
    text: str
    """Marked text."""
    whole: bool
    """False in the middle of a character."""
    pieces: list[Piece]
    raw: str
    scanner: Scanner | None
    """The JSON document that it belongs to."""
    offset: int
    """How long that document then was."""
    reasoning_tokens: int
    """So far."""
    in_data: bool = False
    """Whether it was written in a constrained answer or in a call's arguments."""
    blanks: int = 0
    """How many tokens of mere layout have come in a row."""
    padded: bool = False
    """Whether the model has by now written more of those than any layout needs."""
    report: Token | None = None
    """For a client that wants each token."""


class Changes:
    """Tells one reader of a transcript's tokens how many of those that it has read still stand."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self.unchanged = len(tokens)

    def take(self) -> int:
        """How many tokens have stayed as they were since the last call."""
        unchanged, self.unchanged = self.unchanged, len(self._tokens)
        return unchanged


class _Bookmark(NamedTuple):
    """The parser and the scanner after `size` steps, so that going back need not read the whole turn again."""

    size: int
    parser: Parser
    scanner: Scanner | None
    saved: Saved | None


class Transcript:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.plan = plan = task.plan
        self.tokens = list(task.prompt)
        """The prompt and the turn."""
        self.steps: list[Step] = []
        """The turn, with any start of the answer that the client gave."""
        self.matcher = plan.matcher.deep_copy()
        self.unchecked: list[tuple[Scanner, Closed]] = []
        """Values that have closed, and that the guards have yet to see."""
        self.released = 0
        """The steps that the client has seen, which can no longer be taken back."""
        self._watchers: list[Changes] = []
        self._raw = task.options.reasoning_format == "none"
        given = len(plan.vocabulary.decode(task.continued).decode())
        self._new_parser = partial(Parser, plan.graph, plan.vocabulary.spelled, task.stops, self._raw, given)
        self.parser = self._new_parser()
        self.scanner = Scanner(plan.answer) if plan.answer else None
        self._utf8 = _Utf8(errors="replace")
        self._bookmarks: list[_Bookmark] = []
        self._keeps_bookmarks = any(plan.documents())
        for token in task.continued:
            self.append(Pick(token), "forced")

    def __len__(self) -> int:
        return len(self.steps)

    def token_at(self, index: int) -> int:
        return self.steps[index].pick.token

    def watch(self) -> Changes:
        self._watchers.append(changes := Changes(self.tokens))
        return changes

    @property
    def generated(self) -> int:
        return len(self.steps) - len(self.task.continued)

    @property
    def tokens_left(self) -> int:
        return self.task.limit - self.generated

    @property
    def in_character(self) -> bool:
        """Whether the last token ends in the middle of a character."""
        return bool(self.steps) and not self.steps[-1].whole

    @property
    def reasoning_tokens(self) -> int:
        return self.steps[-1].reasoning_tokens if self.steps else 0

    @property
    def half_character(self) -> bytes:
        """The last bytes, where they only begin a character."""
        return self._utf8.getstate()[0]

    @property
    def in_data(self) -> bool:
        """Whether the model is writing a constrained answer or a call's arguments."""
        return self.parser.in_data

    @property
    def is_greedy(self) -> bool:
        """Whether the next token is a part of JSON, for which the request has asked for no sampler."""
        parser = self.parser
        return self.task.greedy_json and (
            bool(self.scanner) if parser.in_data else not parser.in_prose and bool(self.plan.answer)
        )

    @property
    def refuses_blanks(self) -> bool:
        """Whether more whitespace here would be padding. A model that has padded once gets none any more."""
        return bool(self.steps) and self.steps[-1].padded and self._in_layout()

    @property
    def in_markup(self) -> bool:
        """Whether it is among a call's tags, where whitespace may belong to a value."""
        scanner = self.scanner
        return bool(scanner and max(len(scanner.open) - scanner.in_word, 1) <= scanner.document.markup_levels)

    def _in_layout(self) -> bool:
        scanner = self.scanner
        if not scanner or not self.in_data or scanner.in_string:
            return False
        return len(scanner.open) - scanner.in_word > scanner.document.markup_levels

    def allows(self, tokens: list[int]) -> bool:
        return self.matcher.validate_tokens(tokens) == len(tokens)

    def allowed_start(self, text: str) -> str:
        """The longest proper start of a refused text that the grammar allows."""
        starts = (text[:size] for size in range(len(text) - 1, 0, -1))
        return next((start for start in starts if self.allows(self.plan.vocabulary.encode(start))), "")

    def refuses(self, token: int) -> bool:
        """Whether the grammar forbids `token` next. It may be an end token."""
        return not (self.allows([token]) or (token in self.task.ends and self.matcher.is_accepting()))

    def matcher_at(self, size: int) -> LLMatcher:
        """A copy of the matcher as it stood after `size` steps."""
        matcher = self.matcher.deep_copy()
        matcher.rollback(len(self.steps) - size)
        return matcher

    def check_matcher(self) -> None:
        if self.matcher.is_error():
            raise ConstraintError(f"the grammar could not be followed: {self.matcher.get_error().splitlines()[0]}")

    def is_routine(self, token: int) -> bool:
        """Whether adding `token` will most likely add or take back nothing else, so that a pass need not wait."""
        vocabulary = self.plan.vocabulary
        if token in vocabulary.markers or self.tokens_left <= 1:
            return False
        if not self.in_data:
            return self.parser.in_prose
        return bool(self.scanner and self.scanner.in_string) and b'"' not in vocabulary.pieces[token]

    def append(self, pick: Pick, origin: Origin) -> None:
        token = pick.token
        if not (consume_unlocked if is_competing() else LLMatcher.consume_token)(self.matcher, token):
            self.check_matcher()
        self.tokens.append(token)
        vocabulary = self.plan.vocabulary
        text = mark(token) if token in vocabulary.markers else self._utf8.decode(vocabulary.pieces[token])
        was_thinking, was_in_data = self.parser.in_reasoning, self.in_data
        blanks, padded = 0, bool(self.steps) and self.steps[-1].padded
        if text.isspace() and self.scanner and self._in_layout():
            blanks = self.steps[-1].blanks + 1
            padded |= blanks > _BLANKS_PER_LEVEL * len(self.scanner.open)
        pieces = self._scan(self.parser.feed(text))
        reasoning_tokens = self.reasoning_tokens + (was_thinking and self.parser.in_reasoning)
        offset = len(self.scanner.text) if self.scanner else 0
        whole = not self._utf8.getstate()[0]
        step = Step(pick, origin, text, whole, pieces, self._take_raw(), self.scanner, offset, reasoning_tokens)
        step.in_data, step.blanks, step.padded = was_in_data or (self.in_data and bool(pieces)), blanks, padded
        self.steps.append(step)
        if self.generated > 0 and (self.task.request.trace or self.task.request.logprobs is not None):
            step.report = self._report(step)
        if self._keeps_bookmarks:
            self._add_bookmark()
        give_way()

    def _add_bookmark(self) -> None:
        last = self._bookmarks[-1].size if self._bookmarks else 0
        if len(self.steps) - last >= _BOOKMARK_EVERY and (parser := self.parser.copy()):
            saved = self.scanner.save() if self.scanner else None
            self._bookmarks.append(_Bookmark(len(self.steps), parser, self.scanner, saved))

    def _bookmarked(self, size: int, shares_scanner: bool) -> tuple[int, Parser, Scanner | None]:
        """The last bookmarked step up to `size`, with a parser and a scanner that stand there."""
        if not (bookmark := next((each for each in reversed(self._bookmarks) if each.size <= size), None)):
            return 0, self._new_parser(), Scanner(self.plan.answer) if self.plan.answer else None
        scanner = bookmark.scanner if shares_scanner else copy(bookmark.scanner)
        if scanner and bookmark.saved:
            scanner.restore(bookmark.saved)
        return bookmark.size, bookmark.parser.copy() or bookmark.parser, scanner

    def read_ahead(self, size: int, text: str) -> tuple[Parser, Scanner | None]:
        """Another parser and scanner, which have read the first `size` steps and then `text`."""
        read, parser, scanner = self._bookmarked(size, shares_scanner=False)
        for piece in parser.feed("".join(step.text for step in self.steps[read:size]) + text):
            scanner, _ = self.scanned(scanner, piece)
        return parser, scanner

    def _report(self, step: Step) -> Token:
        token = step.pick.token
        vocabulary, node = self.plan.vocabulary, self.parser.node
        is_gap = step.text.isspace() and not (self.parser.has_content or isinstance(node, Arguments))
        is_markup = token in vocabulary.markers or (is_gap and not self.parser.in_reasoning)
        shown = piece = vocabulary.pieces[token]
        if isinstance(node, ConstrainedAnswer) and node.spelling and step.text and not is_markup:
            content = "".join(each.text for each in step.pieces if isinstance(each, Content))
            shown = piece.replace(step.text.encode(), content.encode(), 1)
        part = _part(step.pieces, None if is_markup or not shown else node)
        candidate, is_after_sampling = Candidate(token, piece, step.pick.logprob), self.task.request.odds_after_sampling
        return Token(candidate, step.origin, part, shown, step.pick.likeliest, is_after_sampling)

    def rewind(self, size: int) -> None:
        assert self.released <= size <= len(self.steps)
        if dropped := len(self.steps) - size:
            self.matcher.rollback(dropped)
            del self.tokens[-dropped:], self.steps[size:]
        for watcher in self._watchers:
            watcher.unchanged = min(watcher.unchanged, len(self.tokens))
        self._bookmarks = [bookmark for bookmark in self._bookmarks if bookmark.size <= size]
        read, self.parser, self.scanner = self._bookmarked(size, shares_scanner=True)
        for step in self.steps[read:]:
            self._scan(self.parser.feed(step.text))
            step.scanner = self.scanner
            give_way()
        self._utf8.reset()
        self.parser.raw.clear()
        self.unchecked.clear()
        start = next((index for index in range(size, 0, -1) if self.steps[index - 1].whole), 0)
        self._utf8.decode(self.plan.vocabulary.decode(map(self.token_at, range(start, size))))

    def finish(self, cut: bool) -> Step:
        """What the parser was still holding, as a step with no token."""
        pieces = self._scan(self.parser.finish(cut))
        return Step(Pick(-1), "forced", "", True, pieces, self._take_raw(), None, 0, self.reasoning_tokens)

    def release(self, size: int, *last: Step) -> Iterator[Event]:
        for step in (*self.steps[self.released : size], *last):
            if step.report:
                yield step.report
            if self._raw and step.raw:
                yield Content(step.raw)
            yield from (piece for piece in step.pieces if not (self._raw and isinstance(piece, Reasoning | Content)))
        self.released = max(self.released, size)

    def _take_raw(self) -> str:
        raw = "".join(self.parser.raw)
        self.parser.raw.clear()
        return raw

    def _scan(self, pieces: list[Piece]) -> list[Piece]:
        for piece in pieces:
            self.scanner, closed = self.scanned(self.scanner, piece)
            self.unchecked += [(self.scanner, each) for each in closed if self.scanner]
        return pieces

    def scanned(self, scanner: Scanner | None, piece: Piece) -> tuple[Scanner | None, list[Closed]]:
        """Feed a piece to the scanner of its document. Returns that scanner, and the values that the piece closed."""
        if isinstance(piece, CallStarted):
            return Scanner(self.plan.tools[piece.name], piece.index), []
        if scanner and isinstance(piece, Content if scanner.call is None else CallArguments):
            return scanner, scanner.feed(piece.text)
        return scanner, []


def _part(pieces: list[Piece], node: Node | None) -> Part:
    if pieces:
        return _PARTS.get(type(pieces[-1]), "call")
    if isinstance(node, Prose) and node.is_reasoning:
        return "reasoning"
    return (
        "content"
        if isinstance(node, Prose | ConstrainedAnswer)
        else "call"
        if isinstance(node, Arguments)
        else "markup"
    )
