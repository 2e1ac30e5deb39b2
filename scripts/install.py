"""Install lastword into .venv, with the versions that its tests were run with.

libllama comes as a wheel from the makers of llama-cpp-python if they have one, and is otherwise compiled. `mlx` without
a back end leaves libllama out, and so needs no compiler.

variables:
  CMAKE_ARGS             more options for llama.cpp's build; setting it means --compile
  LASTWORD_WHEEL_INDEX   a mirror of the makers' wheel indexes
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "llama-cpp-python"
VERSION = re.findall(rf"^{PACKAGE}==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
INDEX = os.environ.get("LASTWORD_WHEEL_INDEX", "https://abetlen.github.io/llama-cpp-python/whl").rstrip("/")
INDEX_SECONDS = 5
PARTS = {"cpu": "cpu", "cuda": "cuda", "metal": "metal", "vulkan": "vulkan", "rocm": "hip"}
"""What ggml calls each back end, in its library's name and in its build option."""
TOOLKITS = {
    "cuda": """NVIDIA's CUDA toolkit, with nvcc on the PATH and a C++ compiler that it supports.
Blackwell GPUs need CUDA 12.8 or later, and a DGX Spark or a GB300 needs 12.9.""",
    "rocm": """ROCm 6.3 or later, with hipBLAS and rocBLAS (AMD's package rocm-hip-sdk).
Set ROCM_PATH unless it is in /opt/rocm.""",
    "vulkan": """glslc, the SPIR-V headers, Vulkan's loader, and its headers of version 1.3.272 or later.
The Vulkan SDK has them all. On Debian or Ubuntu:
    apt install glslc spirv-headers libvulkan-dev
The headers of Debian 12 are too old, so there also take conda-forge's:
    micromamba create -y -p ~/vulkan -c conda-forge libvulkan-headers
    CMAKE_ARGS=-DVulkan_INCLUDE_DIR=$HOME/vulkan/include sh scripts/install.sh vulkan""",
}
CUDA_INDEXES = ((13, 2), (13, 0), (12, 5), (12, 4), (12, 3), (12, 2), (12, 1), (11, 8))
WHEEL_CAPABILITIES = {11: range(60, 90), 12: range(60, 100), 13: range(75, 100)}
"""The GPUs that the makers' wheels have kernels for, by CUDA's major version. Compute capability 8.6 is 86."""
EXTRAS = ("documents", "mlx", "test", "lint")
DESCRIBE = f"""
import importlib.metadata as metadata, json, pathlib, llama_cpp
libraries = [path.name for path in pathlib.Path(llama_cpp.__file__).with_name("lib").iterdir()]
print(json.dumps([metadata.version("{PACKAGE}"), libraries]))
"""


class NoWheel(Exception):
    pass


def say(text: str) -> None:
    print(f"install: {text}", flush=True)


