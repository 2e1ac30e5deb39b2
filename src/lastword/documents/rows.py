"""Lay results out as rows, with a column for each value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from lastword.core.errors import SetupError
from lastword.documents.findings import Found, Node, Path, Result, is_quoted, leaves, plain
from lastword.schema.places import Place, values_at

Strings = Literal["text", "moments", "numbers"]
_OURS = ("source", "review", "error")
_ITEM = 0
"""In a column's path, it stands for any item of the list that gives the rows."""


class Column(NamedTuple):
    name: str
    strings_are: Strings = "text"


class Layout:
    """The schema gives the columns. `survey` adds those of keys that it does not list."""

    def __init__(self, root: Place, rows: str | None, review_below: float, has_pages: bool) -> None:
        self._root, self._review_below, self._has_pages = root, review_below, has_pages
        self._list = _path_of_rows(root, rows)
        self._paths = dict.fromkeys(self._listed([root], (), frozenset()))
        self._with_pages = {path for path in self._paths if is_quoted(values_at(root, path))}
        self._parents = {path[:size] for path in self._paths for size in range(len(path))}
        self._name_columns()

    def _listed(self, places: list[Place], path: Path, outer: frozenset[Place]) -> Iterator[Path]:
        keys: Iterable[str | int] = dict.fromkeys(key for place in places for key in place.members)
        keys = [_ITEM] if path == self._list else keys if outer.isdisjoint(places) else ()
        if values_at(self._root, path).types - {"object", "null"} and path != self._list:
            yield path
        for key in keys:
            inner = list(dict.fromkeys(each for place in places for each in place.named(key)))
            yield from self._listed(inner, (*path, key), outer.union(places))

    def survey(self, results: Iterable[Result]) -> None:
        for result in results:
            for cells in self._cells(result):
                for path, node in cells.items():
                    if path not in self._parents or plain(node) is not None:
                        self._paths.setdefault(path)
                    if any(found.page for _, found in leaves(node)):
                        self._with_pages.add(path)
        self._name_columns()

    def _name_columns(self) -> None:
        """A name that is taken gets an underscore. Values have the first claim after our own columns."""
        taken = set(_OURS)

        def unique(name: str) -> str:
            while name in taken:
                name += "_"
            taken.add(name)
            return name

        self._names = {path: unique(_dotted(path)) for path in self._paths}
        paged = (path for path in self._paths if self._has_pages and path in self._with_pages)
        self._page_names = {path: unique(f"{self._names[path]}.page") for path in paged}
        self.columns = [Column("source")]
        for path, name in self._names.items():
            values = values_at(self._root, path)
            kind: Strings = "moments" if values.moment_formats else "numbers" if values.is_number_or_text else "text"
            self.columns.append(Column(name, kind))
            if path in self._page_names:
                self.columns.append(Column(self._page_names[path]))
        self.columns += [Column("review"), Column("error")]

    def rows(self, source: str, result: Result) -> Iterator[dict[str, Any]]:
        for cells in self._cells(result):
            row: dict[str, Any] = {column.name: None for column in self.columns}
            doubts: list[str] = []
            for path, node in cells.items():
                if name := self._names.get(path):
                    row[name] = plain(node)
                if path in self._page_names:
                    pages = sorted({found.page for _, found in leaves(node) if found.page})
                    row[self._page_names[path]] = node.page if isinstance(node, Found) else pages or None
                doubts += self._doubts(name or _dotted(path), node)
            review = "; ".join(filter(None, [*doubts, result.doubt]))
            yield row | {"source": source, "review": review or None, "error": result.error or None}

    def _doubts(self, name: str, node: Node) -> Iterator[str]:
        for inner, found in leaves(node):
            is_unsure = found.p is not None and found.p < self._review_below
            if found.doubt or is_unsure:
                yield f"{'.'.join(map(str, (name, *inner)))} ({found.doubt or 'unsure'})"

    def _cells(self, result: Result) -> Iterator[dict[Path, Node]]:
        """For each row. A document whose list is empty still has one."""
        cells = {} if result.tree is None else dict(_flattened(result.tree, ()))
        if self._list is None or not isinstance(items := cells.get(self._list), list):
            yield cells
            return
        del cells[self._list]
        for item in items or [{}]:
            yield cells | dict(_flattened(item, (*self._list, _ITEM)))


def _flattened(node: Node, path: Path) -> Iterator[tuple[Path, Node]]:
    """A list stays whole, in one cell."""
    if not isinstance(node, dict):
        yield path, node
        return
    for key, inner in node.items():
        yield from _flattened(inner, (*path, key))


def _dotted(path: Path) -> str:
    return ".".join(key for key in path if isinstance(key, str)) or "value"


def _path_of_rows(root: Place, pointer: str | None) -> Path | None:
    """An answer that is itself a list gives a row for each item unasked."""
    if pointer is None:
        return () if values_at(root, ()).types == {"array"} else None
    keys = pointer.removeprefix("#").removeprefix("/")
    path = tuple(key.replace("~1", "/").replace("~0", "~") for key in keys.split("/")) if keys else ()
    is_in_objects = all("object" in values_at(root, path[:size]).types for size in range(len(path)))
    if not (is_in_objects and "array" in values_at(root, path).types and _is_listed(root, path)):
        raise SetupError(f"rows: the schema has no list at {pointer}; give a JSON pointer, such as /lines")
    return path


def _is_listed(place: Place, path: Path) -> bool:
    return not path or any(_is_listed(inner, path[1:]) for inner in place.members.get(str(path[0]), ()))
