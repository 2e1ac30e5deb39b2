"""What a bug report needs to say of the machine, the flags and the loaded model, as labelled lines."""

from __future__ import annotations

import platform
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import psutil

from lastword import __version__
from lastword.cli.flags.reading import Given
from lastword.cli.flags.table import all_flags
from lastword.engines import Engine
from lastword.engines.local import LocalEngine

Lines = Iterator[tuple[str, str]]
_SHOWN = re.compile(r"(source|engine|placement|fit|rope|embedding|projection|draft\w*|variables)\.|remote\.kind")
"""The flags whose text is shown. Others may hold keys, addresses or prompts."""
_GPU_LIBRARY = re.compile(r"ggml-(cuda|hip|metal|vulkan|sycl|musa|opencl)\.")


def before_loading(given: Given) -> Lines:
    yield "lastword", f"{__version__}, on Python {platform.python_version()}"
    cores, memory = psutil.cpu_count(logical=False), psutil.virtual_memory().total / 2**30
    yield "platform", f"{platform.platform()}, {cores} cores, {memory:.0f} GiB"
    yield "flags", " ".join(dict.fromkeys(_flags(given))) or "none"


def _flags(given: Given) -> Iterator[str]:
    switches = {name for flag in all_flags() for half in flag.halves if not half.value for name in half.spellings}
    for place, value in given.values.items():
        origin, parts = given.origins[place], value if isinstance(value, tuple) else (value,)
        is_shown = _SHOWN.match(place) or isinstance(value, int | float)
        yield origin if origin in switches else f"{origin} {','.join(map(str, parts)) if is_shown else '(hidden)'}"


def after_loading(engine: Engine, log: Sequence[str]) -> Lines:
    if not (back_end := engine.facts.back_end):
        yield "engine", "remote"
    elif back_end.startswith("MLX"):
        yield "build", f"MLX {version('mlx')}, mlx-lm {version('mlx-lm')}"
        yield "layers", f"all in {back_end}"
    else:
        yield from _libllama(back_end, log)
    if isinstance(engine, LocalEngine):
        abilities, settings = engine.abilities, engine.settings
        kind = "attention" if abilities.cuttable else "sliding windows" if abilities.rollback is None else "recurrent"
        yield "memory", f"{kind}; slots: {settings.slots}; tokens: {abilities.pool_size}"


def _libllama(back_end: str, log: Sequence[str]) -> Lines:
    from lastword.engines.llama import devices, ggml

    files = " ".join(path.name for path in ggml.LIBRARY_FOLDER.iterdir())
    built, gpus = sorted(set(_GPU_LIBRARY.findall(files))), devices.gpus()
    kinds = dict.fromkeys([*built, *(gpu.back_end.lower() for gpu in gpus), "cpu"])
    yield "build", f"libllama of llama-cpp-python {version('llama-cpp-python')}, for {', '.join(kinds)}"
    for device in devices.all_devices():
        yield "device", str(device)
    yield "in use", back_end
    # The model comes first, and then a head or a draft model. Each counts its layers from 0.
    for model in re.split(r"(?=layer +0 assigned to device \S+, is_swa)", "\n".join(log))[1:]:
        layers = Counter(re.findall(r"assigned to device (\S+), is_swa", model))
        buffers = defaultdict[str, float](float)
        for name, size in re.findall(r"(\S+) model buffer size = +([\d.]+)", model):
            buffers[name] += float(size)
        places = ", ".join(f"{count} on {device}" for device, count in layers.items())
        yield "layers", f"{places}; weights: {', '.join(f'{mib:.1f} MiB in {name}' for name, mib in buffers.items())}"
    if built and not gpus:
        yield "warning", f"libllama was built for {', '.join(built)} and finds no GPU; see to the driver"
    elif gpus and not any(f"assigned to device {gpu.name}," in line for gpu in gpus for line in log):
        yield "warning", "there is a GPU, and no layer is on it; see -ngl and -dev"


def uses_a_gpu(log: Sequence[str]) -> bool:
    """Even with no layer on it, libllama computes large batches on a device that it names here."""
    return any("using device" in line for line in log)
