"""A client's pattern for a whole text. It must be enforced in full, and match something."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress

from lastword.grammar.expr import GrammarError
from lastword.grammar.limits import SECONDS, depth_checked
from lastword.grammar.regex import PatternReader
from lastword.grammar.regex_faults import doubts, unwrappings
from lastword.grammar.scanning import Reading
from lastword.grammar.walk import Walker

_FUEL = 1_000_000


@depth_checked
def read_whole_regex(source: str) -> Reading:
    reader = PatternReader(source)
    language = reader.language(anchored=True)
    if reader.widenings:
        raise reader.error(*min(reader.widenings, key=lambda fault: fault.position))
    if Walker(seconds=SECONDS).shortest(language) is None:
        cause = why_no_text(source, anchored=True)
        raise GrammarError(f"it matches no text: {cause}" if cause else "it matches no text")
    return Reading(language, reader.notes_on([*doubts(source), *reader.dead_ends]))


def why_no_text(source: str, *, anchored: bool) -> str | None:
    """The cause and its place. None if the pattern has a text, or if finding the cause is too costly."""
    walker = Walker(_FUEL, SECONDS / 2)

    def has_text(pattern: str, lenient_up_to: int = -1) -> bool:
        return walker.shortest(PatternReader(pattern, walker, lenient_up_to).language(anchored)) is not None

    with suppress(GrammarError):
        reader = PatternReader(source, walker)
        if walker.shortest(reader.language(anchored)) is not None:
            return None
        for inner, fault in unwrappings(source):
            with suppress(GrammarError):
                if has_text(inner):
                    return reader.describe(*fault)
        # With every obstacle left out, there is a text. The cause is the last one that has to go.
        obstacles = sorted(reader.obstacles, key=lambda fault: fault.position)
        index = bisect_left(obstacles, True, key=lambda fault: has_text(source, fault.position))
        return next((reader.describe(*fault) for fault in obstacles[index:]), None)
    return None
