"""Images through libmtmd: how a picture is laid out in a prompt, and the rows that the model reads for it."""

from __future__ import annotations

import ctypes
import logging
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from numpy.typing import NDArray

from lastword.core.errors import LastwordError, SetupError
from lastword.core.lifetime import Lifetime
from lastword.engines.llama import devices, log, usage
from lastword.engines.llama.batch import Encoded, rows_at
from lastword.engines.llama.model import LoadedModel
from lastword.engines.processor import default_threads
from lastword.engines.vision import Scaled, Tile
from lastword.scheduler.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels


_LOG = logging.getLogger(__name__)
_SAMPLE_TOKENS = 64, 256
"""libmtmd measures a smaller image than the largest, so the work buffer's growth is taken from these sizes."""


class _Usage(ctypes.Structure):
    _fields_ = [("devices", usage.Map), ("most_tokens", ctypes.c_int), ("is_indivisible", ctypes.c_bool)]


_get_usage = usage.bound(
    mtmd._libmtmd,
    "_Z21mtmd_get_memory_usagePKc19mtmd_context_params",
    "?mtmd_get_memory_usage@@YA?AUmtmd_memory_usage@@PEBDUmtmd_context_params@@@Z",
    _Usage,
    ctypes.c_char_p,
    mtmd.mtmd_context_params,
)


class _Measured(NamedTuple):
    used: Counter[str]
    """Empty if libmtmd refuses the file or the limits."""
    most_tokens: int
    """-1 if the projector does not vary that."""
    is_indivisible: bool


def _parameters(settings: Settings, least_tokens: int, most_tokens: int) -> Any:
    own, params = settings.projection, mtmd.mtmd_context_params_default()
    params.use_gpu, params.print_timings, params.warmup = own.offloads and own.device != "none", False, False
    if own.device and params.use_gpu:
        params.device = devices.named(own.device).handle
    params.n_threads = settings.threads or default_threads()
    params.flash_attn_type = {"auto": -1, "off": 0, "on": 1}[settings.flash_attention]
    params.image_min_tokens, params.image_max_tokens = least_tokens, most_tokens
    log.attach(mtmd.mtmd_helper_log_set)
    return params


def _measure(settings: Settings, least_tokens: int, most_tokens: int, with_work: bool = False) -> _Measured:
    """No weights are read."""
    assert settings.projection.path
    params = _parameters(settings, least_tokens, most_tokens)
    params.warmup = with_work
    with log.overheard():
        found = _get_usage(bytes(settings.projection.path), params)
    used: Counter[str] = Counter()
    for device, size in found.devices.items(2):
        used[usage.place(device)] += size
    return _Measured(used, found.most_tokens, found.is_indivisible)


class LlamaProjector:
    @staticmethod
    def with_token_limits(settings: Settings) -> Settings:
        """Makes an image's least and most tokens agree, and with a micro-batch if an image must fit one."""
        least, most = settings.projection.least_tokens, settings.projection.most_tokens
        usual = _measure(settings, -1, -1)
        if (limit := usual.most_tokens) <= 0:
            return settings
        if usual.is_indivisible:
            settings = _with_micro_batch(settings, max(least, most))
            limit = min(limit, settings.micro_batch_size, settings.batch_size, settings.context_size or limit)
        if most <= 0 and max(limit, least) != usual.most_tokens:
            most = max(limit, least)
            if most < usual.most_tokens:
                _LOG.info("an image takes at most %d tokens; -ub %d gives it more detail", most, usual.most_tokens)
        if least <= 0 < most and not _measure(settings, least, most).used:  # The projector's own least is higher.
            least = most
        return replace(settings, projection=replace(settings.projection, least_tokens=least, most_tokens=most))

    @staticmethod
    def needs(settings: Settings) -> Counter[str]:
        """The bytes of the weights, and of the work buffer for the largest image, by `usage.place`."""
        own, (few, more) = settings.projection, _SAMPLE_TOKENS
        used, most_tokens, _ = _measure(settings, own.least_tokens, own.most_tokens, with_work=True)
        if most_tokens > more:
            small, large = (_measure(settings, 1, count, with_work=True).used for count in (few, more))
            power = 2 if settings.flash_attention == "off" else 1
            steps = (most_tokens**power - more**power) / (more**power - few**power)
            for name, size in large.items():
                used[name] = max(used[name], size + round((size - small[name]) * steps))
        return used

    def __init__(self, model: LoadedModel, settings: Settings) -> None:
        own = settings.projection
        assert own.path
        params = _parameters(settings, own.least_tokens, own.most_tokens)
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


def _with_micro_batch(settings: Settings, num_tokens: int) -> Settings:
    flag = "--image-max-tokens" if num_tokens == settings.projection.most_tokens else "--image-min-tokens"
    if num_tokens > settings.batch_size:
        raise SetupError(f"{flag} {num_tokens}: this model reads an image in one pass, so it needs -b {num_tokens}")
    if num_tokens > settings.micro_batch_size:
        _LOG.warning("-ub is raised to %d for %s, since this model reads an image in one pass", num_tokens, flag)
    return replace(settings, micro_batch_size=max(settings.micro_batch_size, num_tokens))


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
