"""Decode an image file. This module is the program of the processes that `decoders.py` starts."""

from __future__ import annotations

import io
import struct
import sys
import zlib

import pillow_heif
from PIL import Image, UnidentifiedImageError

from lastword.images.pixels import MOST_PIXELS, check_size, upright_rgb, useful_size

HEAD = struct.Struct("3I")
"""Before each file and reply: a width, a height and the bytes that follow. With no size, a reply is an error."""
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "BMP", "TIFF")
_PNG, _TIFF = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_ODD_TIFF = "this kind of TIFF cannot be read; save it as a PNG"


class _Refusal(ValueError):
    """A cause that is not damage."""


def decoded(data: bytes) -> Image.Image:
    """Raises `ValueError` with the cause."""
    try:
        return _decoded(data)
    except ValueError:
        if (bare := _without_metadata(data)) == data:
            raise
    return _decoded(bare)


def _decoded(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        _check_header(image, data)
        image.draft(None, useful_size(image, 1 / 4))  # A JPEG can be decoded at a fraction of its size.
        return upright_rgb(image)
    except _Refusal:
        raise
    except UnidentifiedImageError:
        if b"%PDF-" in data[:1024]:
            raise ValueError("it is a PDF; send its text, or an image of each page") from None
        unknown = "it is no JPEG, PNG, WebP, GIF, HEIC, AVIF, BMP or TIFF image"
        raise ValueError(_ODD_TIFF if data.startswith(_TIFF) else unknown) from None
    except Image.DecompressionBombError:
        raise ValueError(f"an image may have at most {MOST_PIXELS:,} pixels") from None
    except Exception as error:  # Each format's reader has errors of its own.
        raise ValueError(f"the image is damaged: {error}") from None


def _check_header(image: Image.Image, data: bytes) -> None:
    try:
        check_size(image)
    except ValueError as error:
        raise _Refusal(error) from None
    if data.startswith(b"MM") and image.mode in ("I", "F") and image.info.get("compression") != "raw":
        raise _Refusal(_ODD_TIFF)  # Pillow would swap the bytes that libtiff has already swapped.


def _without_metadata(data: bytes) -> bytes:
    """The readers of PNG and AVIF give up on a whole file if its metadata is large or faulty."""
    if data[4:8] == b"ftyp":
        return data.replace(b"\0\0Exif", b"\0\0skip", 1)  # An item of an unknown type is passed over.
    if not data.startswith(_PNG):
        return data
    kept, start = bytearray(_PNG), len(_PNG)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        kind, checksum = data[start + 4 : start + 8], int.from_bytes(data[end - 4 : end])
        if kind in _NEEDED_CHUNKS or (kind == b"eXIf" and zlib.crc32(data[start + 4 : end - 4]) == checksum):
            kept += data[start:end]
        start = end
    return bytes(kept)


def _serve() -> None:
    pillow_heif.register_heif_opener()
    files, replies = sys.stdin.buffer, sys.stdout.buffer
    while head := files.read(HEAD.size):
        size, reply = _reply(files.read(HEAD.unpack(head)[-1]))
        replies.writelines((HEAD.pack(*size, len(reply)), reply))
        del reply
        replies.flush()


def _reply(data: bytes) -> tuple[tuple[int, int], bytes]:
    try:
        pixels = decoded(data)
    except ValueError as error:
        return (0, 0), str(error).encode(errors="replace")
    return pixels.size, pixels.tobytes()


if __name__ == "__main__":
    _serve()
