"""Check what the grammar cannot hold as each value closes, and choose where to go back to."""

from __future__ import annotations

import random
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from lastword.constraints.plan import Document
from lastword.core.errors import ConstraintError, RequestError
from lastword.decoding.rule import Rewind, Rule
from lastword.decoding.scanner import Closed, Path, Scanner
from lastword.decoding.transcript import Step, Transcript
from lastword.schema.outline import pointer_to
from lastword.schema.source import Failure

MAX_TRIES = 1000
MAX_TAKEN_BACK = 8192
"""Tokens, over all the tries of one answer."""
_TRIES_PER_TOKEN, _TAKEN_BACK_PER_TOKEN = 4, 8
"""A long answer has more values to get wrong, so both bounds grow with the length that it has reached."""
_PLAIN_TRIES = 4
"""Tries at the likeliest place in a value. They are enough for a model that has merely slipped."""
_THOROUGH_TRIES = 64
"""Tries 5 to 64 backtrack from the value's last token, which finds any of a few valid ones. Later tries are random."""
_STRING_END, _WORD_END = re.compile(b'"'), re.compile(rb"[\s,\]}]")
_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"|[-+.\w]+')
_CURED_BY_MORE = frozenset(("minProperties", "minItems", "minLength", "contains", "required"))
_NOT_CURED_BY_MORE = frozenset(
    (
        "uniqueItems",
        "maxProperties",
        "maxItems",
        "maxContains",
        "propertyNames",
        "additionalProperties",
        "type",
        "falseSchema",
    )
)
_NAMED = frozenset(("properties", "patternProperties", "prefixItems"))
_INWARD = _NAMED | {"items", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"}
_CONDITIONAL = frozenset(("then", "else", "unevaluatedItems", "unevaluatedProperties"))


class Violation(NamedTuple):
    message: str
    scanner: Scanner | None
    start: int
    """Where the value to blame starts in its document."""
    too_short: bool = False

    @property
    def is_scalar(self) -> bool:
        return self.scanner is not None and self.scanner.text[self.start : self.start + 1] not in "[{"

    @property
    def scalar(self) -> str:
        found = self.scanner and _SCALAR.match(self.scanner.text, self.start)
        return found[0] if found else ""


class Guards(Rule):
    def __init__(self, transcript: Transcript) -> None:
        self.bans: dict[int, dict[int, bool]] = {}
        """For a step, the tokens that have led to an invalid value, and whether each was that value's end."""
        self._rejected: dict[int, list[str]] = {}
        """By the step that was chosen again: the JSON of each scalar that was invalid, or nothing for a container."""
        self.settled = len(transcript)
        """The steps that no guard will take back."""
        self._transcript = transcript
        self._tries: Counter[int] = Counter()
        """For each value, by a hash of the text before it, which another layout does not change."""
        self._is_thorough = False
        self._random = random.Random(0)
        self._all_tries = self._taken_back = self._reached = 0
        self._last_cause = ""

    @property
    def hold(self) -> int | None:
        transcript, scanner = self._transcript, self._transcript.scanner
        is_guarded = transcript.in_data and scanner and scanner.document.compiled.is_guarded
        return self.settled if is_guarded or self.settled < len(transcript) else None

    def banned(self) -> Collection[int]:
        return self.bans.get(len(self._transcript), ())

    def at_dead_end(self) -> Rewind:
        return self.retreat_further()

    def after_token(self) -> Rewind | None:
        unchecked, self._transcript.unchecked = self._transcript.unchecked, []
        for scanner, closed in unchecked:
            if violation := judge(scanner, closed):
                return self._retreat(violation)
        self._settle()
        return None

    def rewound(self, size: int) -> None:
        self.settled = min(self.settled, size)
        self._rejected = {step: texts for step, texts in self._rejected.items() if step <= size}

    def rejected_since(self, step: int) -> list[str]:
        return [text for index, texts in self._rejected.items() if index >= step for text in texts]

    def check_turn(self, last: Step) -> Rewind | None:
        """Validate a complete turn against the client's own schemas. `last` is what the parser was still holding."""
        transcript = self._transcript
        fault = transcript.plan.fault(piece for step in (*transcript.steps, last) for piece in step.pieces)
        return self._retreat(Violation(fault, transcript.scanner, 0)) if fault else None

    def _settle(self) -> None:
        steps, scanner = self._transcript.steps, self._transcript.scanner
        if scanner is None or not scanner.document.compiled.is_guarded:
            self.settled = len(steps)
        elif scanner.text:
            self.settled = self._step_of(scanner, _unsettled_from(scanner))
        elif steps and self._transcript.parser.in_reasoning:
            self.settled = len(steps)

    def _step_of(self, scanner: Scanner | None, offset: int) -> int:
        """The first step that can have had a say in the text at `offset`. A reader may pass text on late."""
        steps = self._transcript.steps
        end = len(steps)
        while end > self.settled and steps[end - 1].scanner is not scanner:
            end -= 1

        def is_past(step: Step) -> bool:
            return step.scanner is scanner and step.offset > offset

        past = bisect_left(steps, True, self.settled, end, key=is_past)
        return next((index for index in range(past - 1, self.settled, -1) if steps[index].pieces), self.settled)

    def _retreat(self, violation: Violation) -> Rewind:
        """Go back to a step of the value that is to blame, and ban its token there."""
        if not self._transcript.generated:
            raise RequestError(f"messages: the last message breaks {violation.message}")
        steps, self._last_cause = self._transcript.steps, violation.message
        first = self._step_of(violation.scanner, violation.start)
        last = len(steps) - 1
        while violation.is_scalar and last > first and steps[last - 1].blanks:  # A number ends at its first blank.
            last -= 1
        choices = [index for index in range(first, last) if _is_a_choice(steps[index])]
        if last >= first and _is_chosen(steps[last]):
            choices.append(last)
        value = hash(violation.scanner.text[: violation.start] if violation.scanner else "")
        tries = self._tries[value] = self._tries[value] + 1
        self._is_thorough = _PLAIN_TRIES < tries <= _THOROUGH_TRIES
        if not choices:
            return self.retreat_further()
        if tries == _PLAIN_TRIES + 1:
            self.bans = {step: tokens for step, tokens in self.bans.items() if step < choices[0]}
        if tries > _THOROUGH_TRIES and self._random.random() < 0.5:
            index = self._random.choice(choices)
        elif violation.too_short or self._is_thorough:
            index = choices[-1]
        else:
            inside = (i for i in choices if steps[i].offset > violation.start and steps[i].text.strip(' \n"[{:,'))
            index = next(inside, choices[-1])
        self._rejected.setdefault(index, []).append(violation.scalar)
        return self._ban(index, ends_the_value=index == last and violation.is_scalar)

    def retreat_further(self, cause: str = "") -> Rewind:
        """For a step at which every token is banned. Bans that only guess at the culprit may be lifted instead."""
        self._last_cause = cause or self._last_cause
        steps = self._transcript.steps
        earlier = (index for index in range(len(steps) - 1, self.settled - 1, -1) if _is_a_choice(steps[index]))
        index = next(earlier, None)
        lifts = index is None or (not self._is_thorough and self._random.random() < 0.5)
        if self.bans.pop(len(steps), None) and lifts:
            self._spend(len(steps))
            return Rewind(len(steps))
        return self._ban(index)

    def vetoes(self, token: int) -> bool:
        """Whether the token would only write a banned token's text in another layout, or put off the choice."""
        transcript = self._transcript
        if not (banned := self.bans.get(len(transcript))) or not (scanner := transcript.scanner):
            return False
        if transcript.in_markup and not scanner.in_string:
            return False
        pieces = transcript.plan.vocabulary.pieces
        piece = pieces[token]
        if piece.isspace() and not scanner.in_string:
            return True
        return any(_is_alike(piece, pieces[other], scanner, ends) for other, ends in banned.items())

    def _ban(self, index: int | None, ends_the_value: bool = False) -> Rewind:
        index = self._spend(index)
        self.bans = {step: tokens for step, tokens in self.bans.items() if self.settled <= step <= index}
        self.bans.setdefault(index, {})[self._transcript.token_at(index)] = ends_the_value
        return Rewind(index)

    def _spend(self, index: int | None) -> int:
        """Count one try that goes back to step `index`, or fail the request if there is none or too many were made."""
        self._all_tries += 1
        self._taken_back += len(self._transcript) - (index or 0)
        self._reached = max(self._reached, len(self._transcript))
        is_spent = self._all_tries > MAX_TRIES + _TRIES_PER_TOKEN * self._reached
        is_spent |= self._taken_back > MAX_TAKEN_BACK + _TAKEN_BACK_PER_TOKEN * self._reached
        if index is None or is_spent:
            cause = self._last_cause or "the grammar allows no token here"
            raise ConstraintError(f"{cause} (no valid choice was found in {self._all_tries - 1} tries)")
        return index


def _unsettled_from(scanner: Scanner) -> int:
    """A key may turn out to be a repeat. If no other key is left, its comma has to go too."""
    if (start := scanner.doubt_starts()) is not None:
        return start
    value = scanner.open[-1] if scanner.open else None
    if (
        value
        and value.closer == "}"
        and value.key is None
        and value.count
        and scanner.document.compiled.may_repeat_keys
    ):
        return scanner.member_start
    return len(scanner.text)


def _is_a_choice(step: Step) -> bool:
    return _is_chosen(step) and not step.blanks


def _is_chosen(step: Step) -> bool:
    return step.origin != "forced" or step.pick.is_value


def _is_alike(piece: bytes, banned: bytes, scanner: Scanner, ends_the_value: bool) -> bool:
    if ends_the_value and (scanner.in_string or scanner.in_word):  # What comes after a wrong value does not matter.
        end = _STRING_END if scanner.in_string else _WORD_END
        ours, theirs = end.search(piece), end.search(banned)
        return bool(ours and theirs and piece[: ours.start()] == banned[: theirs.start()])
    return _without_layout(piece, scanner.in_string) == _without_layout(banned, scanner.in_string)


def _without_layout(piece: bytes, in_string: bool) -> list[bytes]:
    parts = piece.split(b'"')
    return [part if index % 2 != in_string else b"".join(part.split()) for index, part in enumerate(parts)]


def judge(scanner: Scanner, closed: Closed) -> Violation | None:
    """A fault that nothing which follows can cure. The values around the closed one are still open."""
    document = scanner.document
    if closed.repeated_key is not None:
        message = f"{document.field}: the object at {pointer_to(*closed.path)} has a key twice"
        return Violation(message, scanner, closed.repeated_key)
    try:
        if closed.outline and not _faults(document, *closed.outline):
            return None
        errors = _faults(document, scanner.text[: closed.end] + closed.closers, closed.path)
    except (ValueError, RecursionError) as cause:
        return Violation(f"{document.field}: {cause}", scanner, scanner.starts.get(closed.path, 0))
    still_open = _around(closed.path)
    for error in errors:
        path = tuple(error.instance_path)
        blamed = closed.path[: len(path) + 1] if path in still_open else path
        too_short = _keyword(error) in _CURED_BY_MORE and path == closed.path
        return Violation(f"{document.field}: {Failure.of(error)}", scanner, scanner.starts.get(blamed, 0), too_short)
    return None


def _around(path: Path) -> set[Path]:
    return {path[:depth] for depth in range(len(path))}


def _faults(document: Document, text: str, closed: Path) -> list[Any]:
    return list(_certain(document.errors(text), _around(closed)))


def _certain(errors: Iterable[Any], still_open: set[Path]) -> Iterator[Any]:
    for error in errors:
        path = tuple(error.instance_path)
        if any(path[:depth] in still_open for depth in _condition_depths(error.evaluation_path)):
            continue
        branches = getattr(error.kind, "context", None) or []
        found = [max(_certain(branch, still_open), key=_depth, default=None) for branch in branches]
        if found and None not in found:
            yield max(found, key=_depth)
        elif path not in still_open or _keyword(error) in _NOT_CURED_BY_MORE:
            yield error


def _keyword(error: Any) -> str:
    return "maxContains" if error.schema_path[-1:] == ["maxContains"] else str(error.kind.name)


def _depth(error: Any) -> tuple[bool, int]:
    """The branch that the model was writing fails deepest, and not by its kind."""
    return error.kind.name not in ("type", "const", "enum", "required"), len(error.instance_path)


def _condition_depths(keywords: Iterable[str | int]) -> Iterator[int]:
    """How deep in the document each condition on the way to an error was judged."""
    depth, parts = 0, iter(keywords)
    for keyword in parts:
        if keyword in _CONDITIONAL:
            yield depth
        depth += keyword in _INWARD
        if keyword in _NAMED:
            next(parts, None)
