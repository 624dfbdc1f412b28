PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv/floors
PYTEST := pytest -n auto --maxprocesses 8 --dist loadgroup
VENV_OR_PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))

# $(call extra,PYTHON) is cuda12 or cuda13: by that Python's CuPy, else its PyTorch, else the driver.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *([0-9]+).*/\2/p' | head -n 1)
extra = $(shell $1 -I workbench/warpfold_bench/installing.py $(DRIVER_CUDA))
# pip keeps PyTorch's pins only if the command names PyTorch.
install = $1 -m pip install $2 $$($1 -m pip list --format freeze 2>/dev/null | grep '^torch==')

VENV_CUDA := $(or $(CUDA),$(call extra,$(VENV_OR_PYTHON)))
GPU_CUDA := $(if $(CUDA)$(DRIVER_CUDA),$(VENV_CUDA))
# Without a GPU the tests still want NVRTC, whose wheels are for Linux.
TEST_CUDA := $(or $(VENV_CUDA),$(if $(filter Linux,$(shell uname -s)),cuda12))

.PHONY: sweep install test test-floors test-machine-code lint bench reference

sweep: .venv/has-warpfold $(GPU_CUDA:%=.venv/has-%)
	$(BIN)/warpfold sweep $(ARGS)

# Into the Python that is active, not into .venv.
install:
	$(call install,$(PYTHON),'.$(patsubst %,[%],$(or $(CUDA),$(call extra,$(PYTHON))))')

test: .venv/has-test $(TEST_CUDA:%=.venv/has-%)
	$(BIN)/$(PYTEST) $(ARGS)

# Compiled kernels are cached by their source, so this finds those of `make test`.
test-floors: $(FLOORS)/ready
	$(FLOORS)/bin/$(PYTEST) $(ARGS)

# The emulator's tests again, on what NVRTC makes of each kernel. Compiling them all takes minutes.
test-machine-code: .venv/has-test $(TEST_CUDA:%=.venv/has-%)
	WARPFOLD_TEST_MACHINE_CODE=1 $(BIN)/$(PYTEST) tests/library -k emulator $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find kernels workbench -name '*.cuh' -o -name '*.h' -o -name '*.cpp' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy

bench: .venv/has-test $(GPU_CUDA:%=.venv/has-%)
	$(BIN)/pytest benchmarks $(ARGS)

# Installs nothing, so it needs no network.
reference:
	$(VENV_OR_PYTHON) benchmarks/reference.py $(PARTS) $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-warpfold: pyproject.toml | $(BIN)/pip
	$(call install,$(BIN)/python,--quiet -e .)
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(call install,$(BIN)/python,--quiet -e '.[$*]')
	@touch $@

$(FLOORS)/ready: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) .ci/floors.py test $(TEST_CUDA) > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet -r $(FLOORS)/floors.txt -e '.[test$(TEST_CUDA:%=,%)]'
	@touch $@
