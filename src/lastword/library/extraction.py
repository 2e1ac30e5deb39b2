"""Documents in and a table out, for `Model.extract` and `lastword extract`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from lastword.core.errors import RequestError
from lastword.core.request import JsonSchema
from lastword.documents.document import Document
from lastword.documents.finding import check_inputs, find_documents
from lastword.documents.record import Record, own_files
from lastword.documents.rows import Layout
from lastword.documents.tables import writer_for
from lastword.grammar.expr import GrammarError
from lastword.grammar.limits import room_to_recurse
from lastword.library.builder import RequestBuilder
from lastword.library.keywords import Fields
from lastword.library.reading import Reader
from lastword.schema.source import Schema
from lastword.schema.syntax import json_syntax
from lastword.schema.writer import compile_schema
from lastword.service import Service
from lastword.wire.whole_text import mended

Outcome = Literal["read", "done before", "failed"]
REVIEW_BELOW = 0.5
_EXTRACT = "Extract the information from the user's document as JSON."
_NOT_FOR_TABLES = ("tools", "tool_choice", "grammar", "regex", "stop", "confidence")


class Extraction:
    """All that can be refused with no model is refused when this is made."""

    def __init__(
        self,
        inputs: Sequence[str | os.PathLike[str]],
        schema: Any = None,
        *,
        output: str | os.PathLike[str] | None = None,
        prompt: str = "",
        labels: Sequence[str] = (),
        column: str | None = None,
        rows: str | None = None,
        review_below: float | None = None,
        overwrite: bool = False,
        fields: Fields | None = None,
    ) -> None:
        self._fields = fields or {}
        if unfit := [name for name in _NOT_FOR_TABLES if name in self._fields]:
            raise TypeError(f"extract takes no {unfit[0]!r}")
        if review_below is not None and not 0 <= review_below <= 1:
            raise RequestError("review_below: it must be from 0 to 1")
        self._given_schema, task = _schema_and_task(schema, labels)
        self._instruction = mended("\n\n".join(filter(None, [task, prompt.strip()])))
        constraint = RequestBuilder(self._given_schema, self._fields).shared.constraint
        assert isinstance(constraint, JsonSchema)
        try:
            with room_to_recurse:
                self.schema = Schema(constraint.schema)
                self._root = compile_schema(self.schema, json_syntax("spaced", self.schema.document), True).root
        except GrammarError as error:
            raise RequestError(f"schema: {error}") from None
        self._review_below = review_below
        threshold = REVIEW_BELOW if review_below is None else review_below
        self.layout = Layout(self._root, rows, threshold, has_pages=column is None)
        table = Path(output).expanduser().resolve() if output else None
        self._writer = writer_for(Path(output)) if output else None
        self._where = [Path(each).expanduser() for each in inputs], column, own_files(table) if table else []
        check_inputs(*self._where)
        self._record = Record(table, overwrite)

    def documents(self) -> Iterator[Document]:
        return find_documents(*self._where)

    def run(self, service: Service, on_each: Callable[[Outcome], object] = lambda _: None) -> None:
        """`on_each` is told how each document has ended. Then the table is written, if there is an `output`."""
        reader = Reader(service, self._builder(service), self.schema, self._root, self._instruction)
        job, record = reader.job, self._record

        def to_do() -> Iterator[tuple[tuple[int, str, str], Document]]:
            for position, document in enumerate(self.documents()):
                if record.reuse(position, document.source, job, document.digest):
                    on_each("done before")
                else:
                    yield (position, document.source, document.digest), document

        with closing(reader.read(to_do())) as results:
            for (position, source, digest), result in results:
                record.add(position, source, job, digest, result)
                on_each("failed" if result.error else "read")
        self.layout.survey(result for _, result in record.results())
        if writer := self._writer:
            record.write_table(lambda file: writer(file, self.layout.columns, self.rows()))

    def _builder(self, service: Service) -> RequestBuilder[Any]:
        """An answer that reaches the token limit keeps its values, unless the user says otherwise."""
        asks_for_odds = service.engine.gives_logits if self._review_below is None else self._review_below > 0
        if asks_for_odds and not service.engine.gives_logits:
            raise RequestError("review_below: it needs the model's logits, which a remote engine does not give")
        closes: Fields = {} if "on_length" in service.defaults.model_fields_set else {"on_length": "close"}
        builder = RequestBuilder(self._given_schema, {**closes, **self._fields, "confidence": asks_for_odds})
        options = builder.shared.options.model_copy(update={"reasoning_format": "auto"})  # Reasoning is never a cell.
        builder.shared = replace(builder.shared, options=options)
        return builder

    def rows(self) -> Iterator[dict[str, Any]]:
        for source, result in self._record.results():
            yield from self.layout.rows(source, result)

    def close(self) -> None:
        self._record.close()


def _schema_and_task(schema: Any, labels: Sequence[str]) -> tuple[Any, str]:
    if (schema is None) == (not labels):
        raise RequestError("give either a schema or labels")
    if schema is not None:
        return schema, _EXTRACT
    if isinstance(labels, str) or len(labels := list(dict.fromkeys(map(mended, labels)))) < 2 or not all(labels):
        raise RequestError("labels: give at least two, and none that is empty")
    one_label: Mapping[str, Any] = {"type": "object", "properties": {"label": {"enum": labels}}, "required": ["label"]}
    return one_label, f"Classify the user's document as JSON. Its label is one of these: {', '.join(labels)}."
