"""How the install script gets libllama. The makers' index is played by a server on loopback."""

import os
import runpy
import shlex
import shutil
import socket
import sysconfig
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "install.py"
DEPENDENCIES = ("numpy*", "diskcache", "jinja2", "markupsafe", "typing_extensions.py")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """It has one wheel, for the CPU, packed from the installed package."""
    root, package = tmp_path_factory.mktemp("index"), metadata.distribution("llama-cpp-python")
    (folder := root / "cpu" / "llama-cpp-python").mkdir(parents=True)
    with zipfile.ZipFile(folder / f"llama_cpp_python-{package.version}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            if file.parts[0].startswith("llama_cpp") and file.suffix != ".pyc":
                wheel.write(file.locate(), str(file))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def script(index, compiled):
    """Its names. Compiling takes minutes and dependencies take a download, so those two steps are replaced."""

    def link_dependencies(environment, extras):
        [site] = environment.python.parent.parent.glob("lib/*/site-packages")
        for path in (path for name in DEPENDENCIES for path in Path(sysconfig.get_path("purelib")).glob(name)):
            (site / path.name).symlink_to(path)

    names = runpy.run_path(str(SCRIPT))["main"].__globals__
    names.update(INDEX=index, install_lastword=link_dependencies)
    names.update(compile_libllama=lambda _, back_end, options: compiled.append((back_end, options)))
    return names


def test_a_wheel_is_taken_kept_and_replaced_for_another_back_end(index, tmp_path, capsys):
    install = script(index, compiled := [])
    provide = partial(install["provide_libllama"], environment := install["Environment"](tmp_path))
    provide("cpu", None)
    assert f"taking the makers' wheel from {index}/cpu" in capsys.readouterr().out
    assert environment.parts() >= {"llama", "mtmd", "cpu"}
    provide(None, None)
    assert (capsys.readouterr().out, compiled) == ("install: keeping the installed libllama, for cpu\n", [])

    provide("vulkan", None)
    assert "the installed libllama is for cpu; installing one for vulkan" in capsys.readouterr().out
    provide(None, "-DGGML_CUDA=on")
    assert "because CMAKE_ARGS is set" in capsys.readouterr().out
    assert compiled == [("vulkan", ""), ("cpu", "-DGGML_CUDA=on")]

    for library in tmp_path.rglob("libmtmd*"):
        library.unlink()
    install["INDEX"] += "/nothing"
    provide(None, None)
    assert "lacks libmtmd" in capsys.readouterr().out
    assert compiled[2:] == [("cpu", "")]


def test_an_index_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        install = script(f"http://127.0.0.1:{silent.getsockname()[1]}", [])
        install["INDEX_SECONDS"] = 0.2
        with pytest.raises(install["NoWheel"], match="cannot be read"):
            install["take_wheel"](None, "vulkan")


def test_mlx_alone_leaves_libllama_out(tmp_path, monkeypatch):
    install, commands = script("", compiled := []), []
    install["Environment"].pip_install = lambda _, *arguments: commands.append(arguments) or True
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").touch()
    monkeypatch.setattr("sys.argv", ["install.py", "mlx", "--venv", str(tmp_path)])
    install["main"]()
    dependencies, project = (" ".join(command) for command in commands)
    assert all(name in dependencies for name in ("mlx-lm", "llguidance"))
    assert "llama-cpp" not in dependencies
    assert project.startswith("--no-deps")
    assert not compiled


def program(folder, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def nvidia(tmp_path, monkeypatch):
    """Puts a toolkit and a driver on the PATH that answer as NVIDIA's do."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("CUDACXX", "CUDAARCHS"):
        monkeypatch.delenv(name, raising=False)

    def provide(release, capabilities, architectures=()):
        listing = " ".join(f"compute_{each}" for each in architectures)
        program(tmp_path, "nvcc", f'[ "$1" = --version ] && echo "release {release}," || printf "%s\\n" {listing}')
        program(tmp_path, "nvidia-smi", f'[ "$1" = --query-gpu=compute_cap ] && printf "%s\\n" {capabilities}')

    return provide


@pytest.mark.parametrize(
    ("release", "capabilities", "name"),
    [
        ("12.8", "8.9", "cu125"),
        ("13.0", "9.0", "cu130"),
        ("12.4", "'[N/A]'", "cu124"),
        ("12.8", "8.6 12.0", None),
        ("13.0", "12.1", None),
        ("13.0", "6.1", None),
        ("11.8", "9.0", None),
    ],
)
def test_a_wheel_is_only_for_gpus_that_it_has_kernels_for(nvidia, release, capabilities, name):
    nvidia(release, capabilities)
    install = script("", [])
    if name:
        assert install["index_name"]("cuda") == name
    else:
        with pytest.raises(install["NoWheel"], match=f"compute capability {capabilities.split()[-1]}"):
            install["index_name"]("cuda")


def refusal(back_end, options=""):
    """The real step, which must end before it needs an environment to compile in."""
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(SCRIPT))["compile_libllama"](None, back_end, options)
    return str(ended.value)


needs_build_tools = pytest.mark.skipif(
    not all(map(shutil.which, ["c++", "cmake", "make"])), reason="c++, cmake or make is missing"
)


@needs_build_tools
@pytest.mark.parametrize(
    ("capability", "architectures", "age"), [("12.1", (50, 90, 100, 120), "old"), ("6.1", (75, 121), "new")]
)
def test_a_toolkit_that_does_not_know_the_gpu_is_refused(nvidia, capability, architectures, age):
    nvidia("12.8", capability, architectures)
    assert f"nvcc is too {age} for a GPU of compute capability {capability}" in refusal("cuda")


@needs_build_tools
def test_vulkans_parts_are_checked_before_the_compile(tmp_path):
    (headers := tmp_path / "my headers" / "vulkan").mkdir(parents=True)
    (headers / "vulkan.hpp").touch()
    (headers / "vulkan_core.h").write_text("#define VK_HEADER_VERSION 239\n")
    (package := tmp_path / "spirv").mkdir()
    (package / "SPIRV-HeadersConfig.cmake").touch()
    options = f"-DGGML_VULKAN=on '-DVulkan_INCLUDE_DIR={headers.parent}' -DSPIRV-Headers_DIR={package}"
    tools = f"-DVulkan_GLSLC_EXECUTABLE={package} -DVulkan_LIBRARY={package}"
    said = refusal("cpu", f"{options} -DVulkan_GLSLC_EXECUTABLE={tmp_path}/glslc -DVulkan_LIBRARY={package}")
    assert all(part in said for part in ("headers are too old", "shader compiler, is missing", "libvulkan-headers"))
    assert "loader is missing" not in said

    (headers / "vulkan_core.h").write_text("struct VkLayerSettingEXT {};\n")
    script("", [])["check_toolkits"](shlex.split(f"{options} {tools}"))


@needs_build_tools
def test_an_old_rocm_is_refused(tmp_path, monkeypatch):
    for name in ("hip", "hipblas", "rocblas"):
        (tmp_path / f"{name}-config.cmake").write_text(f"set({name}_VERSION 5.7.1)")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert refusal("rocm").startswith("install: ROCm is too old: version 5.7.1\ninstall: compiling for rocm needs")
