PYTHON ?= python3
BIN := .venv/bin
# The build of torch that the tests run on. The package itself takes any recent one.
TORCH ?= torch==2.13.0
MODEL ?= ibm-granite/granite-4.0-350m

PORT ?= 18000
VLLM := .venv-vllm
# What lets vLLM run on a CPU, with its telemetry off.
RIG := set -a && . tests/vllm/rig/environment &&

.PHONY: demo serve-vllm test-vllm test-vllm-shared bench-vllm test lint conformance bench bench-gpu

demo: .venv/ready
	$(BIN)/constrained generate --model $(MODEL) --tools examples/tools.json \
		"What is the weather in Oslo and in Lima, in celsius? Also convert 250 USD to EUR."

test: .venv/ready
	$(BIN)/pytest -q -n 2

serve-vllm: $(VLLM)/ready
	MODEL=$(MODEL) tests/vllm/rig/serve.sh $(VLLM) $(PORT) --structured-outputs-config.backend constrained \
		--enable-auto-tool-choice --tool-call-parser constrained $(FLAGS)

test-vllm: $(VLLM)/ready
	$(RIG) $(VLLM)/bin/pytest -q tests/vllm

test-vllm-shared: $(VLLM)/ready
	$(RIG) $(VLLM)/bin/pytest -q tests/vllm --ignore tests/vllm/test_setups.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance: .venv/ready
	$(BIN)/python -m tests.conformance $(or $(DATA),$(error set DATA to the folder with cases/ and formats/))

bench: .venv/ready
	$(BIN)/python -m benchmarks.masks $(or $(BFCL),$(error set BFCL to the file of requests))
	$(BIN)/python -m benchmarks.drafts $(BFCL)
	$(BIN)/python -m benchmarks.propose $(BFCL)
	$(BIN)/python -m benchmarks.generate $(BFCL)
	$(BIN)/python -m benchmarks.interfaces

bench-vllm: $(VLLM)/ready
	$(RIG) $(VLLM)/bin/python -m benchmarks.vllm_manager $(or $(BFCL),$(error set BFCL to the file of requests))
	$(RIG) $(VLLM)/bin/python -m benchmarks.vllm_server $(BFCL)

bench-gpu: .venv/ready
	$(BIN)/python -m benchmarks.device

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q constrained
	touch $@

$(VLLM)/ready: pyproject.toml tests/vllm/rig/install.sh $(wildcard tests/vllm/rig/vllm_cpu_rig/*.py)
	PYTHON=$(PYTHON) tests/vllm/rig/install.sh $(VLLM)
	$(VLLM)/bin/pip install --quiet --no-warn-conflicts --editable . pytest
	touch $@
