"""Close reasoning that goes round in circles: it has long said nothing new, though not in the very same words."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cached_property

from lastword.decoding.rule import Force, Rule
from lastword.decoding.rules.budget import ReasoningBudget
from lastword.decoding.rules.loops import REASONING_NOTE
from lastword.decoding.transcript import Transcript

WINDOW, MOST_NEW = 200, 0.25
"""It is a loop if, of so many phrases in a row, at most this share is new."""
PHRASE_WORDS = 4
_CHECK_EVERY = 64
"""Tokens."""
_SENTENCE = re.compile(r"(.*?)([.!?]+[\"')*]*\s|[\u3002\uff01\uff1f]|\n|(?<=.{400})\s)", re.DOTALL)
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\u2e80-\ud7ff]+")
_ENUMERATOR = re.compile(r"\W*(?:step )?(?:\d+|[a-z])(?:[):]|\Z)")
_LETTER = re.compile(r"[^\W\d_]")

Phrase = tuple[str, ...]


class Novelty:
    """Reads a text in pieces, and tells when it has stopped saying anything new."""

    def __init__(self, prompt: Callable[[], str]) -> None:
        self._prompt = prompt
        self._unread = ""
        self._words: deque[str] = deque(maxlen=PHRASE_WORDS)
        self._rows: set[Phrase] = set()
        self._numbers: set[str] = set()
        self._counts: Counter[Phrase] = Counter()
        self._window: deque[tuple[Phrase, int]] = deque(maxlen=WINDOW)
        """The latest phrases, each with how often it had come before."""

    def read(self, text: str) -> None:
        text, end = self._unread + text, 0
        while found := _SENTENCE.match(text, end):
            sentence, end = found[1].lower(), found.end()
            enumerator = _ENUMERATOR.match(sentence)
            self._add(tuple(_WORD.findall(sentence, enumerator.end() if enumerator else 0)), found[2] == "\n")
        self._unread = text[end:]

    def _add(self, words: Phrase, is_row: bool) -> None:
        """A new row of a table or of code is progress, and so is a sentence with a new number."""
        numbers = {word for word in words if word.isdigit()}
        is_progress = (is_row and words not in self._rows) or not numbers <= self._numbers
        if is_row:
            self._rows.add(words)
        self._numbers |= numbers
        for phrase in _phrases(self._words, words):
            if is_progress:
                self._window.append((phrase, 0))
            elif any(map(_LETTER.match, phrase)):  # A grid of numbers may repeat itself for good reason.
                self._window.append((phrase, self._counts[phrase]))
            self._counts[phrase] += 1

    @cached_property
    def _in_prompt(self) -> Counter[Phrase]:
        return Counter(_phrases(deque(maxlen=PHRASE_WORDS), tuple(_WORD.findall(self._prompt().lower()))))

    @property
    def is_spent(self) -> bool:
        """What stands in the prompt may be copied twice."""
        least = (1 - MOST_NEW) * WINDOW
        repeats = [(phrase, count) for phrase, count in self._window if count]
        return len(repeats) >= least and sum(count > 2 * self._in_prompt[each] for each, count in repeats) >= least


def _phrases(recent: deque[str], words: Phrase) -> Iterator[Phrase]:
    for word in words:
        recent.append(word)
        yield tuple(recent)


class Circles(Rule):
    def __init__(self, transcript: Transcript, budget: ReasoningBudget) -> None:
        self._transcript, self._budget = transcript, budget
        self._novelty = Novelty(lambda: "\n".join(message.content for message in transcript.task.request.messages))
        self._read = 0

    def after_token(self) -> Force | None:
        transcript = self._transcript
        if len(transcript) < self._read + _CHECK_EVERY or not transcript.parser.in_reasoning:
            return None
        self._novelty.read("".join(step.text for step in transcript.steps[self._read :]))
        self._read = len(transcript)
        return self._budget.cut(REASONING_NOTE) if self._novelty.is_spent else None
