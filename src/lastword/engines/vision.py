"""Lay pictures out as spans, and encode each span once, off the engine's thread."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from math import sqrt
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cachetools import LRUCache

from lastword.core.cells import Span
from lastword.core.images import Picture
from lastword.memory.backend import Abilities
from lastword.scheduler.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

_KEPT_LAYOUTS = 4096
_CELL_PIXELS = 64 * 64
"""More than a projector puts into one cell, so that it shrinks a picture with this many for each cell."""


class Tile(NamedTuple):
    """A part of a picture that becomes one `Span`. The fields mean what they do in `Span`."""

    number: int
    size: int
    positions: int
    is_indivisible: bool


class Encoded(Protocol):
    """A tile's embeddings, as a back end takes them."""

    @property
    def num_bytes(self) -> int: ...


class Scaled(Protocol):
    """A picture, resized and cut into tiles for a projector."""

    pieces: list[int | Tile]
    """The picture's tiles and the marker tokens around them, in prompt order."""

    def encode(self, tile: Tile) -> Encoded:
        """Only the encoder's thread calls this."""


class Projector(Protocol):
    def scale(self, pixels: Pixels) -> Scaled:
        """Any thread may call this. A `ValueError` says what is wrong with the picture."""


class CachedVision:
    def __init__(self, projector: Projector, abilities: Abilities, settings: Settings) -> None:
        self.num_encoded = 0
        self._projector = projector
        self._largest_whole = min(abilities.micro_batch_size or abilities.pass_size, abilities.pass_size)
        self._lock = threading.Lock()
        self._layouts: LRUCache[bytes, Sequence[int | Tile]] = LRUCache(_KEPT_LAYOUTS)
        self._scaled: LRUCache[bytes, Scaled] = LRUCache(settings.slots + 1)
        """Pictures that wait for the encoder. Each takes tens of megabytes, so only a few are kept."""
        most_bytes = settings.projection.cache_mib << 20
        self._encoded: LRUCache[tuple[bytes, int], Encoded] = LRUCache(most_bytes, lambda each: each.num_bytes)
        self._encoder = ThreadPoolExecutor(1, "lastword-projector")

    def layout(self, picture: Picture) -> Sequence[int | Span]:
        with self._lock:
            pieces = self._layouts.get(picture.digest)
        if pieces is None:
            pieces = self._scale(picture).pieces
            with self._lock:
                if picture.is_cached:
                    self._layouts[picture.digest] = pieces
        return [self._span(picture, piece) if isinstance(piece, Tile) else piece for piece in pieces]

    def _scale(self, picture: Picture) -> Scaled:
        with self._lock:
            scaled = self._scaled.get(picture.digest)
        scaled = scaled or self._scale_to_fit(picture.decode())
        with self._lock:
            self._scaled[picture.digest] = scaled
        return scaled

    def _scale_to_fit(self, pixels: Pixels) -> Scaled:
        """A projector can pass its own maximum when it enlarges a picture, or when the picture is very narrow."""
        scaled = self._projector.scale(pixels)
        if not any(map(self._is_too_large, scaled.pieces)):
            return scaled
        most = self._largest_whole
        aspect, area = min(max(pixels.width / pixels.height, 1 / most), most), most * _CELL_PIXELS
        return self._projector.scale(pixels.resize((round(sqrt(area * aspect)), round(sqrt(area / aspect)))))

    def _is_too_large(self, piece: int | Tile) -> bool:
        return isinstance(piece, Tile) and piece.is_indivisible and piece.size > self._largest_whole

    def _span(self, picture: Picture, tile: Tile) -> Span:
        if self._is_too_large(tile):
            raise ValueError(f"its {tile.size} tokens must fit one pass; raise -ub and -b, or lower --image-max-tokens")
        digest = hashlib.sha256(picture.digest + tile.number.to_bytes(4)).digest()[:16]
        return Span(0, tile.size, tile.positions, digest, partial(self._encode, picture, tile), tile.is_indivisible)

    def _cached(self, picture: Picture, tile: Tile) -> Encoded | None:
        with self._lock:
            return self._encoded.get((picture.digest, tile.number))

    def _encode(self, picture: Picture, tile: Tile) -> Future[Encoded]:
        if (cached := self._cached(picture, tile)) is None:
            return self._encoder.submit(self._encode_now, picture, tile)
        ready: Future[Encoded] = Future()
        ready.set_result(cached)
        return ready

    def _encode_now(self, picture: Picture, tile: Tile) -> Encoded:
        if cached := self._cached(picture, tile):  # Another request had this tile encoded first.
            return cached
        encoded = self._scale(picture).encode(tile)
        self.num_encoded += 1
        with self._lock:
            if picture.is_cached and encoded.num_bytes <= self._encoded.maxsize:
                self._encoded[picture.digest, tile.number] = encoded
        return encoded

    def close(self) -> None:
        self._encoder.shutdown(cancel_futures=True)
