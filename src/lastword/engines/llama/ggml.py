"""The few functions of ggml that lastword calls. llama-cpp-python binds none of them."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp.llama_cpp import _base_path, _lib

LIBRARY_FOLDER = _base_path
if sys.platform == "win32":
    _REGISTRY, _BASE = (load_shared_library(name, LIBRARY_FOLDER) for name in ("ggml", "ggml-base"))
else:
    # Names are also sought in libllama's dependencies. A wheel holds copies of ggml in place of links, and a copy that
    # is loaded by its file name has a list of devices that libllama and libmtmd never see.
    _REGISTRY = _BASE = _lib


class FileParameters(ctypes.Structure):
    _fields_ = [("no_alloc", c_bool), ("context", c_void_p)]


def _bound(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


load_back_ends = _bound(_REGISTRY, "ggml_backend_load_all_from_path", None, c_char_p)
load_back_end = _bound(_REGISTRY, "ggml_backend_load", c_void_p, c_char_p)
register = _bound(_REGISTRY, "ggml_backend_register", None, c_void_p)
back_end_by_name = _bound(_REGISTRY, "ggml_backend_reg_by_name", c_void_p, c_char_p)
back_end_name = _bound(_BASE, "ggml_backend_reg_name", c_char_p, c_void_p)
back_end_device_count = _bound(_BASE, "ggml_backend_reg_dev_count", c_size_t, c_void_p)
back_end_function = _bound(_BASE, "ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)

device_count = _bound(_REGISTRY, "ggml_backend_dev_count", c_size_t)
device_at = _bound(_REGISTRY, "ggml_backend_dev_get", c_void_p, c_size_t)
device_name = _bound(_BASE, "ggml_backend_dev_name", c_char_p, c_void_p)
device_description = _bound(_BASE, "ggml_backend_dev_description", c_char_p, c_void_p)
device_type = _bound(_BASE, "ggml_backend_dev_type", c_int, c_void_p)
device_memory = _bound(_BASE, "ggml_backend_dev_memory", None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
device_back_end = _bound(_BASE, "ggml_backend_dev_backend_reg", c_void_p, c_void_p)
device_buffer_type = _bound(_BASE, "ggml_backend_dev_buffer_type", c_void_p, c_void_p)
buffer_type_name = _bound(_BASE, "ggml_backend_buft_name", c_char_p, c_void_p)
buffer_type_device = _bound(_BASE, "ggml_backend_buft_get_device", c_void_p, c_void_p)
buffer_type_is_host = _bound(_BASE, "ggml_backend_buft_is_host", c_bool, c_void_p)

open_file = _bound(_BASE, "gguf_init_from_file", c_void_p, c_char_p, FileParameters)
close_file = _bound(_BASE, "gguf_free", None, c_void_p)
tensor_count = _bound(_BASE, "gguf_get_n_tensors", c_int64, c_void_p)
tensor_name = _bound(_BASE, "gguf_get_tensor_name", c_char_p, c_void_p, c_int64)
tensor_size = _bound(_BASE, "gguf_get_tensor_size", c_size_t, c_void_p, c_int64)
find_tensor = _bound(_BASE, "gguf_find_tensor", c_int64, c_void_p, c_char_p)
tensor_shape = _bound(_BASE, "gguf_get_tensor_ne", POINTER(c_int64), c_void_p, c_int64)
tensor_type = _bound(_BASE, "gguf_get_tensor_type", c_int, c_void_p, c_int64)
tensor_offset = _bound(_BASE, "gguf_get_tensor_offset", c_size_t, c_void_p, c_int64)
data_offset = _bound(_BASE, "gguf_get_data_offset", c_size_t, c_void_p)
find_key = _bound(_BASE, "gguf_find_key", c_int64, c_void_p, c_char_p)
value_type = _bound(_BASE, "gguf_get_kv_type", c_int, c_void_p, c_int64)
text_value = _bound(_BASE, "gguf_get_val_str", c_char_p, c_void_p, c_int64)
bool_value = _bound(_BASE, "gguf_get_val_bool", c_bool, c_void_p, c_int64)
array_size = _bound(_BASE, "gguf_get_arr_n", c_size_t, c_void_p, c_int64)
array_type = _bound(_BASE, "gguf_get_arr_type", c_int, c_void_p, c_int64)
array_of_int32 = _bound(_BASE, "gguf_get_arr_data", POINTER(ctypes.c_int32), c_void_p, c_int64)
count_value = _bound(_BASE, "gguf_get_val_u32", ctypes.c_uint32, c_void_p, c_int64)
