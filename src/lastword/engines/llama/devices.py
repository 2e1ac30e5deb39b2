"""The devices that this build of libllama can use."""

from __future__ import annotations

import ctypes
import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import llama_cpp

from lastword.core.errors import SetupError
from lastword.engines.llama import ggml, log
from lastword.scheduler.settings import Placement

_GPU, _INTEGRATED_GPU = 1, 2
_NUMA = {"distribute": 1, "isolate": 2, "numactl": 3}
_RPC_SECONDS = 5


@dataclass(frozen=True)
class Device:
    handle: int
    kind: int
    name: str
    description: str
    back_end: str
    buffer_type: int
    buffer_name: str

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        ggml.device_memory(self.handle, free, total)
        return free.value, total.value

    def __str__(self) -> str:
        free, total = self.memory()
        return f"{self.name}: {self.description} ({total >> 20} MiB, {free >> 20} MiB free)"


def start(rpc_servers: Sequence[str] = (), numa: str | None = None) -> None:
    log.attach()
    _start_once()
    if numa:
        llama_cpp.llama_numa_init(_NUMA[numa])
    for server in rpc_servers:
        _add_rpc_server(server)


@cache
def _start_once() -> None:
    if not ggml.device_count():  # This build has plugins, and libllama would look for them in the current folder.
        ggml.load_back_ends(bytes(ggml.LIBRARY_FOLDER))
    if path := os.environ.get("GGML_BACKEND_PATH"):
        _add_plugin(path)
    llama_cpp.llama_backend_init()


def _add_plugin(path: str) -> None:
    """ggml would go on without the plugin, on the CPU. Loading one twice does no harm."""
    with log.overheard() as lines:
        back_end = ggml.load_back_end(os.fsencode(path))
    said = " ".join(lines)
    if not back_end:
        raise SetupError(f"GGML_BACKEND_PATH: {path} is not the file of a ggml back end that loads here: {said}")
    if not ggml.back_end_device_count(back_end) and ggml.back_end_name(back_end) != b"RPC":  # --rpc adds its devices.
        raise SetupError(f"GGML_BACKEND_PATH: {path} finds no device; check the driver, or unset the variable: {said}")


@cache
def _add_rpc_server(server: str) -> None:
    if not (rpc := ggml.back_end_by_name(b"RPC")):
        raise SetupError("--rpc: this libllama was built without RPC; `scripts/install.sh --compile` builds it")
    host, _, port = server.rpartition(":")
    try:  # libllama would end the process.
        socket.create_connection((host, int(port)), _RPC_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise SetupError(f"--rpc: {server} is not the HOST:PORT of a server that answers: {error}") from None
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    ggml.register(signature(ggml.back_end_function(rpc, b"ggml_backend_rpc_add_server"))(server.encode()))


def all_devices() -> list[Device]:
    return [_described(ggml.device_at(index)) for index in range(ggml.device_count())]


def _described(handle: int) -> Device:
    buffer_type = ggml.device_buffer_type(handle)
    return Device(
        handle=handle,
        kind=ggml.device_type(handle),
        name=ggml.device_name(handle).decode(),
        description=ggml.device_description(handle).decode(errors="replace"),
        back_end=ggml.back_end_name(ggml.device_back_end(handle)).decode(),
        buffer_type=buffer_type,
        buffer_name=ggml.buffer_type_name(buffer_type).decode(),
    )


def gpus() -> list[Device]:
    return [device for device in all_devices() if device.kind in (_GPU, _INTEGRATED_GPU)]


def chosen(placement: Placement) -> list[Device]:
    """The GPUs that a model goes to, in libllama's order: remote ones first, and integrated ones as a last resort."""
    found = gpus()
    if placement.devices is None:
        remote = [device for device in found if device.back_end == "RPC"]
        local = [device for device in found if device not in remote]
        local = [device for device in local if device.kind == _GPU] or local
        # A build with two back ends shows the same card twice.
        used = remote + [device for device in local if device.back_end == local[0].back_end]
    else:
        used = [_named(name, found) for name in placement.devices]
    if placement.split_mode != "none" or not used:
        return used
    if placement.main_gpu >= len(used):
        raise SetupError(f"--main-gpu: there is no GPU {placement.main_gpu}; they count from 0 to {len(used) - 1}")
    return [used[placement.main_gpu]]


def _named(name: str, found: Sequence[Device]) -> Device:
    for device in found:
        if device.name.lower() == name.lower():
            return device
    raise SetupError(f"--device: there is no {name!r}; {_list('GPUs', [device.name for device in found])}")


def named(name: str) -> Device:
    return _named(name, all_devices())


def buffer_type(name: str) -> int:
    devices = all_devices()
    for device in devices:
        if name in (device.buffer_name, device.name):
            return device.buffer_type
    raise SetupError(f"--override-tensor: there is no {name!r}; {_list('buffers', [each.name for each in devices])}")


def _list(what: str, names: Sequence[str]) -> str:
    return f"the {what} are {', '.join(names)}" if names else "libllama finds no GPU (see scripts/install.sh)"


def cpu_features() -> list[str]:
    """The instruction sets that libllama's CPU code uses."""
    info = llama_cpp.llama_print_system_info().decode(errors="replace")
    return re.findall(r"\b(\w+) = 1\b", info.partition("CPU : ")[2].partition(" : ")[0])
