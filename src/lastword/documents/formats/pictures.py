"""Image files. Only their headers are read here."""

from __future__ import annotations

import io
from functools import partial

import pillow_heif
from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from lastword.documents.document import DocumentError, Page
from lastword.documents.limits import check_length
from lastword.images.decoders import picture_of
from lastword.images.formats import FORMATS
from lastword.images.pixels import MOST_PIXELS, check_size

_THUMBNAIL = 1
"""A bit of a TIFF frame's type."""


def pages(data: bytes) -> list[Page]:
    pillow_heif.register_heif_opener()
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise DocumentError("the file is damaged, or is no JPEG, PNG, WebP, GIF, HEIC, AVIF, BMP or TIFF") from None
    except Image.DecompressionBombError:
        raise DocumentError(f"an image may have at most {MOST_PIXELS:,} pixels") from None
    _check_size(image)
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.is_animated:
        return [Page(1, image=lambda: data)]
    found: list[Page] = []
    for index, frame in enumerate(ImageSequence.Iterator(image)):
        check_length(pages=index + 1)
        _check_size(frame)
        if not frame.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL:
            found.append(Page(len(found) + 1, image=partial(_frame, data, image.tag_v2.offset or 0)))
    return found


def png_of(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _check_size(image: Image.Image) -> None:
    try:
        check_size(image)
    except ValueError as error:
        raise DocumentError(str(error)) from None


def _frame(data: bytes, offset: int) -> bytes:
    """The header is pointed at the frame, so that it is decoded as any image is: in a process with limits."""
    size = 8 if b"+" in data[2:4] else 4  # Of the pointer, and of what precedes it. The plus means BigTIFF.
    pointer = offset.to_bytes(size, "little" if data.startswith(b"II") else "big")
    try:
        return png_of(picture_of(b"".join((data[:size], pointer, memoryview(data)[2 * size :]))).decode())
    except ValueError as error:
        raise DocumentError(str(error)) from None
