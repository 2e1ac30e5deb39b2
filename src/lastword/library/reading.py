"""Have a model read documents under one schema: whole where they fit, and otherwise in parts."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from lastword.core import exact_json
from lastword.core.errors import ContextError, LastwordError, SetupError
from lastword.core.events import Reply
from lastword.core.images import Image
from lastword.core.request import JsonSchema, Message, Request
from lastword.documents.document import Document, DocumentError
from lastword.documents.findings import Node, Result, leaves, plain, tree_of
from lastword.documents.merging import NOT_FOUND, merged
from lastword.documents.part_schemas import allowing_gaps, without_quotes
from lastword.documents.parts import Part, split, whole_parts
from lastword.library import running
from lastword.library.builder import RequestBuilder
from lastword.schema.places import Place
from lastword.schema.source import Schema
from lastword.service import Service

Tag = TypeVar("Tag")

_PART = "You see only one part of the document. Write null for each value that this part does not give."
_ANSWER_SHARE, _LONGEST_ANSWER = 1 / 3, 8192
"""Of the context, what is kept for the reasoning and the answer if no limit is set."""
_SHORTEST_PART = 64
_MOST_HALVINGS = 2
_SHORTENED = "the token limit ended the answer early, so it may lack values; raise -c or -n"


class _Answered(NamedTuple):
    part: Part
    reply: Reply | LastwordError


class Reader:
    def __init__(
        self, service: Service, builder: RequestBuilder[Any], schema: Schema, root: Place, instruction: str
    ) -> None:
        self._service, self._builder, self._schema, self._root = service, builder, schema, root
        self._instruction = instruction
        self._options = service.defaults.overridden_by(builder.shared.options)
        with_gaps = allowing_gaps(schema.document)
        self._constraints = {
            (is_whole, is_scan): JsonSchema(without_quotes(document) if is_scan else document, "schema")
            for is_whole, document in ((True, schema.document), (False, with_gaps))
            for is_scan in (False, True)
        }
        running.check_shared(service, self._request(Part("?", ()), is_whole=True))
        self._most_tokens = self._room()

    @property
    def job(self) -> str:
        """A digest of all that decides the answers, besides the documents."""
        service, facts = self._service, self._service.engine.facts
        paths = [*([Path(facts.path)] if facts.path else []), *(adapter.path for adapter in facts.adapters)]
        files = [
            file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()
        ]
        model = facts.name, [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        asked = self._schema.document, self._instruction, service.prompter.template.source, service.adapter_scales
        # Only what was set, so that an option of a later version does not void old results.
        options = self._options.model_dump(mode="json", exclude_defaults=True, exclude={"cache_prompt"})
        described = json.dumps([model, asked, options, self._builder.shared.stop])
        return hashlib.sha256(described.encode()).hexdigest()

    def _room(self) -> int:
        """How many tokens of a document fit in one request."""
        size = self._service.engine.context_size
        empty = self._request(Part("?", ()), is_whole=False)
        if self._options.schema_in_prompt == "auto":  # Whether it is shown then depends on the document.
            empty = replace(empty, options=empty.options.model_copy(update={"schema_in_prompt": True}))
        with self._service.lifetime:
            free = size - len(self._service.prompt(empty).tokens)
        limit = self._options.max_tokens
        room = free - int(min(limit, free / 2) if limit > 0 else min(free * _ANSWER_SHARE, _LONGEST_ANSWER))
        if room < _SHORTEST_PART:
            raise SetupError(f"the schema and the prompt leave no room for a document in {size} tokens; raise -c")
        return room

    def _count_tokens(self, text: str) -> int:
        with self._service.lifetime:
            return len(self._service.vocabulary.encode(text))

    def _request(self, part: Part, is_whole: bool) -> Request:
        """The instruction is a system message, which no quote can come from and all requests share."""
        facts = self._service.engine.facts
        if part.image and not facts.vision:
            raise DocumentError(f"a scan or a picture needs a model that sees: {facts.why_blind}")
        system = Message("system", self._instruction if is_whole else f"{self._instruction}\n\n{_PART}")
        user = Message("user", part.text).showing([Image(part.image(), "image")] if part.image else [])
        constraint = self._constraints[is_whole, part.image is not None]
        return replace(self._builder.shared, messages=(system, user), constraint=constraint)

    def _parts(self, document: Document) -> list[Part]:
        wholes = whole_parts(document.read())
        return [part for whole in wholes for part in split(whole, self._most_tokens, self._count_tokens)]

    def read(self, documents: Iterable[tuple[Tag, Document]]) -> Generator[tuple[Tag, Result], None, None]:
        """In order. The parts of all documents are decoded together."""

        def all_parts() -> Iterator[tuple[Tag, Part | DocumentError, int]]:
            for tag, document in documents:
                try:
                    parts = self._parts(document)
                except DocumentError as error:
                    yield tag, error, 1
                else:
                    yield from ((tag, part, len(parts)) for part in parts)

        def request(item: tuple[Tag, Part | DocumentError, int]) -> Request:
            if isinstance(part := item[1], DocumentError):
                raise part
            return self._request(part, is_whole=item[2] == 1)

        answers: list[_Answered] = []
        with closing(running.in_order(self._service, all_parts(), request)) as replies:
            for (tag, part, num_parts), reply in replies:
                if isinstance(part, DocumentError):
                    yield tag, Result(error=str(part))
                    continue
                answers.append(_Answered(part, reply))
                if len(answers) == num_parts:
                    yield tag, self._result([each for answer in answers for each in self._in_smaller_parts(answer)])
                    answers = []

    def _in_smaller_parts(self, answer: _Answered, halvings: int = _MOST_HALVINGS) -> list[_Answered]:
        """A part whose answer did not fit, as with a long list, is read again in halves."""
        part, reply = answer
        is_too_long = isinstance(reply, ContextError) or (
            isinstance(reply, Reply) and reply.finished.reason == "length"
        )
        if not (is_too_long and halvings and (size := self._count_tokens(part.text)) >= 2 * _SHORTEST_PART):
            return [answer]
        halves = split(part, int(size * 0.6), self._count_tokens)
        replies = list(running.in_order(self._service, halves, lambda half: self._request(half, is_whole=False)))
        return [each for half in replies for each in self._in_smaller_parts(_Answered(*half), halvings - 1)]

    def _result(self, answers: list[_Answered]) -> Result:
        trees: list[tuple[Part, Node]] = []
        errors = []
        for part, reply in answers:
            is_shortened = isinstance(reply, Reply) and reply.finished.reason == "length"
            if isinstance(reply, Reply) and (reply.finished.answer_closed or not is_shortened):
                fields = {each.pointer: each for each in reply.finished.fields or ()}
                trees.append((part, tree_of(exact_json.loads(reply.content), fields, part, self._root)))
            if is_shortened or isinstance(reply, LastwordError):
                pages = dict.fromkeys(str(part.page_at(offset)) for offset in (0, len(part.text)))
                where = f"page {' to '.join(pages)}: " if len(answers) > 1 else ""
                errors.append(where + (_SHORTENED if is_shortened else str(reply)))
        if len(answers) == 1:
            error = errors[0] if errors else self._builder.answer(answers[0].reply).error
            return Result(trees[0][1] if trees else None, str(error or ""))
        tree = merged(trees, self._root) if trees else None
        return Result(tree, errors[0] if errors else "", "" if tree is None else self._fault_in(tree))

    def _fault_in(self, tree: Node) -> str:
        """Each part's answer is valid, but not always their sum, as under `maxItems`."""
        if any(found.doubt == NOT_FOUND for _, found in leaves(tree)):
            return ""
        text = exact_json.dumps(plain(tree))
        if failure := next(self._schema.failures(json.loads(text)), None):
            return f"with all parts together, {failure}"
        try:
            self._builder.parse(text)
        except ValidationError as refusal:
            return f"with all parts together, {refusal.title} refuses the answer: {refusal.errors()[0]['msg']}"
        return ""
