"""The bytes of an image: from base64, from a file, or from the web."""

from __future__ import annotations

import binascii
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from lastword.core.images import MOST_BYTES, TOO_LARGE, Image

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


@dataclass(frozen=True)
class MediaAccess:
    """What the operator lets clients read."""

    folder: Path | None = None
    fetches_urls: bool = False


def is_web_address(source: object) -> bool:
    return isinstance(source, str) and source[:8].lower().startswith(("http://", "https://"))


def download(images: Sequence[Image], access: MediaAccess, fail: Callable[[Image, str], None]) -> dict[Image, bytes]:
    """Those that are named by a web address, all at once. `fail` gets each failure's cause, and may raise."""
    wanted = [image for image in images if is_web_address(image.source)]
    if wanted and access.fetches_urls:
        from lastword.images.fetching import fetch_all

        return fetch_all(wanted, fail)
    for image in wanted:
        fail(image, "no URL is fetched without --media-urls; send the image as base64")
    return {}


def read(source: str | bytes | Path, access: MediaAccess) -> bytes:
    """Raises `ValueError` with the cause."""
    if isinstance(source, Path):
        data = _read_file(source, str(source))
    elif isinstance(source, bytes):
        data = source
    elif source[:7].lower() == "file://":
        data = _read_shared_file(unquote(source[7:]), access.folder)
    else:
        data = _from_base64(source)
    if len(data) > MOST_BYTES:
        raise ValueError(TOO_LARGE)
    if not data:
        raise ValueError("the image is empty")
    return data


def _from_base64(text: str) -> bytes:
    """With or without the head of a data URL, line breaks and padding, and in either alphabet."""
    if text[:5].lower() == "data:":
        head, _, text = text.partition(",")
        if not head.lower().endswith("base64"):
            raise ValueError("a data URL must hold base64")
    if len(text) > 2 * MOST_BYTES:
        raise ValueError(TOO_LARGE)
    try:
        digits = (unquote(text) if "%" in text else text).encode("ascii").translate(_URL_SAFE, b" \t\r\n=")
        return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except ValueError:
        raise ValueError("it is not base64, nor a data:, file: or https: URL") from None


def _read_shared_file(name: str, folder: Path | None) -> bytes:
    if folder is None:
        raise ValueError("no file is read without --media-path; send the image as base64")
    # Links are followed first, so none can lead out. One answer for all failures tells nothing of other folders.
    try:
        path = (folder / name).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        path = folder
    if not (path.is_relative_to(folder) and path.is_file()):
        raise ValueError(f"--media-path has no file {name[:200]!r}")
    return _read_file(path, name)


def _read_file(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror}") from None
