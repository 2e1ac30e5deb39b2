"""The fields by which the clients of several servers set the reasoning. Every dialect takes them all."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from lastword.core.request import Effort, Options, without_nulls
from lastword.wire.fields import Body

_SWITCHES = {"enabled": True, "on": True, "true": True, "disabled": False, "off": False, "false": False}


class ReasoningSettings(BaseModel):
    """Anthropic's `thinking`, and OpenAI's and OpenRouter's `reasoning`."""

    type: str = ""
    enabled: bool | None = None
    effort: Effort = None
    budget_tokens: int | None = Field(default=None, ge=-1, validation_alias=AliasChoices("budget_tokens", "max_tokens"))
    display: str = ""
    summary: str = Field(default="", validation_alias=AliasChoices("summary", "generate_summary"))

    @property
    def switch(self) -> bool | None:
        return _SWITCHES.get(self.type) if self.enabled is None else self.enabled


def _as_settings(given: Any) -> Any:
    if isinstance(given, str):
        return {"type": given} if given in (*_SWITCHES, "adaptive", "auto", "") else {"effort": given}
    return {"enabled": given} if isinstance(given, int) else without_nulls(given)


AnySettings = Annotated[
    ReasoningSettings, BeforeValidator(_as_settings, json_schema_input_type=ReasoningSettings | bool | str)
]


class ThinkingFields(Body):
    enable_thinking: bool | None = None
    thinking: AnySettings = ReasoningSettings()
    think: AnySettings = ReasoningSettings()
    reasoning: AnySettings = ReasoningSettings()

    def options(self, effort: str | None = None) -> Options:
        """`effort` is from a field of the dialect's own."""
        settings = (self.thinking, self.think, self.reasoning)
        switch = _first(self.enable_thinking, *(each.switch for each in settings))
        variables = self.chat_template_kwargs
        translated = {
            "reasoning_effort": _first(effort, *(each.effort for each in settings)),
            "reasoning_budget_tokens": _first(*(each.budget_tokens for each in settings)),
            "chat_template_kwargs": None if switch is None else {"enable_thinking": switch} | variables,
        }
        return self.model_copy(update=without_nulls(translated))


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
