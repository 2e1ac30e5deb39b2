"""Take back an optional key whose value cannot stand, and go on as the model would have after it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from lastword.base.symbols import SURROGATE
from lastword.decoding.endings import Endings
from lastword.decoding.rule import Rewind, Searching
from lastword.decoding.searches.values.likeliest import likeliest
from lastword.decoding.sites import Site
from lastword.grammar.walk import TooCostly
from lastword.schema.places import values_at


def is_optional(site: Site) -> bool:
    objects = [each for each in values_at(site.document.compiled.root, site.path[:-1]).shapes if "object" in each.types]
    key = site.path[-1] if site.path else None
    return any(key in each.listed() for each in objects) and not any(key in each.required for each in objects)


def leave_out(site: Site, lead: str, endings: Endings, left_out: Collection[str]) -> Searching[Rewind | None]:
    """`lead` is the tail's text up to the value. The keys in `left_out` were taken back earlier, and do not follow."""
    tail, markup, key = site.tail, site.document.markup, str(site.path[-1])
    if site.is_element:
        middle = re.escape(os.path.commonprefix(markup.middles))
        member = rf"(?P<gap>)(?P<before>{re.escape(markup.opener)}){re.escape(key)}(?P<after>{middle})"
    else:
        quote = rf"(?:[\"']|{re.escape(site.quote)})?"
        member = rf"(?P<gap>(?:\s*,)?\s*)(?P<before>{quote}){re.escape(key)}(?P<after>{quote}\s*[:=])\s*\Z"
    if not (found := [*re.finditer(member, lead)]):
        return None
    gap, before, after = found[-1].group("gap", "before", "after")
    kept = lead[: found[-1].start()]
    shapes = values_at(site.document.compiled.root, site.path[:-1]).shapes
    names = dict.fromkeys(name for shape in shapes for name in (*shape.listed(), *shape.required))
    members = [before + name + after for name in names if name != key and name not in left_out]
    ways = {member: way for member in members if (way := tail.rewritten(kept + gap + member))}
    # The model is asked what follows as if it had written null, so that it does not just want the same key again.
    comma = "" if site.is_element else f",{gap.rpartition(',')[2]}"
    choices = [[f"{comma}{space}{member} " for space in ("", " ")] for member in ways]
    rewinds = list(ways.values())
    if (closer := _closer(site, kept, endings, [before + name + after for name in names])) and (
        closed := tail.rewritten(kept + closer)
    ):
        choices.append([closer, f" {closer}", "\n"])
        rewinds.append(closed)
    if not rewinds:
        return None
    opening = lead + "null" + markup.closer if site.is_element else lead + " " * lead.endswith(":") + "null"
    shares = yield from likeliest(tail, opening, choices, (), is_whole=False)
    return rewinds[shares.index(max(shares))]


def _closer(site: Site, kept: str, endings: Endings, members: list[str]) -> str | None:
    """The start of the text that closes the object after `kept`, if no required key is missing."""
    try:
        ending = endings.shortest(*site.tail.split(kept)) or ""
    except TooCostly:
        return None
    if not site.is_element:
        return ending[:1] if ending[:1] in ("}", ")") else None
    if not ending or ending.startswith(tuple(members)):
        return None
    size = max(len(os.path.commonprefix([ending, member])) for member in members) + 1
    return ending[: size + len(SURROGATE.findall(ending[:size])) % 2]
