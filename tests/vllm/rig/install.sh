#!/bin/sh
# Usage: install.sh VENV. The official wheel, its non-CUDA requirements, CPU torch and this rig.
set -eu
"${PYTHON:-python3}" -m venv "$1"
python="$1/bin/python"
"$python" -m pip install -q --no-compile --no-deps vllm==0.36.0
"$python" - > "$1/requirements.txt" <<'PY'
from importlib.metadata import requires

gpu_only = ("torch", "pynv", "flashinfer", "tilelang", "nvidia", "nvtx", "fastsafetensors",
            "instanttensor", "quack", "tokenspeed", "humming")
print("torch==2.13.0", "triton==3.9.0", sep="\n")
for line in requires("vllm"):
    if "extra ==" not in line and not line.lower().startswith(gpu_only):
        print(line)
PY
"$python" -m pip install -q --no-compile --no-warn-conflicts -r "$1/requirements.txt"
rm -rf "$1/rig"
cp -r "$(dirname "$0")" "$1/rig"  # build from a copy, to keep this folder clean
"$python" -m pip install -q --no-deps "$1/rig"
