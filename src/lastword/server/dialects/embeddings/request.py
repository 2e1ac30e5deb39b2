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


class _Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: Any = ""
    truncate: bool = False
    """Cut an input that is too long, in place of refusing it."""

    _drop_nulls = model_validator(mode="before")(without_nulls)

    def notes(self) -> list[str]:
        return notes_on_unknown(self)

    def _shortened(self, text: str, field: str, encoder: Encoder) -> str:
        most = encoder.longest_input * _CHARACTERS_PER_TOKEN
        if len(text) > most and not self.truncate:
            raise _too_long(field, f"{len(text)} characters", encoder)
        return text[:most]

    def _fitted(self, tokens: list[int], field: str, encoder: Encoder, ending: int) -> list[int]:
        """The last `ending` tokens are markers, which a cut keeps."""
        give_way()
        if not tokens:
            raise RequestError(f"{field}: it is empty")
        if len(tokens) <= encoder.longest_input:
            return tokens
        if not self.truncate:
            raise _too_long(field, f"{len(tokens)} tokens", encoder)
        return tokens[: encoder.longest_input - ending] + tokens[len(tokens) - ending :]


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
        """Text gets the special tokens that the model expects. A list of token ids is used as it was sent."""
        inputs = []
        for index, given in enumerate(self.input):
            field, parts = f"input[{index}]", [given] if isinstance(given, str) else given
            short = [self._shortened(part, field, encoder) if isinstance(part, str) else part for part in parts]
            tokens = vocabulary.encode_mixed(short, special=False)
            if unknown := [token for token in tokens if not 0 <= token < len(vocabulary)]:
                raise RequestError(
                    f"{field}: the vocabulary has no token {unknown[0]}; send text, not another model's tokens"
                )
            is_text = bool(parts) and isinstance(parts[0], str)
            ending = encoder.ending if is_text else 0
            inputs.append(self._fitted(encoder.framed(tokens) if is_text else tokens, field, encoder, ending))
        return inputs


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
        if len(encoder.paired(query, "")) >= encoder.longest_input:
            raise RequestError(f"query: it leaves no room for a document in {encoder.longest_input} tokens")
        for index, document in enumerate(self.candidates):
            field = f"{'texts' if self.texts else 'documents'}[{index}]"
            tokens = encoder.paired(query, self._shortened(document, field, encoder))
            inputs.append(self._fitted(tokens, field, encoder, encoder.ending))
        return inputs
