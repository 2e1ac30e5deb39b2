"""The fields that several routes share."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from lastword.core.errors import RequestError, explain
from lastword.core.request import MAX_CHOICES, Constraint, Gbnf, JsonSchema, Options, Regex, Request, Trigger
from lastword.schema.wrappers import open_wrapper
from lastword.wire.many import FAIL_FAST, PAUSE, Many
from lastword.wire.structured_outputs import StructuredOutputs, in_current_fields
from lastword.wire.whole_text import mended

MAX_STOPS, MAX_STOP_LENGTH = 64, 256
MAX_GRAMMAR_LENGTH = 1 << 20
MAX_TOOLS = 1024
_MOST_NAMED = 16
_ANY_OBJECT = {"type": "object"}
_TRIGGER_KINDS: tuple[Any, ...] = ("token", "word", "pattern", "full_pattern")

_Model = TypeVar("_Model", bound=BaseModel)
SchemaValue = dict[str, Any] | StrictBool
Source = Annotated[str, Field(max_length=MAX_GRAMMAR_LENGTH)]
Bias = Literal[False] | float
BiasText = Annotated[str, Field(max_length=MAX_STOP_LENGTH)]
BiasMap = Annotated[dict[BiasText, Annotated[Bias, PAUSE]], FAIL_FAST]
Stops = Annotated[list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]], Field(max_length=MAX_STOPS)]
NumTopLogprobs = Annotated[int, Field(ge=0)]
"""How many of the likeliest tokens to report at each position."""
MixedText = str | Annotated[tuple[StrictInt | str, ...], FAIL_FAST]
_LABELS = frozenset(("user", "metadata", "client_metadata", "safety_identifier", "prompt_cache_key", "cache_control"))
"""Fields about accounts and provider caches. They are ignored without a note."""


def validated(kind: type[_Model], given: dict[str, Any]) -> _Model:
    """Validate a body that did not come over HTTP."""
    try:
        return kind.model_validate(mended(given))
    except RecursionError:
        raise RequestError("the request nests too deeply") from None
    except ValidationError as error:
        raise RequestError(explain(error.errors())) from None


def as_a_list(given: Any) -> Any:
    """Wrap a single `MixedText` in a list. A list that holds a token id is a single `MixedText`."""
    is_many = isinstance(given, list) and not any(isinstance(item, int) for item in given)
    return given if is_many else [given]


def notes_on_unknown(body: BaseModel) -> list[str]:
    names = (name[:40] for name in body.model_extra or () if name not in _LABELS)
    unknown = list(islice(names, _MOST_NAMED))
    return [f"these fields have no effect here: {', '.join(unknown)}"] if unknown else []


class AdapterScale(BaseModel):
    id: StrictInt
    scale: float = Field(default=0.0, ge=-1000, le=1000)


class Body(Options):
    """The fields that every generating route takes."""

    model_config = ConfigDict(extra="allow")

    model: Any = ""
    stream: bool = False
    lora: Many[AdapterScale] = []

    def notes(self) -> list[str]:
        """What the client should know of how its request was read."""
        return notes_on_unknown(self)

    def with_model(self, request: Request) -> Request:
        """The request with this body's model name and LoRA scales."""
        scales = {adapter.id: adapter.scale for adapter in self.lora} or None
        return replace(request, model=self.model if isinstance(self.model, str) else "", adapter_scales=scales)


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: SchemaValue | None = None
    bare_schema: SchemaValue | None = Field(default=None, alias="schema")

    def given(self) -> JsonSchema | None:
        """The schema is inside `json_schema`, is `json_schema`, or stands beside it."""
        wrapper = self.json_schema
        if isinstance(wrapper, dict) and "schema" in wrapper and wrapper["schema"] is not None:
            description = wrapper.get("description")
            return JsonSchema(
                wrapper["schema"],
                "response_format.json_schema.schema",
                description if isinstance(description, str) else "",
            )
        if self.bare_schema is not None:
            return JsonSchema(self.bare_schema, "response_format.schema")
        if isinstance(wrapper, dict) and wrapper.keys() <= {"name", "description", "strict", "schema"}:
            return JsonSchema({}, "response_format.json_schema")
        return None if wrapper is None else JsonSchema(wrapper, "response_format.json_schema")


class GrammarTrigger(BaseModel):
    type: Literal[0, 1, 2, 3]
    value: str = Field(default="", max_length=4096)
    token: int | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class GenerationFields(Body):
    """The fields of the chat and completion routes."""

    response_format: ResponseFormat | None = None
    json_schema: SchemaValue | None = None
    grammar: Source = ""
    grammar_lazy: bool = False
    grammar_triggers: list[GrammarTrigger] = Field(default=[], max_length=64)
    preserved_tokens: Many[str] = []
    """Accepted and unused: llama-server needs this list for its triggers, but lastword keeps every marker."""
    regex: Source | None = None
    structured_outputs: StructuredOutputs | None = None
    stop: Stops = []
    logit_bias: BiasMap | Many[tuple[StrictInt | BiasText, Bias]] = {}
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    stream_options: StreamOptions = StreamOptions()
    post_sampling_probs: bool = False

    _read_vllm_fields = model_validator(mode="before")(in_current_fields)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    def constraint(self) -> Constraint | None:
        format = self.response_format or ResponseFormat()
        found: list[Constraint] = []
        if schema := format.given():
            found.append(schema)
        if self.json_schema is not None and not (schema and schema.schema == self.json_schema):
            found.append(JsonSchema(self.json_schema, "json_schema"))
        if not found and format.type == "json_schema":
            raise RequestError("response_format: the type is json_schema, but json_schema.schema is missing")
        if not found and format.type == "json_object":
            found.append(JsonSchema(_ANY_OBJECT))
        if self.grammar.strip():
            found.append(Gbnf(self.grammar, self._triggers()))
        if self.regex is not None:
            found.append(Regex(self.regex))
        if self.structured_outputs:
            found += self.structured_outputs.constraints()
        if len(found) > 1:
            raise RequestError(f"{found[1].field}: it cannot be combined with {found[0].field}")
        if self.grammar_lazy and not self.grammar.strip():
            raise RequestError("grammar_lazy: there is no grammar")
        is_empty = found and isinstance(found[0], JsonSchema) and open_wrapper(found[0].schema).schema == {}
        return JsonSchema(_ANY_OBJECT, found[0].field) if is_empty else next(iter(found), None)

    def _triggers(self) -> tuple[Trigger, ...]:
        if not self.grammar_lazy:
            return ()
        values = [t.token if t.type == 0 and t.token is not None else t.value for t in self.grammar_triggers]
        if not values or "" in values:
            raise RequestError("grammar_triggers: a lazy grammar needs triggers, each with a value")
        return tuple(
            Trigger(_TRIGGER_KINDS[t.type], value) for t, value in zip(self.grammar_triggers, values, strict=True)
        )

    def biases(self) -> tuple[tuple[int | str, float], ...]:
        """A key is a token's id or a text; `false` bans it."""
        given = self.logit_bias
        pairs = (
            [(int(k) if k.isdecimal() and len(k) < 10 else k, v) for k, v in given.items()]
            if isinstance(given, dict)
            else given
        )
        return tuple((key, -math.inf if amount is False else amount) for key, amount in pairs)
