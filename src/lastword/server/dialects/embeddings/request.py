"""The bodies of the routes for embeddings and for reranking."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictInt, field_validator, model_validator

from lastword.base.priority import give_way
from lastword.core.errors import RequestError
from lastword.core.request import without_nulls
from lastword.core.vocabulary import Vocabulary
from lastword.engines.embedding import Encoder
from lastword.wire.fields import MixedText, as_a_list, notes_on_unknown
from lastword.wire.many import Many

MAX_INPUTS = 2048
"""The same limit as OpenAI's."""
_CHARACTERS_PER_TOKEN = 64
"""A text with more characters for each token of the limit is refused without being tokenized."""
_SEND_TEXT = "send text, not another model's tokens (in LangChain, set check_embedding_ctx_length=False)"


class _Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: Any = ""
    truncate: bool = False
    """Cut an input that is too long, in place of refusing it."""
    truncate_prompt_tokens: int | None = Field(default=None, ge=-1)
    """As in vLLM: cut each input to so many tokens, or with -1 to the model's limit."""

    _drop_nulls = model_validator(mode="before")(without_nulls)

    def notes(self) -> list[str]:
        return notes_on_unknown(self)

    @property
    def _cuts(self) -> bool:
        return self.truncate or self.truncate_prompt_tokens is not None

    def _limit(self, encoder: Encoder) -> int:
        if self.truncate_prompt_tokens is None or self.truncate_prompt_tokens == -1:
            return encoder.longest_input
        if self.truncate_prompt_tokens <= (markers := len(encoder.framed([]))):
            raise RequestError(f"truncate_prompt_tokens: it leaves no room for text beside {markers} special tokens")
        return min(self.truncate_prompt_tokens, encoder.longest_input)

    def _shortened(self, text: str, field: str, encoder: Encoder) -> str:
        most = encoder.longest_input * _CHARACTERS_PER_TOKEN
        if len(text) > most and not self._cuts:
            raise _too_long(field, f"{len(text)} characters", encoder)
        return text[:most]

    def _fitted(self, tokens: list[int], field: str, encoder: Encoder) -> list[int]:
        """A cut keeps the markers at the end."""
        give_way()
        if not tokens:
            raise RequestError(f"{field}: it is empty")
        limit, ending = self._limit(encoder), encoder.ending
        if len(tokens) <= limit:
            return tokens
        if not self._cuts:
            raise _too_long(field, f"{len(tokens)} tokens", encoder)
        return tokens[: limit - ending] + tokens[len(tokens) - ending :]


def _too_long(field: str, size: str, encoder: Encoder) -> RequestError:
    return RequestError(
        f"{field}: it has {size}, and an input may have {encoder.longest_input} tokens; split it, or send "
        '"truncate": true. Up to the trained length, -c and -ub raise that limit'
    )


class EmbeddingsBody(_Body):
    input: Many[MixedText] = Field(
        min_length=1, max_length=MAX_INPUTS, validation_alias=AliasChoices("input", "content")
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(default=None, ge=1)
    embd_normalize: int | None = Field(default=None, ge=-1, le=100)

    _one_input_or_many = field_validator("input", mode="before")(as_a_list)

    def tokens(self, vocabulary: Vocabulary, encoder: Encoder) -> list[list[int]]:
        """Text gets the special tokens that the model expects. A list of token ids must bring them."""
        if self.dimensions and self.dimensions > encoder.width:
            raise RequestError(f"dimensions: the model's vectors have only {encoder.width}")
        inputs = []
        for index, given in enumerate(self.input):
            field, parts = f"input[{index}]", [given] if isinstance(given, str) else given
            short = [self._shortened(part, field, encoder) if isinstance(part, str) else part for part in parts]
            tokens = vocabulary.encode_mixed(short, special=False)
            if unknown := [token for token in tokens if not 0 <= token < len(vocabulary)]:
                raise RequestError(f"{field}: the vocabulary has no token {unknown[0]}; {_SEND_TEXT}")
            if parts and isinstance(parts[0], str):
                tokens = encoder.framed(tokens)
            elif tokens:
                _check_frame(tokens, field, encoder)
            inputs.append(self._fitted(tokens, field, encoder))
        return inputs


def _check_frame(tokens: list[int], field: str, encoder: Encoder) -> None:
    """The frame is the only sign that ids are from this model's tokenizer."""
    frame = encoder.framed([])
    if tokens[: len(frame) - encoder.ending] + tokens[len(tokens) - encoder.ending :] != frame:
        raise RequestError(f"{field}: its ids lack the tokens that frame this model's input, {frame}; {_SEND_TEXT}")


class RerankBody(_Body):
    query: str
    documents: Many[str] = Field(default=[], max_length=MAX_INPUTS)
    texts: Many[str] = Field(default=[], max_length=MAX_INPUTS)
    """Text Embeddings Inference's name for `documents`. Using it also selects that server's form of reply."""
    top_n: Annotated[StrictInt, Field(ge=0)] | None = None
    return_documents: bool = Field(default=False, validation_alias=AliasChoices("return_documents", "return_text"))

    @field_validator("documents", mode="before")
    @classmethod
    def _texts_of_objects(cls, given: Any) -> Any:
        if not isinstance(given, list):
            return given
        return [each.get("text") if isinstance(each, dict) else each for each in given]

    @property
    def candidates(self) -> list[str]:
        return self.texts or self.documents

    def tokens(self, vocabulary: Vocabulary, encoder: Encoder) -> list[list[int]]:
        if not self.candidates:
            raise RequestError("documents: there is none to rank")
        query, inputs = self._shortened(self.query, "query", encoder), []
        if len(encoder.paired(query, "")) >= (limit := self._limit(encoder)):
            raise RequestError(f"query: it leaves no room for a document in {limit} tokens")
        for index, document in enumerate(self.candidates):
            field = f"{'texts' if self.texts else 'documents'}[{index}]"
            tokens = encoder.paired(query, self._shortened(document, field, encoder))
            inputs.append(self._fitted(tokens, field, encoder))
        return inputs
