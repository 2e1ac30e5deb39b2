"""Images in a request, and what an engine needs in order to see them."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lastword.core.cells import Span

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

MOST_BYTES = 64 << 20
TOO_LARGE = f"an image may have at most {MOST_BYTES >> 20} MiB"
MEDIA_MARKER = "<__media__>"
"""Stands for an image where a prompt is shown, and in llama-server's `prompt_string`."""
_STEM = f"q{secrets.token_hex(12)}"
MARK = re.compile(rf"({_STEM}\d+q)")
_numbers = itertools.count()


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    source: str | bytes | Path | Pixels = dataclasses.field(repr=False)
    """A text is a URL or base64. Only the operator and the Python API can give a path."""
    field: str = "images"
    """Where the client put it, for error messages."""
    mark: str = dataclasses.field(default_factory=lambda: f"{_STEM}{next(_numbers)}q")
    """Holds its place in a text. It survives any template, and no client can spell it."""


def joined(parts: Iterable[str | Image]) -> tuple[str, tuple[Image, ...]]:
    """A text with a mark for each image, and those images. A line break stands between two texts."""
    texts: list[str] = []
    images: list[Image] = []
    follows_text = False
    for part in filter(None, parts):
        if isinstance(part, Image):
            images.append(part)
            texts.append(part.mark)
        else:
            texts += ["\n", part] if follows_text else [part]
        follows_text = isinstance(part, str)
    return "".join(texts), tuple(images)


class Picture(NamedTuple):
    """An image that has been read. Decoding is put off, since it is often known by its digest."""

    digest: bytes
    decode: Callable[[], Pixels]
    """In RGB, and upright."""
    is_cached: bool = True
    """Whether what is computed from it may be kept for later requests."""

    def owned_by(self, owner: bytes | None) -> Picture:
        """Every cache goes by the digest, so each owner gets another one. An owner of None shares with nobody."""
        salt = secrets.token_bytes(32) if owner is None else owner
        return Picture(hashlib.sha256(self.digest + salt).digest(), self.decode, owner is not None)


class Vision(Protocol):
    num_encoded: int
    """How many spans it has encoded."""

    def layout(self, picture: Picture) -> Sequence[int | Span]:
        """The tokens and spans that stand for a picture in a prompt. Any thread may ask. The spans start at 0."""
