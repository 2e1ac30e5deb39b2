"""Share the time between streams and heavy requests, which would make every pass several times as long."""

from __future__ import annotations

from lastword.scheduler.sequence import Sequence

_LONG_PROMPT = 512
"""Tokens to read."""
_MANY_CHOICES = 2
_PROMPTS_SHARE, _CHOICES_SHARE = 2.5, 0.6
"""The time that all long prompts, and each request with many choices, may add to a stream's, as a share of it."""
_MEMORY = 0.8


def _reads_long_prompt(sequence: Sequence) -> bool:
    return sequence.in_prompt and sequence.task.prompt_size - sequence.decoder.meter.cached_tokens > _LONG_PROMPT


def _is_heavy(sequence: Sequence) -> bool:
    return _reads_long_prompt(sequence) or sequence.task.request.choices > _MANY_CHOICES


def _share(heavy: list[Sequence]) -> float:
    tasks = {id(sequence.task) for sequence in heavy if not _reads_long_prompt(sequence)}
    return _PROMPTS_SHARE * any(map(_reads_long_prompt, heavy)) + _CHOICES_SHARE * len(tasks)


class TimeShare:
    """Heavy requests sit out passes for as long as they have had more than their share."""

    def __init__(self) -> None:
        self.resumes_at = 0.0
        self._has_streams = False
        self._light_seconds = 0.0
        """A recent step of streams without heavy requests."""
        self._share = 0.0
        """Of the heavy requests in the latest pass."""

    def choose(self, running: list[Sequence], now: float) -> list[Sequence]:
        """The sequences that may go into the next pass."""
        light: list[Sequence] = []
        heavy: list[Sequence] = []
        for sequence in running:
            (heavy if _is_heavy(sequence) else light).append(sequence)
        self._has_streams = any(sequence.is_streaming for sequence in light)
        if self._has_streams and now < self.resumes_at:
            heavy = []
        self._share = _share([sequence for sequence in heavy if not sequence.away]) if heavy else 0.0
        return [sequence for sequence in (running if heavy else light) if not sequence.away]

    @staticmethod
    def wants_short_passes(running: list[Sequence]) -> bool:
        """Whether a stream is under way, or is about to start beside a heavy request."""
        streams = [sequence for sequence in running if sequence.task.request.stream]
        if any(sequence.is_streaming for sequence in streams):
            return True
        return not all(map(_is_heavy, streams)) and any(map(_is_heavy, running))

    def charge(self, began: float, seconds: float) -> None:
        """Account for a pass, which began at `began`."""
        if self._has_streams and self._share:
            added = max(seconds - self._light_seconds, 0.0)
            start = max(self.resumes_at, began - self._light_seconds)
            self.resumes_at = start + added + added / self._share
        elif self._has_streams:
            self._light_seconds = _MEMORY * self._light_seconds + (1 - _MEMORY) * seconds
