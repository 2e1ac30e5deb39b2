"""The memory that libllama and libmtmd count for each device. They tell it only in C++, as a `std::map`."""

from __future__ import annotations

import ctypes
import sys
from collections import Counter
from collections.abc import Iterator
from ctypes import c_size_t, c_void_p
from typing import Any, NamedTuple

from llama_cpp._ctypes_extensions import load_shared_library

from lastword.engines.llama import ggml

HOST = "CPU"
_HOST_KINDS = (0, 3)
"""The processor, and libraries such as BLAS that work in its memory."""
_GROUP_KIND = 4
"""With `-sm tensor`, one device stands for all. They share the weights and caches, but each has a work buffer."""


class _Layout(NamedTuple):
    """Of a map in a C++ library, in words."""

    size: int
    root: int
    children: tuple[int, int]
    item: int = 4


_IS_WINDOWS = sys.platform == "win32"
_LAYOUTS = {"win32": _Layout(2, 0, (0, 2)), "darwin": _Layout(3, 1, (0, 1))}
_LAYOUT = _LAYOUTS.get(sys.platform, _Layout(6, 2, (2, 3)))


class Map(ctypes.Structure):
    """Its keys and values are whole words. Its few small nodes are never freed."""

    _fields_ = [("words", c_size_t * _LAYOUT.size)]

    def items(self, item_size: int) -> Iterator[list[int]]:
        """Each key with its value, in `item_size` words."""
        root, nothing = self.words[_LAYOUT.root], 0
        if _IS_WINDOWS:  # One node stands for every missing child, and points to the root.
            root, nothing = (c_size_t * 2).from_address(root)[1], root
        nodes = [root]
        while nodes:
            if (address := nodes.pop()) != nothing:
                words = list((c_size_t * (_LAYOUT.item + item_size)).from_address(address))
                nodes += [words[child] for child in _LAYOUT.children]
                yield words[_LAYOUT.item :]


def bound(library: ctypes.CDLL, name: str, windows_name: str, result: Any, *arguments: Any) -> Any:
    """A function of C++, by the names that compilers give it."""
    return ctypes.CFUNCTYPE(result, *arguments)((windows_name if _IS_WINDOWS else name, library))


_breakdown = bound(
    load_shared_library("llama", ggml.LIBRARY_FOLDER),
    "_Z26llama_get_memory_breakdownPK13llama_context",
    "?llama_get_memory_breakdown@@YA?AV?$map@PEAUggml_backend_buffer_type@@Ullama_memory_breakdown_data@@"
    "U?$less@PEAUggml_backend_buffer_type@@@std@@V?$allocator@U?$pair@QEAUggml_backend_buffer_type@@"
    "Ullama_memory_breakdown_data@@@std@@@4@@std@@PEBUllama_context@@@Z",
    Map,
    c_void_p,
)


def place(device: int | None) -> str:
    """The name of the device whose memory that is."""
    return HOST if not device or ggml.device_type(device) in _HOST_KINDS else str(ggml.device_name(device).decode())


def of_context(context: Any, num_devices: int, with_weights: bool = True) -> Counter[str]:
    """The bytes of its caches and work buffers, and of its model's weights, by `place`."""
    used: Counter[str] = Counter()
    for buffer, weights, caches, work in _breakdown(context).items(4):
        device = None if ggml.buffer_type_is_host(buffer) else ggml.buffer_type_device(buffer)
        copies = num_devices if device and ggml.device_type(device) == _GROUP_KIND else 1
        used[place(device)] += weights * with_weights + caches + work * copies
    return used
