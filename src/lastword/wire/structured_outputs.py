"""vLLM's `structured_outputs` field."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator, model_validator

from lastword.core.errors import RequestError
from lastword.core.request import Constraint, Gbnf, JsonSchema, Lark, Regex
from lastword.wire.many import Many
from lastword.wire.whole_text import read_json

_OLDER_FIELDS = {f"guided_{name}": name for name in ("json", "regex", "choice", "grammar", "whitespace_pattern")}
_GBNF_RULE = re.compile(r"^[ \t]*[\w-]+\s{0,80}::=", re.MULTILINE)


class StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="forbid")

    json_schema: dict[str, Any] | StrictBool | None = Field(default=None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: Many[str] | None = Field(default=None, min_length=1)
    grammar: str | None = None
    structural_tag: Any = None
    disable_any_whitespace: bool | None = None
    whitespace_pattern: str | None = None
    disable_additional_properties: bool | None = None
    """Read as `extra_keys`, by `in_current_fields`."""
    disable_fallback: bool | None = None
    """Accepted and unused: there is no second grammar backend to fall back to."""

    @model_validator(mode="before")
    @classmethod
    def _one_unknown_field(cls, given: Any) -> Any:
        """Keep only the first unknown field, because Pydantic would build an error for each."""
        if not isinstance(given, dict):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        first = next((name for name in given if name not in known), None)
        return {name: value for name, value in given.items() if name in known or name == first}

    @field_validator("json_schema", mode="before")
    @classmethod
    def _schema_as_text(cls, given: Any) -> Any:
        return read_json(given.encode()) if isinstance(given, str) else given

    def constraints(self) -> list[Constraint]:
        if self.structural_tag is not None:
            raise RequestError("structured_outputs.structural_tag: it is not supported; send tools or a lazy grammar")
        if not (found := list(self._given())):
            raise RequestError("structured_outputs: it needs one of json, json_object, regex, choice and grammar")
        if self._whitespace() and not isinstance(found[0], JsonSchema):
            raise RequestError("structured_outputs: the whitespace options apply only to json and json_object")
        return found

    def _given(self) -> Iterator[Constraint]:
        if self.json_schema is not None:
            yield JsonSchema(self._with_whitespace(self.json_schema), "structured_outputs.json")
        if self.json_object:
            yield JsonSchema(self._with_whitespace({"type": "object"}), "structured_outputs.json_object")
        if self.regex is not None:
            yield Regex(self.regex, "structured_outputs.regex")
        if self.choice:
            yield Regex("|".join(map(re.escape, self.choice)), "structured_outputs.choice")
        if self.grammar is not None:
            field = "structured_outputs.grammar"
            yield Gbnf(self.grammar, field=field) if _GBNF_RULE.search(self.grammar) else Lark(self.grammar, field)

    def _whitespace(self) -> dict[str, Any]:
        if self.whitespace_pattern is None:
            return {"whitespace_flexible": False} if self.disable_any_whitespace else {}
        if self.disable_any_whitespace:
            raise RequestError("structured_outputs.whitespace_pattern: it contradicts disable_any_whitespace")
        return {"whitespace_pattern": self.whitespace_pattern}

    def _with_whitespace(self, schema: dict[str, Any] | bool) -> Any:
        """The schema's own options win, as they do over `json_whitespace`."""
        if not self._whitespace() or schema is False:
            return schema
        schema = {} if schema is True else schema
        own = schema.get("x-guidance", {})
        return schema | {"x-guidance": self._whitespace() | own if isinstance(own, dict) else own}


def in_current_fields(body: Any) -> Any:
    """Clients of older vLLM releases send `guided_json` and its like, which must not pass as unknown fields."""
    if not isinstance(body, dict) or not isinstance(given := body.get("structured_outputs") or {}, dict):
        return body
    older = {name: body[old] for old, name in _OLDER_FIELDS.items() if body.get(old) is not None}
    if twice := next((name for name in older if given.get(name) is not None), None):
        raise ValueError(f"guided_{twice} cannot be combined with structured_outputs.{twice}")
    body = {name: value for name, value in body.items() if name not in _OLDER_FIELDS}
    if given.get("disable_additional_properties"):
        body["extra_keys"] = "omit"
    return body | {"structured_outputs": given | older} if older else body