class Environment:
    def __init__(self, folder: Path) -> None:
        self.python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self._record = folder / "libllama-build.txt"
        if not self.python.exists():
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")

    def pip_install(self, *arguments: str, **variables: str) -> bool:
        command = [self.python, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
        return not subprocess.run(command, env=os.environ | variables).returncode

    def parts(self) -> set[str]:
        """The libraries of the installed libllama, such as `mtmd` and `cuda`; none unless it loads and is `VERSION`."""
        found = subprocess.run([self.python, "-c", DESCRIBE], capture_output=True, text=True)
        version, libraries = (None, []) if found.returncode else json.loads(found.stdout.splitlines()[-1])
        return {re.sub(r"^(lib)?(ggml-)?|[-.].*", "", name) for name in libraries} if version == VERSION else set()

    def replace_libllama(self, *arguments: str, record: str | None, **variables: str) -> bool:
        """pip's cache knows nothing of build options, and would hand back the wheel for another back end."""
        replacing = "--no-cache-dir", "--force-reinstall", "--no-deps", f"{PACKAGE}=={VERSION}"
        if worked := self.pip_install(*arguments, *replacing, **variables):
            self._record.write_text(json.dumps(record))
        return worked

    def build_options(self) -> str | None:
        """The CMAKE_ARGS with which this script compiled it, if it did."""
        return json.loads(self._record.read_text()) if self._record.exists() else None


def back_end_of(parts: set[str]) -> str:
    return next((name for name, part in PARTS.items() if name != "cpu" and part in parts), "cpu")


def why_replace(parts: set[str], back_end: str, options: str | None, built_with: str | None) -> str | None:
    if "llama" not in parts:
        return f"{PACKAGE} {VERSION} is not installed, or does not load"
    if back_end_of(parts) != back_end and not options:
        return f"the installed libllama is for {back_end_of(parts)}"
    if "mtmd" not in parts:
        return "the installed libllama lacks libmtmd"
    if options is not None and options != built_with:
        return "the installed libllama was not compiled with these options"
    return None


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout if shutil.which(command[0]) else ""


def gpu_capabilities() -> set[int]:
    said = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return {int(major + minor) for major, minor in re.findall(r"^(\d+)\.(\d)\s*$", said, re.MULTILINE)}


def index_name(back_end: str) -> str:
    info = Path("/proc/cpuinfo")
    if back_end == "cpu" and platform.machine() == "x86_64" and info.exists() and "avx2" not in info.read_text():
        raise NoWheel("the makers' wheel needs AVX2, which this processor lacks")
    if back_end == "rocm":
        return "hip-radeon" if os.name == "nt" else "rocm72"
    if back_end != "cuda":
        return back_end
    for command in (["nvcc", "--version"], ["nvidia-smi"]):
        if found := re.search(r"(?:release|CUDA Version:) (\d+)\.(\d+)", output_of(*command)):
            major, minor = int(found[1]), int(found[2])
            if not (usable := [each for each in CUDA_INDEXES if each[0] == major and each[1] <= minor]):
                raise NoWheel(f"the makers have no wheels for CUDA {major}.{minor}")
            if lacking := gpu_capabilities().difference(WHEEL_CAPABILITIES[major]):
                raise NoWheel(f"the makers' wheel has no kernels for a GPU of compute capability {max(lacking) / 10}")
            return "cu{}{}".format(*usable[0])
    raise NoWheel("neither nvcc nor nvidia-smi tells the version of CUDA")


def listing(url: str) -> str:
    """On a thread, because a socket's timeout does not cover looking up the name."""
    outcome: list[str | Exception] = []

    def fetch() -> None:
        try:
            with urllib.request.urlopen(url, timeout=INDEX_SECONDS) as response:
                outcome.append(response.read().decode(errors="replace"))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    thread.join(INDEX_SECONDS)
    if not outcome or isinstance(outcome[0], Exception):
        raise NoWheel(f"{url} cannot be read ({outcome[0] if outcome else f'silent for {INDEX_SECONDS} seconds'})")
    return outcome[0]


def take_wheel(environment: Environment, back_end: str) -> None:
    index = f"{INDEX}/{index_name(back_end)}"
    if f"llama_cpp_python-{VERSION}-" not in listing(f"{index}/{PACKAGE}/"):
        raise NoWheel(f"{index} has no version {VERSION}")
    say(f"taking the makers' wheel from {index}")
    if not environment.replace_libllama("--only-binary", ":all:", "--index-url", index, record=None):
        raise NoWheel(f"{index} has none for this platform")
    install_lastword(environment, [])  # The bindings do not load without their dependencies.
    if reason := why_replace(environment.parts(), back_end, None, None):
        raise NoWheel(f"the wheel is of no use here: {reason}")


def check_toolkits(arguments: list[str]) -> None:
    """Ends the script, saying what to install, if a GPU back end that these CMake arguments name cannot be built."""
    defined = definitions(arguments)
    wanted = toolkits_of(defined)
    needs = "".join(f"\ninstall: compiling for {name} needs {TOOLKITS[name]}" for name in wanted)
    # Other architectures than this machine's are the user's own choice.
    if "cuda" in wanted and not (defined.get("CMAKE_CUDA_ARCHITECTURES") or os.environ.get("CUDAARCHS")):
        nvcc = defined.get("CMAKE_CUDA_COMPILER") or os.environ.get("CUDACXX") or "nvcc"
        known = set(map(int, re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))))
        if known and (lacking := gpu_capabilities() - known):
            age = "new" if max(lacking) < min(known) else "old"
            sys.exit(f"install: {nvcc} is too {age} for a GPU of compute capability {max(lacking) / 10}{needs}")
    with tempfile.TemporaryDirectory() as build:
        command = ["cmake", "--no-warn-unused-cli", "-S", str(ROOT / "scripts" / "toolkit"), "-B", build, *arguments]
        trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode:
        causes = re.sub(r"CMake Error at \S+ \(message\):\s+", "install: ", trial.stderr)
        sys.exit(re.sub(r"\n+", "\n", causes).strip() + needs)


def definitions(arguments: list[str]) -> dict[str, str]:
    return dict(found.groups() for each in arguments if (found := re.fullmatch(r"(?:-D)?(\w+)(?::\w+)?=(.*)", each)))


def toolkits_of(defined: dict[str, str]) -> list[str]:
    switches = {name: defined.get(f"GGML_{PARTS[name].upper()}", "") for name in TOOLKITS}
    return [name for name, value in switches.items() if value.upper() in ("1", "ON", "TRUE", "YES", "Y")]


