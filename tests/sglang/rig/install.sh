#!/bin/sh
# Usage: install.sh VENV. The official wheel, what it needs without CUDA, CPU torch and this rig.
# The rig brings a package named sgl_kernel, so keep it out of a GPU's environment.
set -eu
"${PYTHON:-python3}" -m venv "$1"
install="$1/bin/python -m pip install -q --no-compile --no-warn-conflicts"
$install torch==2.13.0 transformers==5.19.0 tokenizers==0.23.2 apache-tvm-ffi==0.1.11 \
    openai==2.8.0 openai-harmony==0.0.4 'meteorjson>=3.13,<4' 'pillow<13' soundfile==0.13.1 \
    sentencepiece==0.2.1 numba==0.65.1 'llguidance<2' aiohttp anthropic blake3 dill einops fastapi \
    gguf jsonschema loguru mistral_common==1.13.1 msgspec ninja partial_json_parser prometheus-client psutil pybase64 \
    pydantic python-dateutil python-multipart pyzmq requests setproctitle uvicorn uvloop \
    watchfiles xxhash zstandard
rm -rf "$1/rig"
cp -r "$(dirname "$0")" "$1/rig"  # build from a copy, to keep this folder clean
$install --no-deps sglang==1.0.1 xgrammar==0.2.9 compressed-tensors==0.18.0 torchvision==0.28.0 \
    triton==3.9.0 "$1/rig"
