"""The list of devices, and the plugin that GGML_BACKEND_PATH names. `scripts/test-vulkan.sh` loads a real one."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.servers import LASTWORD

from lastword.engines.llama import ggml


def serve(*flags, **variables):
    command = [*LASTWORD, "serve", "--port", "0", "-t", "1", *flags]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(("name", "cause"), [("absent.so", "No such file"), ("libggml-base.so", "ggml_backend_init")])
@pytest.mark.skipif(sys.platform != "linux", reason="the names and causes are Linux's")
def test_a_plugin_that_does_not_load_stops_the_start(rambler, name, cause):
    ended = serve("-m", rambler, GGML_BACKEND_PATH=str(ggml.LIBRARY_FOLDER / name))
    assert ended.returncode
    assert f"GGML_BACKEND_PATH: {ggml.LIBRARY_FOLDER / name} is not" in ended.stderr
    assert cause in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_lastword_and_libllama_share_one_ggml():
    """With two copies, libmtmd would not see a plugin's device, and would encode images on the CPU."""
    loaded = {Path(each.path).name for each in psutil.Process().memory_maps()}
    assert len([name for name in loaded if name.startswith("libggml.so")]) == 1
