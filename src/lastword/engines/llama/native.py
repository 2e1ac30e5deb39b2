"""The functions for aborts and thread pools, which llama-cpp-python does not bind."""

from __future__ import annotations

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp.llama_cpp import _lib

from lastword.engines.llama import ggml

# A wheel holds several copies of ggml. Outside Windows, a search through libllama finds the one that it uses.
_BASE = load_shared_library("ggml-base", ggml.LIBRARY_FOLDER) if sys.platform == "win32" else _lib
_MOST_THREADS = 512

AbortCallback = CFUNCTYPE(None, c_char_p)
set_abort_callback = CFUNCTYPE(c_void_p, AbortCallback)(("ggml_set_abort_callback", _BASE))
attach_pools = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(("llama_attach_threadpool", _lib))


class PoolParameters(ctypes.Structure):
    _fields_ = [
        ("cpumask", c_bool * _MOST_THREADS),
        ("n_threads", c_int),
        ("prio", c_int),
        ("poll", c_uint32),
        ("strict_cpu", c_bool),
        ("paused", c_bool),
    ]


def _of_cpu(name: bytes, result: Any, *arguments: Any) -> Any:
    """The CPU's back end may be a plugin, which is loaded later than this module."""
    return CFUNCTYPE(result, *arguments)(ggml.back_end_function(ggml.back_end_by_name(b"CPU"), name))


def new_pool(parameters: PoolParameters) -> int:
    return int(_of_cpu(b"ggml_threadpool_new", c_void_p, POINTER(PoolParameters))(parameters))


def free_pool(pool: int) -> None:
    _of_cpu(b"ggml_threadpool_free", None, c_void_p)(pool)
