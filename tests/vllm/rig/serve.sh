#!/bin/sh
# Usage: serve.sh VENV PORT [more `vllm serve` flags]. Ready when GET /health answers.
set -eu
venv=$1 port=$2
shift 2
set -a
. "$(dirname "$0")/environment"
exec "$venv/bin/vllm" serve "${MODEL:-ibm-granite/granite-4.0-350m}" \
    --host 127.0.0.1 --port "$port" --dtype float32 --enforce-eager \
    --max-model-len 4096 --max-num-seqs 8 --kv-cache-memory-bytes 1G "$@"
