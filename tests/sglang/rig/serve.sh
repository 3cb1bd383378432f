#!/bin/sh
# Usage: serve.sh VENV PORT [more SGLang flags]. Ready when GET /health answers.
set -eu
venv=$(cd "$1" && pwd) port=$2
shift 2
set -a
. "$(dirname "$0")/environment"
PATH="$venv/bin:$PATH"  # NGRAM builds its module with this ninja.
SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE="file://$(mktemp -u)"  # so that no rendezvous port opens
model=${MODEL:-ibm-granite/granite-4.0-350m}
folder=$model  # Given a name, each of SGLang's processes retries each file that the hub lacks.
[ -d "$model" ] || folder=$(python -c 'import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1]))' "$model")
exec python -m sglang.launch_server --model-path "$folder" --served-model-name "$model" \
    --host 127.0.0.1 --port "$port" --device cpu --dtype float32 \
    --prefill-attention-backend intel_amx --decode-attention-backend intel_amx \
    --disable-prefill-cuda-graph --disable-decode-cuda-graph --sleep-on-idle \
    --max-total-tokens 16384 --context-length 4096 --max-running-requests 8 "$@"
