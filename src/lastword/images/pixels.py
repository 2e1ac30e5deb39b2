"""Make an image of any mode and size into upright RGB pixels, with no copy of its full size."""

from __future__ import annotations

import math
from collections.abc import Callable

from PIL import ExifTags, Image

MOST_PIXELS, LONGEST_SIDE = 80_000_000, 100_000
_USEFUL_PIXELS = 4096 * 4096
"""No projector takes more."""
_LEAST_SIDE, _MOST_ASPECT = 32, 64
"""A smaller or thinner image gets a white margin, since projectors would shrink it to nothing."""
_STRIP_PIXELS = 1 << 20
_FILTER_RADIUS = 2
_TURNS = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}
"""By EXIF orientation, which some programs store as text."""


def check_size(image: Image.Image) -> None:
    size = f"and this one is {image.width}×{image.height}"
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise ValueError(f"an image may have 1 to {MOST_PIXELS:,} pixels, {size}")
    if max(image.size) > LONGEST_SIDE:
        raise ValueError(f"a side of an image may have at most {LONGEST_SIDE:,} pixels, {size}")


def useful_size(image: Image.Image, share: float = 1.0) -> tuple[int, int]:
    """Its size, if it is to have no more than a share of the useful pixels."""
    by_area = math.sqrt(share * _USEFUL_PIXELS / (image.width * image.height))
    scale = min(by_area, math.isqrt(_USEFUL_PIXELS * _MOST_ASPECT) / max(image.size), 1)
    return max(round(image.width * scale), 1), max(round(image.height * scale), 1)


def upright_rgb(image: Image.Image) -> Image.Image:
    """Always a new image."""
    image.load()  # This turns a TIFF, and removes its orientation.
    pixels = _shrunk(image, _to_rgb(image))
    if (turn := _turn(image)) is not None:
        pixels = pixels.transpose(turn)
    least = max(_LEAST_SIDE, max(pixels.size) // _MOST_ASPECT)
    if min(pixels.size) >= least:
        return pixels
    page = Image.new("RGB", (max(pixels.width, least), max(pixels.height, least)), "white")
    page.paste(pixels)
    return page


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(str(image.getexif().get(ExifTags.Base.Orientation)))
    except Exception:  # Unreadable EXIF data does not spoil the pixels.
        return None


def _shrunk(image: Image.Image, to_rgb: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """It converts and resizes one strip at a time. Strips overlap by the filter's radius, so no seam shows."""
    width, height = useful_size(image)
    page, scale = Image.new("RGB", (width, height)), image.height / height
    rows, margin = max(int(_STRIP_PIXELS / image.width / scale), 1), math.ceil(_FILTER_RADIUS * scale)
    for row in range(0, height, rows):
        count = min(rows, height - row)
        top, bottom = row * scale, min((row + count) * scale, image.height)
        first, last = max(int(top) - margin, 0), min(math.ceil(bottom) + margin, image.height)
        strip, box = to_rgb(image.crop((0, first, image.width, last))), (0, top - first, image.width, bottom - first)
        page.paste(strip.resize((width, count), box=box) if page.size != image.size else strip.crop(box), (0, row))
    return page


def _to_rgb(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    if image.mode.startswith(("I", "F")):
        from lastword.images.deep_grey import DeepGrey  # NumPy is slow to import.

        return DeepGrey(image).to_rgb
    return _on_white if image.has_transparency_data else lambda strip: strip.convert("RGB")


def _on_white(strip: Image.Image) -> Image.Image:
    """As on paper: dark text would vanish on the usual black."""
    return Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA")).convert("RGB")
