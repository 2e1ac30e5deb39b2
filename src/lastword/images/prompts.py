"""Put the cells of a request's images into its prompt.

An agent sends its history again on each turn, so an image that cannot be shown is left out if it is a tool's, or has
had its reply. Any other is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lastword.core.caller import current_caller
from lastword.core.cells import Span
from lastword.core.errors import ContextError, RequestError
from lastword.core.images import MARK, Image, Vision
from lastword.core.request import Message, Request
from lastword.images import sources
from lastword.images.sources import MediaAccess
from lastword.turn.prompt.prompts import Prompt

MOST_IMAGES = 256
_NOTICE = "[image left out]"

Render = Callable[[Request], Prompt]
Layout = Sequence[int | Span]


class _LeftOut:
    def __init__(self, request: Request) -> None:
        self._request = request
        messages = request.messages
        last_reply = max((index for index, each in enumerate(messages[:-1]) if each.role == "assistant"), default=0)
        history = (each for index, each in enumerate(messages) if index < last_reply or each.role == "tool")
        self.optional = {image: None for each in history for image in each.images}
        self.causes: dict[Image, str] = {}

    def add(self, image: Image, cause: str) -> None:
        if image not in self.optional:
            raise RequestError(f"{image.field}: {cause}") from None
        self.causes[image] = cause

    def prompt(self, render: Render) -> Prompt:
        """With a notice in the place of each image, and a note."""
        if not self.causes:
            return render(self._request)
        prompt = render(replace(self._request, messages=tuple(map(self._with_notices, self._request.messages))))
        first, cause = next(iter(self.causes.items()))
        more = f", as were {len(self.causes) - 1} more" if len(self.causes) > 1 else ""
        note = f"{first.field}: the image was left out{more}, because {cause}"
        return replace(prompt, notes=(note, *prompt.notes))

    def _with_notices(self, message: Message) -> Message:
        if not (marks := {image.mark for image in message.images if image in self.causes}):
            return message
        content = MARK.sub(lambda mark: f"\n{_NOTICE}\n" if mark[0] in marks else mark[0], message.content)
        kept = tuple(image for image in message.images if image.mark not in marks)
        return replace(message, content=content.strip("\n"), images=kept)


def without_images(request: Request, render: Render, why_blind: str) -> Prompt:
    left_out = _LeftOut(request)
    for image in request.images:
        left_out.add(image, why_blind)
    return left_out.prompt(render)


def with_images(
    request: Request, render: Render, vision: Vision, access: MediaAccess, context_size: int, owner: bytes | None
) -> Prompt:
    left_out, images, caller = _LeftOut(request), request.images, current_caller()
    if (excess := len(images) - MOST_IMAGES) > 0:  # The oldest go first.
        others = (image for image in images[MOST_IMAGES:] if image not in left_out.optional)
        for image in [*left_out.optional, *others][:excess]:
            left_out.add(image, f"a request may have at most {MOST_IMAGES} images")
    prompt = left_out.prompt(render)
    if not prompt.places:
        return prompt
    by_mark = {image.mark: image for image in images}
    shown = [by_mark[mark] for _, mark in prompt.places]
    downloaded = sources.download(shown, access, left_out.add)
    layouts: dict[str, Layout] = {}
    num_cells = 0
    for number, image in enumerate(shown, 1):
        caller.check()
        if image in left_out.causes:
            continue
        try:
            layouts[image.mark] = layout = _layout(image, downloaded, vision, access, owner)
        except ValueError as error:
            left_out.add(image, str(error))
            continue
        num_cells += sum(piece.size if isinstance(piece, Span) else 1 for piece in layout)
        if num_cells > context_size and number < len(shown):  # The others need not be decoded.
            raise ContextError(len(prompt.tokens) + num_cells * len(shown) // number, context_size, estimated=True)
    return _filled(prompt if left_out.causes.keys().isdisjoint(shown) else left_out.prompt(render), layouts)


def _layout(
    image: Image, downloaded: Mapping[Image, bytes], vision: Vision, access: MediaAccess, owner: bytes | None
) -> Layout:
    from lastword.images.decoders import picture_of  # Pillow is slow to import.

    source = downloaded.get(image, image.source)
    if isinstance(source, str | bytes | Path):
        source = sources.read(source, access)
    return vision.layout(picture_of(source).owned_by(owner))


def _filled(prompt: Prompt, layouts: Mapping[str, Layout]) -> Prompt:
    cells: list[int] = []
    spans: list[Span] = []
    taken = 0
    for place, mark in prompt.places:
        cells += prompt.tokens[taken:place]
        taken = place
        for piece in layouts[mark]:
            if isinstance(piece, Span):
                spans.append(piece._replace(start=len(cells)))
            cells += piece.cells() if isinstance(piece, Span) else [piece]
    return replace(prompt, tokens=cells + prompt.tokens[taken:], places=(), spans=tuple(spans))
