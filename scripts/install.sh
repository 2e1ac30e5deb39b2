#!/bin/sh
# Installs lastword into .venv. Arguments: [cpu|cuda|metal|vulkan|rocm] [documents] [mlx] [test] [lint] [--compile].
exec python3 "$(dirname "$0")/install.py" "$@"
