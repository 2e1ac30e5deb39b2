"""The bodies of `/v1/completions` and of llama-server's own `/completion`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, field_validator

from lastword.core.errors import RequestError
from lastword.core.images import MEDIA_MARKER, Image
from lastword.core.request import MAX_CHOICES, Request
from lastword.wire.fields import GenerationFields, MixedText, NumTopLogprobs, as_a_list
from lastword.wire.many import Many


class IllustratedPrompt(BaseModel):
    prompt_string: str
    multimodal_data: Many[str] = []

    def applied_to(self, request: Request) -> Request:
        data = self.multimodal_data
        if not data:
            return replace(request, prompt=self.prompt_string)
        first, *texts = self.prompt_string.split(MEDIA_MARKER)
        if len(texts) != len(data):
            raise RequestError(f"prompt.prompt_string: it has {len(texts)} of {MEDIA_MARKER} for {len(data)} images")
        images = tuple(Image(each, f"prompt.multimodal_data[{index}]") for index, each in enumerate(data))
        text = first + "".join(image.mark + text for image, text in zip(images, texts, strict=True))
        return replace(request, prompt=text, prompt_images=images)


class CompletionBody(GenerationFields):
    prompt: Many[MixedText | IllustratedPrompt] = Field(min_length=1)
    n: int = Field(default=1, ge=1, le=MAX_CHOICES, validation_alias=AliasChoices("n", "n_cmpl"))
    logprobs: NumTopLogprobs | None = None
    n_probs: NumTopLogprobs = 0
    return_tokens: bool = False
    echo: bool = False
    suffix: str = ""
    best_of: int = 1

    _one_prompt_or_many = field_validator("prompt", mode="before")(as_a_list)

    @field_validator("logprobs", mode="before")
    @classmethod
    def _false_is_not_zero(cls, given: Any) -> Any:
        return None if given is False else given

    @property
    def likeliest(self) -> int | None:
        return self.n_probs or self.logprobs

    def requests(self) -> list[Request]:
        """One request for each prompt."""
        if self.suffix:
            raise RequestError("suffix: filling in the middle of a text is not supported")
        if self.best_of > self.n:
            raise RequestError("best_of: it cannot be more than n")
        if self.echo and self.likeliest is not None:
            raise RequestError("echo: the log-probabilities of a prompt are not available")
        if len(self.prompt) * self.n > MAX_CHOICES:
            raise RequestError(f"prompt: the prompts times n make more than {MAX_CHOICES} choices")
        shared = Request(
            constraint=self.constraint(),
            stop=tuple(self.stop),
            logit_bias=self.biases(),
            choices=self.n,
            logprobs=self.likeliest,
            odds_after_sampling=self.post_sampling_probs,
            trace=self.return_tokens,
            stream=self.stream,
            options=self,
        )
        shared = self.with_model(shared)
        return [
            prompt.applied_to(shared) if isinstance(prompt, IllustratedPrompt) else replace(shared, prompt=prompt)
            for prompt in self.prompt
        ]
