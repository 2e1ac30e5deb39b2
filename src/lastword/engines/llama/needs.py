"""How much memory a model would take, found by loading it without its weights."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import llama_cpp

from lastword.core.errors import SetupError
from lastword.engines.fitting import Growth, Needs
from lastword.engines.llama import contents, log, parameters
from lastword.engines.llama.model import ModelHandle
from lastword.scheduler.settings import Placement, Settings

_LAYER = re.compile(r"blk\.(\d+)\.")
_CACHE_LINE = re.compile(r"[:,] size = +([\d.]+) MiB")
_WORK_LINE = re.compile(r"(\S+) compute buffer size = +([\d.]+) MiB")


def measure(path: Path, settings: Settings) -> Needs:
    with log.overheard(), _weightless(path, settings) as model:
        largest = settings.pool_size(model.trained_length())
        sizes = min(settings.fit.least_context, largest), largest
        caches, works = zip(
            *(_buffers(model, parameters.for_generating(model.handle, settings, size)) for size in sizes), strict=True
        )
        num_layers = llama_cpp.llama_model_n_layer(model.handle)
        num_unused = llama_cpp.llama_model_n_layer_nextn(model.handle)
    needs = Needs(largest, num_layers, Growth(sizes, caches), Growth(sizes, works))
    needs.weights += [0] * (num_layers + num_unused + 1)
    needs.experts += [0] * len(needs.weights)
    _add_tensors(needs, contents.tensor_sizes(path), settings.placement)
    return needs


def measure_head(path: Path, settings: Settings, largest: int) -> Needs:
    """`path` is the model's. The result serves only for its total."""
    file = settings.head
    assert file
    sizes, buffers = (min(settings.fit.least_context, largest), largest), []
    with (
        log.overheard(),
        _weightless(path, settings) as model,
        _weightless(file.path, settings.for_draft(largest)) as head,
    ):
        for size in sizes:
            with _context(model, parameters.for_generating(model.handle, settings, size)) as target:
                cache, work = _buffers(head, parameters.for_head(settings, size, target))
            buffers.append((0 if file.kind == "assistant" else cache, work))
        first_layer = llama_cpp.llama_model_n_layer(model.handle)
    tensors = contents.tensor_sizes(file.path)
    if file.path == path:
        tensors = {name: size for name, size in tensors.items() if _layer_of(name) >= first_layer}
    caches, works = zip(*buffers, strict=True)
    return Needs(largest, 0, Growth(sizes, caches), Growth(sizes, works), file_bytes=sum(tensors.values()))


def _layer_of(tensor: str) -> int:
    return int(found[1]) if (found := _LAYER.match(tensor)) else -1


def _weightless(path: Path, settings: Settings) -> closing[ModelHandle]:
    placement = replace(settings.placement, gpu_layers=-2, load_mode="none", checks_tensors=False)
    return closing(ModelHandle(path, replace(settings, placement=placement), no_alloc=True))


@contextmanager
def _context(model: ModelHandle, params: Any) -> Iterator[Any]:
    if not (context := llama_cpp.llama_init_from_model(model.handle, params)):
        raise SetupError(f"a context of {params.n_ctx} tokens cannot be made (see -c): {log.take_error()}")
    try:
        yield context
    finally:
        llama_cpp.llama_free(context)


def _buffers(model: ModelHandle, params: Any) -> tuple[int, int]:
    """The bytes of the whole cache, and of one device's work space. libllama tells them only in its log."""
    with ExitStack() as stack, log.overheard() as lines:
        stack.enter_context(_context(model, params))
    said = "\n".join(lines)
    works = {buffer: float(mib) for buffer, mib in _WORK_LINE.findall(said)}
    on_gpus = [mib for buffer, mib in works.items() if buffer != "CPU" and not buffer.endswith("_Host")]
    cache = sum(map(float, _CACHE_LINE.findall(said)))
    return int(cache * 2**20), int(max(on_gpus or works.values(), default=0) * 2**20)


def _add_tensors(needs: Needs, sizes: dict[str, int], placement: Placement) -> None:
    needs.file_bytes = sum(sizes.values())
    if "output.weight" not in sizes:  # The output layer then gets a copy of the input's table.
        sizes["output.weight"] = sizes.get("token_embd.weight", 0)
    overrides = [(_compiled(pattern), buffer) for pattern, buffer in parameters.all_overrides(placement)]
    for name, size in sizes.items():
        layer = _layer_of(name)
        if buffer := next((buffer for pattern, buffer in overrides if pattern.search(name)), None):
            needs.placed[buffer] = needs.placed.get(buffer, 0) + size
        elif 0 <= layer < needs.num_layers:
            (needs.experts if re.search(parameters.EXPERTS, name) else needs.weights)[layer] += size
        elif name.startswith("output"):
            needs.weights[-1] += size


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise SetupError(f"--override-tensor: --fit cannot read {pattern!r} ({error}); pass --fit off") from None
