"""Images through libmtmd: how a picture is laid out in a prompt, and the rows that the model reads for it."""

from __future__ import annotations

import ctypes
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from numpy.typing import NDArray

from lastword.core.errors import LastwordError, SetupError
from lastword.core.lifetime import Lifetime
from lastword.engines.llama import devices, log
from lastword.engines.llama.batch import Encoded, rows_at
from lastword.engines.llama.model import LoadedModel
from lastword.engines.processor import default_threads
from lastword.engines.vision import Scaled, Tile
from lastword.scheduler.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels


class LlamaProjector:
    def __init__(self, model: LoadedModel, settings: Settings) -> None:
        own = settings.projection
        assert own.path
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.print_timings, params.warmup = own.offloads and own.device != "none", False, False
        if own.device and params.use_gpu:
            params.device = devices.named(own.device).handle
        params.n_threads = settings.threads or default_threads()
        params.flash_attn_type = {"auto": -1, "off": 0, "on": 1}[settings.flash_attention]
        params.image_min_tokens, params.image_max_tokens = own.least_tokens, own.most_tokens
        log.attach(mtmd.mtmd_helper_log_set)
        if not (context := mtmd.mtmd_init_from_file(bytes(own.path), model.handle, params)):
            raise SetupError(f"{own.path}: it is no projector for this model: {log.take_error()}")
        self._context: Any = context
        self._lifetime, self._model_lifetime = Lifetime(partial(mtmd.mtmd_free, context)), model.lifetime
        if not mtmd.mtmd_support_vision(context):
            self._lifetime.close()
            raise SetupError(f"{own.path}: it is a projector for sound, which is not supported; pass --no-mmproj")
        self._row_size = llama_cpp.llama_model_n_embd_inp(model.handle)

    def scale(self, pixels: Pixels) -> Scaled:
        with self._lifetime, self._model_lifetime:
            return _Chunks(self._context, pixels, self._row_size)

    def close(self) -> None:
        self._lifetime.close()


class _Chunks:
    """What libmtmd makes of one picture: runs of tokens, and tiles of scaled pixels."""

    def __init__(self, context: Any, pixels: Pixels, row_size: int) -> None:
        self._context, self._row_size = context, row_size
        self._handle: Any = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, self._handle)
        rgb, marker = ctypes.c_char_p(pixels.tobytes()), mtmd.mtmd_default_marker()
        bitmap = mtmd.mtmd_bitmap_init(*pixels.size, ctypes.cast(rgb, ctypes.POINTER(ctypes.c_uint8)))
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        failed = mtmd.mtmd_tokenize(context, self._handle, ctypes.byref(text), (ctypes.c_void_p * 1)(bitmap), 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            raise ValueError(f"the projector cannot take it: {log.take_error()}")
        count = mtmd.mtmd_input_chunks_size(self._handle)
        self.pieces = [piece for number in range(count) for piece in self._pieces(number)]

    def _pieces(self, number: int) -> list[int | Tile]:
        chunk: Any = mtmd.mtmd_input_chunks_get(self._handle, number)
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            tokens: Any = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count := ctypes.c_size_t()))
            return list(tokens[: count.value])
        size, positions = mtmd.mtmd_input_chunk_get_n_tokens(chunk), mtmd.mtmd_input_chunk_get_n_pos(chunk)
        return [Tile(number, size, positions, mtmd.mtmd_decode_use_non_causal(self._context, chunk))]

    def encode(self, tile: Tile) -> Encoded:
        chunk: Any = mtmd.mtmd_input_chunks_get(self._handle, tile.number)
        if mtmd.mtmd_encode_chunk(self._context, chunk):
            raise LastwordError(f"an image could not be encoded: {log.take_error()}")
        rows = rows_at(mtmd.mtmd_get_output_embd(self._context), tile.size, self._row_size).copy()
        places = self._places(chunk, tile.size, 0)
        return Encoded(rows, places, self._places(chunk, tile.size, 1) - places)

    def _places(self, chunk: Any, size: int, start: int) -> NDArray[np.int32]:
        if not mtmd.mtmd_decode_use_mrope(self._context):
            return np.arange(start, start + size, dtype=np.int32)[None]
        image: Any = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
        places = (mtmd.mtmd_image_tokens_get_decoder_pos(image, start, index) for index in range(size))
        return np.array([(place.t, place.y, place.x, place.z) for place in places], np.int32).T
