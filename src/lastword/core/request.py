"""The one request that every API dialect is translated to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from lastword.core.images import Image, joined

MAX_CHOICES = 64
Penalty = Annotated[float, Field(ge=-100, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Modest = Annotated[float, Field(ge=0, le=100)]
SAMPLERS = ("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature")
_SAMPLER_LETTERS = dict(zip("edskypmxta", (*SAMPLERS, "adaptive_p"), strict=True))
_SAMPLER_NAMES = {name.replace("_", ""): name for name in _SAMPLER_LETTERS.values()}
_SAMPLER_NAMES |= {"nucleus": "top_p", "temp": "temperature", "typ": "typ_p", "typical": "typ_p", "typicalp": "typ_p"}

_SAMPLING_FIELDS: tuple[str, ...] = (
    "temperature",
    "top_",
    "min_",
    "typical_p",
    "xtc_",
    "dynatemp_",
    "mirostat",
    "adaptive_",
    "samplers",
)
_SAMPLING_FIELDS += ("repeat_penalty", "presence_penalty", "frequency_penalty", "dry_multiplier")

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_NAMES = {"default": None} | dict.fromkeys(("none", "off", "disabled", "no_think"), "none")
_EFFORT_NAMES |= {level: level for level in EFFORTS}
_SWITCHES = ("enable_thinking", "thinking")
Effort = Annotated[
    str | None,
    Field(pattern=r"^[\w-]{1,32}$"),
    AfterValidator(lambda effort: effort and _EFFORT_NAMES.get(effort.lower(), effort)),
]
Role = Literal["system", "user", "assistant", "tool"]


def without_nulls(given: Any) -> Any:
    return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class Options(BaseModel):
    """Settings that a request may give, and that otherwise come from the server's flags. Null is "not given".

    Each field is also a flag of the commands, with its description for help.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    max_tokens: int = Field(
        default=-1,
        ge=-1,
        validation_alias=AliasChoices("n_predict", "max_completion_tokens", "max_tokens"),
        description="most tokens in a reply, reasoning included; -1 is the rest of the context",
    )
    temperature: float = Field(default=0.8, le=100, description="0 always takes the likeliest token")
    top_k: int = Field(default=40, description="sample among this many of the likeliest tokens; 0 is all")
    top_p: Share = Field(default=0.95, description="sample among the likeliest tokens that add up to this share")
    min_p: Share = Field(default=0.05, description="leave out tokens below this share of the likeliest one's chance")
    repeat_penalty: float = Field(default=1.0, ge=0.01, le=100, description="above 1, recent tokens are less likely")
    repeat_last_n: int = Field(default=64, ge=-1, description="how many tokens the penalties look back; -1 is all")
    presence_penalty: Penalty = Field(default=0.0, description="taken once from the logit of each recent token")
    frequency_penalty: Penalty = Field(default=0.0, description="taken from a token's logit for each recent use")
    typical_p: Share = Field(default=1.0, description="below 1, keep this share of the most typical tokens")
    top_n_sigma: Penalty = Field(default=-1.0, description="above 0, keep logits this many deviations from the best")
    min_keep: int = Field(default=0, ge=0, le=1 << 20, description="the samplers leave at least this many tokens")
    xtc_probability: Share = Field(default=0.0, description="how often XTC takes out the likeliest tokens")
    xtc_threshold: Share = Field(default=0.1, description="XTC leaves one of the tokens that are at least this likely")
    dynatemp_range: Modest = Field(default=0.0, description="the temperature varies this far with the entropy")
    dynatemp_exponent: Modest = Field(default=1.0, description="how steeply it varies")
    dry_multiplier: Modest = Field(default=0.0, description="above 0, DRY penalises going on with a repetition")
    dry_base: Modest = Field(default=1.75, description="that penalty grows by this factor with each token")
    dry_allowed_length: int = Field(default=2, ge=0, le=1 << 20, description="DRY allows repetitions of this length")
    dry_penalty_last_n: int = Field(default=64, ge=-1, description="how many tokens DRY looks back; -1 is all")
    dry_sequence_breakers: tuple[Annotated[str, Field(max_length=256)], ...] = Field(
        default=("\n", ":", '"', "*"), max_length=64, description="texts at which a repetition ends for DRY"
    )
    mirostat: int = Field(
        default=0, ge=0, le=2, description="1 or 2 takes that Mirostat in place of the other samplers"
    )
    mirostat_tau: Modest = Field(default=5.0, description="the surprise that Mirostat aims for")
    mirostat_eta: Modest = Field(default=0.1, description="how quickly Mirostat learns")
    adaptive_target: float = Field(default=-1.0, ge=-100, le=1, description="the chance that adaptive_p aims for")
    adaptive_decay: float = Field(default=0.9, ge=0, le=0.99, description="how slowly adaptive_p forgets")
    samplers: tuple[str, ...] = Field(
        default=SAMPLERS, max_length=32, description=f"the samplers in order, by name or letter: {';'.join(SAMPLERS)}"
    )
    ignore_eos: bool = Field(default=False, description="never end a free text before the token limit")
    seed: int = Field(default=-1, description="for sampling; -1 is a random one")
    cache_prompt: bool = Field(default=True, description="reuse the work on a prefix that was seen before")

    json_whitespace: Literal["spaced", "compact", "flexible"] = Field(
        default="spaced", description="a space after each comma and colon, no whitespace, or the model's own"
    )
    on_length: Literal["cut", "close"] = Field(
        default="cut", description="at the token limit, stop there or steer to a valid answer within it"
    )
    on_conflict: Literal["error", "nearest"] = Field(
        default="error", description="if the schema excludes a number or date of the messages, fail or take the nearest"
    )
    extra_keys: Literal["omit", "allow"] = Field(
        default="omit", description="whether an object may get keys that its schema neither lists nor forbids"
    )
    schema_in_prompt: StrictBool | Literal["auto"] = Field(
        default="auto",
        description="show the model the schema; auto does if it has descriptions, if the messages do not name all its"
        " keys and labels, or if the model reasons",
    )

    confidence: bool = Field(default=False, description="report how likely the model found each value of the JSON")

    reasoning_format: Literal["auto", "deepseek", "deepseek-legacy", "none"] = Field(
        default="auto", description="none leaves the whole turn in the content"
    )
    reasoning_effort: Effort = Field(
        default=None,
        description="a level for the template; none turns thinking off, and default sets no level",
    )
    reasoning_end: Literal["free", "settled"] = Field(
        default="free",
        description="settled closes the reasoning once the answer is steady and sure; an effort of low or minimal"
        " implies it, unless free is given",
    )
    reasoning_budget_tokens: int = Field(
        default=-1,
        ge=-1,
        validation_alias=AliasChoices("reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"),
        description="close reasoning after this many tokens; -1 sets no budget",
    )
    reasoning_budget_message: str = Field(
        default="", max_length=10_000, description="written before reasoning is closed"
    )
    chat_template_kwargs: dict[str, Any] = Field(default={}, description="variables for the template")

    _drop_nulls = model_validator(mode="before")(without_nulls)

    @field_validator("samplers", mode="before")
    @classmethod
    def _samplers_in_one_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        is_letters = set(given) <= _SAMPLER_LETTERS.keys() and given not in _SAMPLER_NAMES
        return [_SAMPLER_LETTERS[letter] for letter in given[:99]] if is_letters else re.findall(r"[^;,\s]+", given)

    @field_validator("samplers")
    @classmethod
    def _samplers_by_one_name(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        keys = {name: name.lower().replace("_", "").replace("-", "") for name in given}
        for name, key in keys.items():
            if key not in _SAMPLER_NAMES:
                raise ValueError(f"{name[:40]!r} is not one of {', '.join(_SAMPLER_LETTERS.values())}")
        return tuple(_SAMPLER_NAMES[keys[name]] for name in given)

    @field_validator("chat_template_kwargs")
    @classmethod
    def _check_switch(cls, variables: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(variables.get("enable_thinking", True), bool):
            raise ValueError("enable_thinking must be true or false, without quotes")
        return variables

    @property
    def asks_for_sampling(self) -> bool:
        """Whether a sampler or a seed was given, be it at its default."""
        given = self.model_fields_set
        return any(name.startswith(_SAMPLING_FIELDS) for name in given) or ("seed" in given and self.seed != -1)

    @property
    def effort(self) -> str | None:
        """The effort as it was asked for, in its field or as a variable. A template may get another level."""
        variable = self.chat_template_kwargs.get("reasoning_effort")
        return self.reasoning_effort or (variable if variable in ("none", *EFFORTS) else None)

    @property
    def thinks(self) -> bool | None:
        """Whether reasoning was asked for; None leaves it to the template."""
        switches = (switch for name in _SWITCHES if isinstance(switch := self.chat_template_kwargs.get(name), bool))
        return next(switches, self.effort != "none" if self.effort else None)

    @property
    def settles(self) -> bool:
        is_implied = self.effort in ("minimal", "low") and "reasoning_end" not in self.model_fields_set
        return is_implied or self.reasoning_end == "settled"

    def overridden_by(self, request: Options) -> Self:
        given = {name: getattr(request, name) for name in request.model_fields_set & Options.model_fields.keys()}
        if request.reasoning_budget_tokens == -1:  # As in llama-server: "the server's", not "unlimited".
            given.pop("reasoning_budget_tokens", None)
        given.pop("reasoning_effort", None)
        if request.effort:
            given["reasoning_effort"] = request.effort
        replaced = () if request.thinks is None else _SWITCHES
        variables = {name: value for name, value in self.chat_template_kwargs.items() if name not in replaced}
        return self.model_copy(update=given | {"chat_template_kwargs": variables | request.chat_template_kwargs})


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str
    """JSON text."""


class LeftOut(NamedTuple):
    """An item or a part of the client's that the model is not shown."""

    field: str
    type: str


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """The call that a tool message answers."""
    name: str = ""
    images: tuple[Image, ...] = ()
    """`content` has the mark of each."""
    number: int | None = None
    """Its index in the client's list, where that is not its index in the request."""
    passages: tuple[tuple[int, str], ...] | None = None
    """The client's own texts, each with its offset in the message as it was sent. None stands for all of `content`."""
    left_out: tuple[LeftOut, ...] = ()

    def showing(self, images: Sequence[Image]) -> Message:
        """With more images, before its text, which is where models were trained to find them."""
        return replace(self, content=joined([*images, self.content])[0], images=(*images, *self.images))


@dataclass(frozen=True)
class JsonSchema:
    schema: Any
    field: str = "response_format"
    """Here and below: what the client called it, for error messages."""
    description: str = ""


@dataclass(frozen=True)
class Trigger:
    """Where a lazy grammar starts to apply. A `pattern` is found anywhere; a `full_pattern` matches all so far."""

    kind: Literal["token", "word", "pattern", "full_pattern"]
    value: str | int


@dataclass(frozen=True)
class Gbnf:
    source: str
    triggers: tuple[Trigger, ...] = ()
    field: str = "grammar"


@dataclass(frozen=True)
class Regex:
    pattern: str
    field: str = "regex"


@dataclass(frozen=True)
class Lark:
    source: str
    field: str = "grammar"


Constraint = JsonSchema | Gbnf | Regex | Lark


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Any = None
    field: str = "tools"
    grammar: Regex | Lark | None = None
    """For a tool whose only parameter is a string: what that must match."""


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...] = ()
    prompt: str | tuple[int | str, ...] | None = None
    """In place of messages: text, tokens or both, to continue, with no template and no turn around the answer."""
    prompt_images: tuple[Image, ...] = ()
    constraint: Constraint | None = None
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    only_tool: str | None = None
    """The one tool that must be called."""
    parallel_calls: bool = True
    stop: tuple[str, ...] = ()
    logit_bias: tuple[tuple[int | str, float], ...] = ()
    choices: int = 1
    logprobs: int | None = None
    """Report each token's log-probability, with this many of the likeliest others."""
    odds_after_sampling: bool = False
    """Report those that the mask and the samplers leave, and not the model's own."""
    trace: bool = False
    """Report each token and how it came."""
    stream: bool = False
    continues: bool = True
    """Whether a final assistant message is the start of the answer."""
    adapter_scales: Mapping[int, float] | None = None
    """By an adapter's number; those left out are off. None is the server's scales."""
    model: str = ""
    """What the client called it."""
    owner: bytes = b""
    """Stands for its API key. Nothing that is cached or learned for one owner serves another."""
    options: Options = field(default_factory=Options)
    notes: tuple[str, ...] = ()
    """What the client should know of how its dialect read it."""

    @property
    def images(self) -> list[Image]:
        return [*self.prompt_images, *(image for message in self.messages for image in message.images)]


@dataclass(frozen=True)
class Presets:
    """What the operator's flags give every request that does not bring its own."""

    constraint: Constraint | None = None
    stop: tuple[str, ...] = ()
    logit_bias: tuple[tuple[int, float], ...] = ()
    continues: bool = True

    def applied_to(self, request: Request) -> Request:
        return replace(
            request,
            constraint=request.constraint or self.constraint,
            stop=request.stop or self.stop,
            logit_bias=request.logit_bias or self.logit_bias,
            continues=request.continues and self.continues,
        )
