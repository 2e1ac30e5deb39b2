"""Leave out of a reply the start of the answer that the client wrote itself."""

from __future__ import annotations

from os.path import commonprefix

from lastword.core.events import Content, Event


class Continuation:
    """Trims one choice's events, which must come in order."""

    def __init__(self, given: str) -> None:
        self._given = given

    def trim(self, event: Event) -> Event:
        if not self._given or not isinstance(event, Content):
            return event
        text = event.text
        while self._given and text:
            if shared := len(commonprefix([self._given[: len(text)], text[: len(self._given)]])):
                self._given, text = self._given[shared:], text[shared:]
            elif self._given[0].isspace():  # The parser drops whitespace at the ends of prose.
                self._given = self._given.lstrip()
            else:
                self._given = ""
        return Content(text)
