"""Grey of more than 8 bits, which Pillow's own conversion would clip."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_WHITE_IS_ZERO, _UNSIGNED = 0, (1,)
_ROWS = 64


class DeepGrey:
    def __init__(self, image: Image.Image) -> None:
        tags = getattr(image, "tag_v2", {})
        self._is_unsigned = bool(tags) and tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED
        self._transparent = image.info.get("transparency", np.nan)
        self._black, self._white = 0.0, 1.0
        if image.mode.startswith("I;16"):
            self._white = 2.0 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
        else:  # Floats and wide integers have no agreed white, so the brightest value is taken for it.
            for values in self._finite_values(image):
                self._black, self._white = values.min(initial=self._black), values.max(initial=self._white)
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            self._black, self._white = self._white, self._black

    def _finite_values(self, image: Image.Image) -> Iterator[NDArray[Any]]:
        for top in range(0, image.height, _ROWS):
            values = self._values(image.crop((0, top, image.width, min(top + _ROWS, image.height))))
            yield values[np.isfinite(values)]

    def _values(self, strip: Image.Image) -> NDArray[Any]:
        values = np.asarray(strip)
        return (values.view(np.uint32) if strip.mode == "I" and self._is_unsigned else values).astype(float)

    def to_rgb(self, strip: Image.Image) -> Image.Image:
        values = self._values(strip)
        levels = (values - self._black) * (255 / (self._white - self._black))
        levels[np.isnan(values) | (values == self._transparent)] = 255
        return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8)).convert("RGB")
