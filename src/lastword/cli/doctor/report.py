"""The report's lines. Each is flushed at once, and begins before its work does, so an abort shows where it was."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lastword.core.errors import LastwordError


class DoesNotApply(Exception):
    """A check's mechanism is not in use, for the reason given."""


class Fault(LastwordError):
    """What a check has found."""


def without_home(text: str) -> str:
    home = Path.home()
    return re.sub(rf"{re.escape(str(home))}(?![\w-])", "~", text) if home.name else text


class Report(logging.Handler):
    def __init__(self, level_shown: int) -> None:
        super().__init__()
        self.failed: list[str] = []
        self.heard: list[str] = []
        """All that has been logged."""
        self._level_shown = level_shown
        self._begun = ""
        """The label of the line that waits for its text."""

    def emit(self, record: logging.LogRecord) -> None:
        self.heard.append(record.getMessage())
        if record.levelno >= self._level_shown:
            begun = self._begun
            self.say(record.levelname.lower(), self.format(record))
            if begun:
                self.begin(begun)

    @contextmanager
    def listening(self) -> Iterator[None]:
        logger = logging.getLogger("lastword")
        level = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)

    def begin(self, label: str) -> None:
        print("...\n" * bool(self._begun) + f"{label}:".ljust(15), end="", flush=True)
        self._begun = label

    def say(self, label: str, text: str) -> None:
        if label != self._begun:
            self.begin(label)
        self._begun = ""
        print(without_home(text), flush=True)

    def check(self, name: str, work: Callable[[], str], flag: str | None) -> None:
        """`work` returns what it has seen. `flag` avoids its failure."""
        self.begin(name)
        try:
            self.say(name, f"ok, {work()}")
        except DoesNotApply as reason:
            self.say(name, f"does not apply: {reason}")
        except Exception as error:
            self.failed.append(name)
            advice = f"Avoid it with {flag}" if flag else "No flag avoids it"
            self.say(name, f"FAILED: {error if isinstance(error, LastwordError) else repr(error)}. {advice}")
