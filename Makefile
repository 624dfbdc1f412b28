PYTHON ?= python3
BIN := .venv/bin

# The CuPy build follows the driver. Without one, the tests still want NVRTC, whose wheels are for Linux.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *([0-9]+).*/\2/p' | head -n 1)
CUDA ?= $(if $(DRIVER_CUDA),$(if $(filter 12,$(DRIVER_CUDA)),cuda12,cuda13))
TEST_CUDA := $(or $(CUDA),$(if $(filter Linux,$(shell uname -s)),cuda12))

.PHONY: sweep test lint bench

sweep: .venv/has-warpfold $(CUDA:%=.venv/has-%)
	$(BIN)/warpfold sweep $(ARGS)

test: .venv/has-test $(TEST_CUDA:%=.venv/has-%)
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find kernels workbench -name '*.cuh' -o -name '*.h' -o -name '*.cpp' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy

bench: .venv/has-test $(CUDA:%=.venv/has-%)
	$(BIN)/pytest benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-warpfold: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[$*]'
	@touch $@
