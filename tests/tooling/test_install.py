"""How the install script gets libllama. The makers' index is played by a server on loopback."""

import runpy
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
