"""The `context` of `/api/generate`: a conversation as tokens, which the client keeps and sends back.

It holds the system text, and then each prompt and its answer, with an end token after each. So a later request
is an ordinary history, which goes through the template.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from lastword.core.errors import RequestError
from lastword.service import Service


def written(texts: Iterable[str], service: Service) -> list[int]:
    end = min(service.prompter.end_tokens)
    return [token for text in texts for token in (*service.vocabulary.encode(text), end)]


def read(context: Sequence[int], service: Service) -> list[str]:
    if not context:
        return [""]
    vocabulary, end = service.vocabulary, min(service.prompter.end_tokens)
    ends = [index for index, token in enumerate(context) if token == end]
    if context[-1] != end or len(ends) % 2 == 0 or min(context) < 0 or max(context) >= len(vocabulary):
        raise RequestError("context: it is not from a reply of this model; leave it out, or use /api/chat")
    return [vocabulary.decode(context[a + 1 : b]).decode(errors="replace") for a, b in pairwise([-1, *ends])]
