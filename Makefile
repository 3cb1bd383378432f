PYTHON ?= python3
BIN := .venv/bin
# The build of torch that the tests run on. The package itself takes any recent one.
TORCH ?= torch==2.13.0
MODEL ?= ibm-granite/granite-4.0-350m

VLLM := .venv-vllm
SGLANG := .venv-sglang
# Each runs a module in a server's environment, on the CPU and with telemetry off.
IN_VLLM := set -a && . tests/vllm/rig/environment && $(VLLM)/bin/python -m
IN_SGLANG := set -a && . tests/sglang/rig/environment && $(SGLANG)/bin/python -m
# Leaves out the tests that start servers of their own.
SHARED := --ignore-glob '*/test_setups.py' --ignore tests/servers/test_thinking.py

.PHONY: demo test lint conformance bench bench-gpu
.PHONY: serve-vllm test-vllm test-vllm-shared bench-vllm serve-sglang test-sglang test-sglang-shared bench-sglang

demo: .venv/ready
	$(BIN)/constrained generate --model $(MODEL) --tools examples/tools.json \
		"What is the weather in Oslo and in Lima, in celsius? Also convert 250 USD to EUR."

test: .venv/ready
	$(BIN)/pytest -q -n 2

serve-vllm: $(VLLM)/ready
	MODEL=$(MODEL) tests/vllm/rig/serve.sh $(VLLM) $(or $(PORT),18000) \
		--structured-outputs-config.backend constrained --enable-auto-tool-choice --tool-call-parser constrained $(FLAGS)

test-vllm: $(VLLM)/ready
	$(IN_VLLM) pytest -q tests/servers tests/vllm

test-vllm-shared: $(VLLM)/ready
	$(IN_VLLM) pytest -q tests/servers tests/vllm $(SHARED)

serve-sglang: $(SGLANG)/ready
	MODEL=$(MODEL) tests/sglang/rig/serve.sh $(SGLANG) $(or $(PORT),18100) \
		--grammar-backend constrained --tool-call-parser constrained $(FLAGS)

test-sglang: $(SGLANG)/ready
	$(IN_SGLANG) pytest -q tests/servers tests/sglang

test-sglang-shared: $(SGLANG)/ready
	$(IN_SGLANG) pytest -q tests/servers tests/sglang $(SHARED)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance: .venv/ready
	$(BIN)/python -m tests.conformance $(or $(DATA),$(error set DATA to the folder with cases/, formats/ and data/))
	$(BIN)/python -m tests.schema_conformance $(DATA)/data

NEEDS_BFCL = $(or $(BFCL),$(error set BFCL to the file of requests))
NEEDS_SCHEMAS = $(or $(SCHEMAS),$(error set SCHEMAS to the file of schemas))

bench: .venv/ready $(VLLM)/ready $(SGLANG)/ready
	$(BIN)/python -m benchmarks $(NEEDS_BFCL) $(NEEDS_SCHEMAS)

bench-vllm: $(VLLM)/ready
	$(IN_VLLM) benchmarks.vllm_manager $(NEEDS_BFCL)
	$(IN_VLLM) benchmarks.server $(BFCL)

bench-sglang: $(SGLANG)/ready
	$(IN_SGLANG) benchmarks.sglang_masks $(NEEDS_BFCL)
	$(IN_SGLANG) benchmarks.server $(BFCL)

bench-gpu: .venv/ready
	$(BIN)/python -m benchmarks.device

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q constrained
	touch $@

# The lock lets both be made at once: an editable install writes to this folder.
$(VLLM)/ready $(SGLANG)/ready: .venv-%/ready: pyproject.toml $(shell find tests/*/rig -name '*.py' -o -name install.sh)
	PYTHON=$(PYTHON) tests/$*/rig/install.sh .venv-$*
	flock Makefile .venv-$*/bin/pip install --quiet --no-warn-conflicts --editable . pytest
	touch $@
