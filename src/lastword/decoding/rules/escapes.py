"""In a JSON string, escape a line break, a tab or a lone backslash that the model writes as it stands."""

from __future__ import annotations

import json
import re

from lastword.base.symbols import SURROGATE
from lastword.decoding.rule import Rewind
from lastword.decoding.sites import Tail

_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*+(\\(?:u[0-9a-fA-F]{0,3})?)\Z")
_ONLY_LAYOUT = re.compile(r"""(?:[:=\[,]\s*["']|(?:\\[nr]){4}|(?:\\t){12})\Z""")
_LOOKED_BACK = 256


def open_escape(text: str) -> int | None:
    """Where the escape at the end of `text` starts, if that is not yet complete."""
    found = _OPEN_ESCAPE.search(text, max(len(text) - _LOOKED_BACK, 0)) if "\\" in text[-5:] else None
    return found.start(1) if found else None


def escaped(tail: Tail, allowed: str, rest: str) -> Rewind | None:
    """The grammar allows the text `allowed`, a longer version of the tail's, and refuses `rest` after it."""
    rewind = None
    while (
        rest
        and not SURROGATE.match(rest)
        and (mended := _mended(allowed, rest[0]))
        and (further := tail.rewritten(mended))
    ):
        allowed, rest, rewind = mended, rest[1:], further
        while rest and (further := tail.rewritten(allowed + rest[0])):
            allowed, rest, rewind = allowed + rest[0], rest[1:], further
    return rewind


def _mended(text: str, char: str) -> str | None:
    spelled = json.dumps(char)[1:-1] if char < " " else char
    if (start := open_escape(text)) is not None:
        return f"{text[:start]}\\{text[start:]}{spelled}"
    # A model that has lost its way writes line breaks at the start of a string, or without end.
    return text + spelled if char < " " and not _ONLY_LAYOUT.search(text[-_LOOKED_BACK:]) else None
