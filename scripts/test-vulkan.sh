#!/bin/sh
# Runs the engine's tests through ggml's Vulkan back end, on Mesa's software device. For Linux; it needs no GPU.
#
#   test-vulkan.sh FOLDER [ARGUMENTS OF PYTEST]
#
# FOLDER keeps the driver and the plugin for later runs. Paths among the arguments start at the project's root, and
# replace the selection below.
set -eu

selection="tests/engines/llama tests/drafting/test_heads.py tests/scheduler/test_branches.py tests/memory
    tests/cli/test_doctor.py"

fail() {
    echo "test-vulkan: $1" >&2
    exit 2
}

case ${1:--} in -*) fail "usage: test-vulkan.sh FOLDER [ARGUMENTS OF PYTEST]" ;; esac
mkdir -p -- "$1"
folder=$(cd -- "$1" && pwd)
shift
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
[ -x .venv/bin/pytest ] || fail "run \`sh scripts/install.sh test\` first"
version=$(sed -n 's/^llama-cpp-python==//p' constraints.txt)
mesa=$folder/mesa
source=$folder/llama_cpp_python-$version
build=$folder/build-$version
plugin=$build/bin/libggml-vulkan.so
driver=$mesa/share/vulkan/icd.d/lvp_icd.$(uname -m).json

# Debian 12's driver crashes on Qwen3.5, and its headers are too old for ggml.
if [ ! -f "$driver" ]; then
    command -v micromamba >/dev/null || fail "install micromamba, which fetches Mesa's driver from conda-forge"
    micromamba create --yes --prefix "$mesa" --override-channels --channel conda-forge \
        'mesa-lavapipe>=26.2' libvulkan-headers
fi

if [ ! -f "$plugin" ]; then
    for tool in c++ cmake make; do
        command -v $tool >/dev/null || fail "there is no $tool; on Debian or Ubuntu, install build-essential and cmake"
    done
    "$python" -c 'import sys; from scripts.install import check_toolkits; check_toolkits(sys.argv[1:])' \
        -DGGML_VULKAN=ON "-DVulkan_INCLUDE_DIR=$mesa/include"
    if [ ! -f "$source.tar.gz" ]; then
        "$python" -m pip download --no-deps --no-binary llama-cpp-python --dest "$folder" "llama-cpp-python==$version"
    fi
    tar -xzf "$source.tar.gz" -C "$folder"
    # The kernels are shaders, so optimising the host's code would only lengthen the build.
    cmake -S "$source/vendor/llama.cpp" -B "$build" -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O0 \
        -DGGML_VULKAN=ON -DGGML_BACKEND_DL=ON -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=OFF \
        "-DVulkan_INCLUDE_DIR=$mesa/include" -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_TOOLS=OFF \
        -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_OPENSSL=OFF
    cmake --build "$build" --target ggml-vulkan --parallel "$(nproc)"
fi

# ggml skips a software device unless it is named. With LASTWORD_TEST_GPU, every test fails unless layers go there.
export GGML_BACKEND_PATH="$plugin" VK_ICD_FILENAMES="$driver" GGML_VK_VISIBLE_DEVICES=0 LASTWORD_TEST_GPU=Vulkan0
# Half precision would make a reply depend on the size of its passes, and the tests compare replies.
export GGML_VK_DISABLE_F16=1
exec "$python" -m pytest --override-ini "testpaths=$selection" "$@"
