"""What every kind of file is read as."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lastword.core.errors import RequestError


class DocumentError(RequestError):
    """One document cannot be read. The others go on."""


class Page(NamedTuple):
    number: int
    """From 1. A format without pages has one."""
    text: str = ""
    image: Callable[[], bytes] | None = None
    """For a scan or a picture, which has no text: makes an image file of it. May raise `DocumentError`."""


class Document(NamedTuple):
    source: str
    """Its path as the user gave it, and for a row of a table `:` and the row's number."""
    digest: str
    """Of its content. Empty if that could not be read."""
    read: Callable[[], list[Page]]
    """At least one page with text or an image. May raise `DocumentError`."""
