"""Images on MLX. mlx-vlm scales and encodes a picture, and mlx-lm's model reads the rows."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lastword.core.errors import SetupError
from lastword.engines.mlx.media import Encoded
from lastword.engines.mlx.network import Network, first_line, weight_bytes
from lastword.engines.vision import Scaled, Tile
from lastword.scheduler.settings import Projection

_SEEING_PARTS = ("vision", "embed_vision", "multi_modal_projector", "connector")
_MOST_TOKENS = 4096
"""As in libmtmd. Qwen's own limit would let a phone's photo take four times as many."""


class _Family(NamedTuple):
    placeholder: str
    """What its processor replaces with a picture's tokens."""
    has_grid: bool = False
    """A picture's cells have positions in two dimensions, and their number follows its size."""
    is_indivisible: bool = False
    """If not, the config may still say so."""
    scales_rows: bool = False
    """mlx-vlm gives rows that are scaled already, and mlx-lm would scale them again."""


_QWEN = _Family("<|vision_start|><|image_pad|><|vision_end|>", has_grid=True)
FAMILIES = {
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe"), _QWEN),
    "gemma3": _Family("<start_of_image>", is_indivisible=True),
    "gemma4": _Family("<|image|>", scales_rows=True),
    "idefics3": _Family("<image>"),
}


class MlxProjector:
    """Its weights stay on disk until `load`. mlx-vlm's own copy of the language model is never read."""

    def __init__(self, folder: Path, model_type: str, network: Network, settings: Projection) -> None:
        if model_type not in FAMILIES:
            raise SetupError(f"on MLX, only these architectures take images: {', '.join(FAMILIES)}")
        try:
            from mlx_vlm.utils import load_model, load_processor
        except ImportError:
            raise SetupError("images on MLX need mlx-vlm; run `sh scripts/install.sh mlx`") from None
        self._family, self._network, self._lock = FAMILIES[model_type], network, threading.Lock()
        try:
            self._model: Any = load_model(folder, lazy=True, trust_remote_code=False)
            self._processor: Any = load_processor(folder, add_detokenizer=False, trust_remote_code=False)
            self._limit_tokens(settings)
            self.scale(Image.new("RGB", (64, 64)))
        except Exception as error:  # Its errors are those of every model's own code.
            raise SetupError(f"mlx-vlm cannot load the half that sees: {first_line(error)}") from error
        self._parts = [part for name, part in self._model.items() if name.startswith(_SEEING_PARTS)]
        if not self.num_bytes:
            raise SetupError("this conversion has no weights for images")
        if self._family.has_grid:
            network.accept_grids()
        for module in self._model.language_model.modules():
            if "embed_tokens" in module:
                module.embed_tokens = network.trunk.embed_tokens

    def _limit_tokens(self, settings: Projection) -> None:
        scaler, least, most = self._processor.image_processor, settings.least_tokens, settings.most_tokens
        if self._family.has_grid:
            area = (scaler.patch_size * scaler.merge_size) ** 2
            usual = min(scaler.max_pixels, _MOST_TOKENS * area)
            scaler.max_pixels = most * area if most > 0 else max(usual, least * area)
            scaler.min_pixels = min(least * area if least > 0 else scaler.min_pixels, scaler.max_pixels)
        elif hasattr(scaler, "max_soft_tokens"):
            scaler.max_soft_tokens = most if most > 0 else max(scaler.max_soft_tokens, least)

    @property
    def num_bytes(self) -> int:
        return sum(map(weight_bytes, self._parts))

    def load(self) -> None:
        mx.eval([part.state for part in self._parts])

    def scale(self, pixels: Image.Image) -> Scaled:
        with self._lock:  # Its tokenizer cannot be shared.
            made = self._processor(images=[pixels], text=[self._family.placeholder], add_special_tokens=False)
        # An array that is still lazy belongs to this thread, and the encoder has another.
        inputs = {name: np.array(value) for name, value in made.items()}
        return _Picture(self, inputs, list(self._pieces(inputs)))

    def _pieces(self, inputs: dict[str, NDArray[Any]]) -> Iterator[int | Tile]:
        """A tile's number is the index of its first cell among the picture's."""
        config, family, index = self._model.config, self._family, 0
        image_token = getattr(config, "image_token_index", None) or config.image_token_id
        is_indivisible = family.is_indivisible or self._network.config.get("use_bidirectional_attention") == "vision"
        for token, run in groupby(inputs["input_ids"][0].tolist()):
            size = positions = len(list(run))
            if family.has_grid:
                positions = int(inputs["image_grid_thw"].max()) // self._processor.image_processor.merge_size
            yield from [Tile(index, size, positions, is_indivisible)] if token == image_token else [token] * size
            index += size

    def project(self, inputs: dict[str, NDArray[Any]]) -> Any:
        """mlx-vlm's features of all cells of a picture, its frame included."""
        features = self._model.get_input_embeddings(**{name: mx.array(value) for name, value in inputs.items()})
        if self._family.scales_rows:
            features.inputs_embeds /= self._network.trunk.embed_scale
        return features


class _Picture:
    def __init__(self, projector: MlxProjector, inputs: dict[str, NDArray[Any]], pieces: list[int | Tile]) -> None:
        self.pieces, self._projector, self._inputs = pieces, projector, inputs

    @cached_property
    def _features(self) -> Any:
        """mlx-vlm encodes all tiles at once."""
        return self._projector.project(self._inputs)

    def encode(self, tile: Tile) -> Encoded:
        features, cells = self._features, slice(tile.number, tile.number + tile.size)
        deeper = features.deepstack_visual_embeds
        rows = mx.stack([features.inputs_embeds[0, cells], *(() if deeper is None else deeper)])
        places = None
        if features.position_ids is not None:
            places = np.array(features.position_ids[:, 0, cells], np.int32)
            places -= places.min()
        return Encoded(np.array(rows.astype(mx.float32)), places)
