"""Make one answer of the answers to a document's parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from lastword.core import exact_json
from lastword.documents.findings import Found, Node, Path, leaves, plain
from lastword.documents.parts import Part
from lastword.readings.words import means_none
from lastword.schema.outline import abridged
from lastword.schema.places import Place, values_at

NOT_FOUND = "not found"
_MOST_NAMED = 3
"""Of the other values that parts gave."""


def merged(answers: Sequence[tuple[Part, Node]], root: Place, path: Path = ()) -> Node:
    """`answers` are what the parts have at `path`, in the document's order."""
    values = values_at(root, path)
    given = [(part, node) for part, node in answers if not _is_blank(node, values.are_labels)]
    given = given or [(part, node) for part, node in answers if plain(node) is not None]
    if not given:
        doubts = (node.doubt for _, node in answers if isinstance(node, Found) and node.doubt)
        is_required = "null" not in values.types and not all(
            found.doubt for _, node in answers for _, found in leaves(node)
        )
        return Found(None, doubt=NOT_FOUND if is_required else next(doubts, ""))
    objects = [(part, node) for part, node in given if isinstance(node, dict)]
    lists = [(part, node) for part, node in given if isinstance(node, list)]
    if len(objects) == len(given):
        keys = dict.fromkeys(key for _, node in objects for key in node)
        return {
            key: merged([(part, node[key]) for part, node in objects if key in node], root, (*path, key))
            for key in keys
        }
    if len(lists) == len(given):
        return _joined(lists, root, path)
    return _likeliest([_as_one_value(node) for _, node in given], values.are_labels)


def _is_blank(node: Node, is_label: bool) -> bool:
    if not isinstance(node, Found):
        return False
    return node.value is None or (isinstance(node.value, str) and not is_label and means_none(node.value))


def _as_one_value(node: Node) -> Found:
    """Where a union lets parts differ in kind."""
    return node if isinstance(node, Found) else Found(plain(node))


def _identity(value: Any) -> Hashable:
    if isinstance(value, str):
        return " ".join(value.casefold().split())
    return (exact_json.dumps(value),) if isinstance(value, bool | list | dict) else float(value)


def _likeliest(candidates: list[Found], is_label: bool) -> Found:
    """Parts vote on a label. Any other value stands in one place, where a running header would outvote it."""
    votes = Counter[Hashable]()
    for found in candidates:
        votes[_identity(found.value)] += round(1000 * (found.p or 1.0)) * is_label
    best = max(candidates, key=lambda found: (votes[_identity(found.value)], not found.doubt, found.p or 0.0))
    others = {_identity(found.value): found for found in candidates}
    del others[_identity(best.value)]
    if not others:  # The first mention, so that rounding in `p` cannot change the page.
        return next(found for found in candidates if found.doubt == best.doubt)._replace(p=best.p)
    named = [_described(found) for found in list(others.values())[:_MOST_NAMED]]
    return best._replace(doubt=f"other parts give {', '.join(named)}{', …' * (len(others) > _MOST_NAMED)}")


def _described(found: Found) -> str:
    return abridged(exact_json.dumps(found.value), 60) + (f" on page {found.page}" if found.page else "")


def _joined(lists: Sequence[tuple[Part, list[Node]]], root: Place, path: Path) -> list[Node]:
    """An item is dropped only where two parts have read the same text, since a document may repeat an item."""
    items: list[Node] = []
    previous: list[int] = []
    """The places in `items` of what the part before gave."""
    for part, nodes in lists:
        text, shared = part.text.casefold(), part.text[: part.overlap].casefold()
        current, known, used = [], range(len(items)), Counter[tuple[str, ...]]()
        for node in nodes:
            if all(found.value is None for _, found in leaves(node)) and node not in ([], {}):
                continue
            twin = None
            if anchors := tuple(each for each in _spellings(node) if each in text):
                if used[anchors] < min(map(shared.count, anchors)):
                    twin = next((index for index in reversed(previous) if _agree(items[index], node)), None)
            elif not part.image:  # Such as a topic, which the model has named in its own words.
                twin = next((index for index in known if plain(items[index]) == plain(node)), None)
            if twin is None:
                current.append(len(items))
                items.append(node)
            else:
                used[anchors] += 1
                previous = [index for index in previous if index != twin]
                current.append(twin)
                items[twin] = merged([(part, items[twin]), (part, node)], root, (*path, twin))
        previous = current
    return [merged([(lists[0][0], item)], root, (*path, index)) for index, item in enumerate(items)]


def _spellings(node: Node) -> list[str]:
    """How an item's values may stand in the text. Short ones would be found by chance, and count only if alone."""
    texts = [(found.written or str(found.value)).casefold() for _, found in leaves(node) if found.value is not None]
    return [text for text in texts if len(text) > 2] or list(filter(None, texts))


def _agree(one: Node, other: Node) -> bool:
    """A part's end may have cut an item, which then lacks some values."""
    first, second = (
        {path: found.value for path, found in leaves(node) if found.value is not None} for node in (one, other)
    )
    common = first.keys() & second.keys()
    return bool(common) and all(_identity(first[path]) == _identity(second[path]) for path in common)