def provide_cmake(environment: Environment) -> None:
    """pip fetches its own for the build, but the check of a toolkit comes before that."""
    missing = [] if shutil.which("cmake") else ["cmake"]
    if os.name != "nt" and not shutil.which("make"):
        missing.append("ninja")
        os.environ["CMAKE_GENERATOR"] = "Ninja"
    if missing:
        if not environment.pip_install(*missing):
            sys.exit(f"install: pip could not install {' and '.join(missing)}")
        os.environ["PATH"] += os.pathsep + str(environment.python.parent.absolute())


def compile_libllama(environment: Environment, back_end: str, options: str) -> None:
    compilers = [os.environ.get("CXX", "c++").split()[0], "g++", "clang++"]
    if os.name != "nt" and not any(map(shutil.which, compilers)):
        sys.exit("install: there is no C++ compiler; install build-essential, or Xcode's command line tools")
    own = [f"-DCMAKE_PROJECT_INCLUDE='{(ROOT / 'scripts' / 'libllama.cmake').as_posix()}'"]
    own += ["-DGGML_NATIVE=ON", "-DGGML_RPC=ON", f"-DGGML_{PARTS[back_end].upper()}=ON"]
    arguments = " ".join([*own, options])  # Later ones win.
    if toolkits_of(definitions(words := shlex.split(arguments))):
        provide_cmake(environment)
        check_toolkits(words)
    if not environment.replace_libllama("--no-binary", PACKAGE, record=options, CMAKE_ARGS=arguments):
        sys.exit("install: libllama did not compile")


def install_lastword(environment: Environment, extras: list[str]) -> None:
    project = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    if not environment.pip_install("--constraint", str(ROOT / "constraints.txt"), "--editable", project):
        sys.exit("install: pip could not install lastword")


def install_without_libllama(environment: Environment, extras: list[str]) -> None:
    """A package cannot have an extra that takes a dependency away, so pip is given the others by name."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [each for each in project["dependencies"] if not each.startswith(PACKAGE)]
    wanted += [each for extra in extras for each in project["optional-dependencies"][extra]]
    has_dependencies = environment.pip_install("--constraint", str(ROOT / "constraints.txt"), *wanted)
    if not (has_dependencies and environment.pip_install("--no-deps", "--editable", str(ROOT))):
        sys.exit("install: pip could not install lastword")


def provide_libllama(environment: Environment, back_end: str | None, options: str | None) -> None:
    """`options` are for the compiler, and None if a wheel will do."""
    parts = environment.parts()
    is_mac = sys.platform == "darwin"  # Its builds always have Metal.
    back_end = "metal" if is_mac else back_end or back_end_of(parts)
    if not (reason := why_replace(parts, back_end, options, environment.build_options())):
        say(f"keeping the installed libllama, for {back_end_of(parts)}")
        return
    say(f"{reason}; installing one for {back_end}")
    try:
        if options is not None:
            raise NoWheel("CMAKE_ARGS is set" if options else "--compile was given")
        take_wheel(environment, back_end)
    except NoWheel as cause:
        say(f"compiling libllama, which takes some minutes, because {cause}")
        compile_libllama(environment, back_end, options or "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    meaning = f"one of {', '.join(PARTS)} (default: the installed one, or cpu), and any of {', '.join(EXTRAS)}"
    parser.add_argument("words", nargs="*", metavar="BACK_END_OR_EXTRA", help=meaning)
    parser.add_argument("--compile", action="store_true", help="compile libllama for this very processor")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="default: .venv in the project")
    args = parser.parse_intermixed_args()
    back_ends = [word for word in args.words if word not in EXTRAS]
    if len(back_ends) > 1 or not PARTS.keys() >= set(back_ends):
        parser.error(f"{' '.join(back_ends)}: give {meaning}")
    if back_ends and (back_ends == ["metal"]) != (sys.platform == "darwin") and back_ends != ["cpu"]:
        parser.error("Metal is for Macs, and their only GPU back end")
    if sys.version_info < (3, 11):  # noqa: UP036
        parser.error(f"lastword needs Python 3.11 or later, and this is {platform.python_version()}")
    if "mlx" in args.words and sys.platform != "linux" and (sys.platform, platform.machine()) != ("darwin", "arm64"):
        parser.error("MLX needs Linux, or Apple silicon and a Python that was built for it")
    environment = Environment(args.venv)
    options = os.environ.get("CMAKE_ARGS", "").strip() or ("" if args.compile else None)
    extras = [word for word in args.words if word in EXTRAS]
    if "mlx" in extras and not (back_ends or args.compile or "test" in extras):
        install_without_libllama(environment, extras)
    else:
        provide_libllama(environment, back_ends[0] if back_ends else None, options)
        install_lastword(environment, extras)
    say(f"done; run {environment.python.with_name('lastword')}")


if __name__ == "__main__":
    main()
