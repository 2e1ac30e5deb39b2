"""An answer as a tree whose leaves carry their evidence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from lastword.core.events import Field
from lastword.documents.parts import Part
from lastword.schema.outline import pointer_to
from lastword.schema.places import Place, Values, values_at

Path = tuple[str | int, ...]


class Found(NamedTuple):
    """A string, a number, a boolean or null."""

    value: Any
    page: int | None = None
    """For a quote."""
    p: float | None = None
    doubt: str = ""
    """Why it should be reviewed, whatever its `p`."""
    written: str = ""
    """As it stands in the document, if it does."""


Node: TypeAlias = "Found | list[Node] | dict[str, Node]"


class Result(NamedTuple):
    """Of one document. An answer that was shortened or refused has both a tree and an error."""

    tree: Node | None = None
    error: str = ""
    doubt: str = ""
    """About the answer as a whole."""


def is_quoted(values: Values) -> bool:
    return values.has_text_quotes or values.is_typed_quote


def tree_of(answer: Any, fields: Mapping[str, Field], part: Part, root: Place) -> Node:
    """`fields` are by pointer, and `root` is of the user's own schema."""
    keys_by_parent: dict[str, list[str]] = {}
    for pointer in fields:
        parent, _, key = pointer.rpartition("/")
        keys_by_parent.setdefault(parent, []).append(key.replace("~1", "/").replace("~0", "~"))

    def node(value: Any, path: Path) -> Node:
        pointer = pointer_to(*path, base="")
        if isinstance(value, list):
            return [node(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            keys = dict.fromkeys([*value, *keys_by_parent.get(pointer, ())])  # One that was left out has a field too.
            return {key: node(value.get(key), (*path, key)) for key in keys}
        field = fields.get(pointer) or Field(0, None, pointer)
        doubt = "closed" if field.closed else "overruled" if field.overruled else ""
        if field.source and value is not None:
            _, start, end = field.source
            return Found(value, part.page_at(start), field.p, doubt, part.text[start:end])
        if part.image and value is not None and is_quoted(values_at(root, path)):
            return Found(value, part.page_at(0), field.p, doubt)
        return Found(value, None, field.p, doubt)

    return node(answer, ())


def leaves(node: Node, path: Path = ()) -> Iterator[tuple[Path, Found]]:
    if isinstance(node, Found):
        yield path, node
        return
    for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(inner, (*path, key))


def plain(node: Node) -> Any:
    if isinstance(node, Found):
        return node.value
    return {key: plain(inner) for key, inner in node.items()} if isinstance(node, dict) else list(map(plain, node))
