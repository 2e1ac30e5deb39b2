"""Build a request for each prompt from one schema and one set of fields, and parse each reply."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Generic

from pydantic import PydanticUserError

from lastword.core.errors import LastwordError, RequestError
from lastword.core.events import Reply
from lastword.core.request import JsonSchema, Request
from lastword.grammar.limits import room_to_recurse
from lastword.library.answers import Answer, T, answer_of
from lastword.library.keywords import Fields, Images, Prompt, read_fields, read_prompt
from lastword.library.python_types import PythonType
from lastword.library.tools import parse_tools


class RequestBuilder(Generic[T]):
    def __init__(self, schema: type[T] | Mapping[str, Any] | None, fields: Fields) -> None:
        with room_to_recurse:
            definitions, self._readers = parse_tools(fields.get("tools") or ())
            self.shared = read_fields({**fields, "tools": definitions})
        self.parse: Callable[[str], Any] = str
        if schema is not None:
            if other := self.shared.constraint:
                raise RequestError(f"{other.field}: it cannot be combined with schema")
            with room_to_recurse:
                document, self.parse = _read_schema(schema)
            self.shared = replace(self.shared, constraint=JsonSchema(document, "schema"))

    def request(self, prompt: Prompt, images: Images = (), stream: bool = False) -> Request:
        return replace(self.shared, messages=read_prompt(prompt, images), stream=stream)

    def answer(self, reply: Reply | LastwordError) -> Answer[T]:
        return answer_of(reply, self.parse, self._readers)


def _read_schema(schema: Any) -> tuple[Any, Callable[[str], Any]]:
    if isinstance(schema, str):
        raise TypeError("schema is a class or a dict; pass a grammar as grammar=, and a pattern as regex=")
    try:
        kind = None if isinstance(schema, Mapping) else PythonType(schema)
        # Through JSON and back: from here on, a schema is just what a server would have been sent.
        text = json.dumps(kind.schema if kind else dict(schema), allow_nan=False, ensure_ascii=False)
        return json.loads(text.encode()), kind.parse if kind else json.loads
    except PydanticUserError as error:
        raise RequestError(f"schema: Pydantic has no JSON Schema for {schema!r}") from error
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"schema: it cannot be written as JSON: {error}") from None
