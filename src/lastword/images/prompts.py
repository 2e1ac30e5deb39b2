"""Put the cells of a request's images into its prompt, or take the images out for a model that cannot see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lastword.core.cells import Span
from lastword.core.errors import ContextError, RequestError
from lastword.core.images import MARK, Image, Vision
from lastword.core.request import Request
from lastword.images import sources
from lastword.images.sources import MediaAccess
from lastword.turn.prompt.prompts import Prompt

MOST_IMAGES = 256


def without_images(request: Request, why_blind: str) -> tuple[Request, tuple[str, ...]]:
    """With a note, if there were any."""
    if not (images := request.images):
        return request, ()
    for image in images:
        if image.stand_in is None:
            raise RequestError(f"{image.field}: {why_blind}")
    stand_ins = {image.mark: f"\n{image.stand_in}\n" for image in images}
    messages = tuple(
        replace(each, content=MARK.sub(lambda mark: stand_ins[mark[0]], each.content).strip("\n"), images=())
        if each.images
        else each
        for each in request.messages
    )
    more = f", as were {len(images) - 1} more" if len(images) > 1 else ""
    note = f"{images[0].field}: the image was left out of a tool's result{more}, because {why_blind}"
    return replace(request, messages=messages), (note,)


def with_images(
    prompt: Prompt, images: Sequence[Image], vision: Vision, access: MediaAccess, context_size: int, owner: bytes | None
) -> Prompt:
    if len(images) > MOST_IMAGES:
        raise RequestError(f"{images[MOST_IMAGES].field}: a request may have at most {MOST_IMAGES} images")
    by_mark, downloaded = {image.mark: image for image in images}, sources.download(images, access)
    cells: list[int] = []
    spans: list[Span] = []
    taken = 0
    for number, (place, mark) in enumerate(prompt.places, 1):
        cells += prompt.tokens[taken:place]
        taken = place
        for piece in _layout(by_mark[mark], downloaded, vision, access, owner):
            if isinstance(piece, Span):
                spans.append(piece._replace(start=len(cells)))
            cells += piece.cells() if isinstance(piece, Span) else [piece]
        if len(cells) > context_size and number < len(prompt.places):  # The others need not be decoded.
            size = len(prompt.tokens) + (len(cells) - taken) * len(prompt.places) // number
            raise ContextError(size, context_size, estimated=True)
    return replace(prompt, tokens=cells + prompt.tokens[taken:], places=(), spans=tuple(spans))


def _layout(
    image: Image, downloaded: dict[Image, bytes], vision: Vision, access: MediaAccess, owner: bytes | None
) -> Sequence[int | Span]:
    from lastword.images.pixels import picture_of  # Pillow is slow to import.

    source = downloaded.get(image, image.source)
    try:
        if isinstance(source, str | bytes | Path):
            source = sources.read(source, access)
        return vision.layout(picture_of(source).owned_by(owner))
    except ValueError as error:
        raise RequestError(f"{image.field}: {error}") from None
