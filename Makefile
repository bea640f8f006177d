PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
# The vector primitives and the tuned kernels: all that depends on the CPU.
KERNEL_TESTS := tests/simd/test_primitives.py tests/operators -k "not scalar and not auto and not pooling_grid"

.PHONY: lab test test-% lint

lab: .venv/lab
	$(BIN)/perflab lab notebooks

test: .venv/test
	$(PYTEST)
	$(MAKE) --no-print-directory test-avx2 test-x86-64

# Compiled for another CPU: test-x86-64, test-avx2, test-avx512, or on Arm test-neon and test-neon-dot.
test-%: .venv/test
	$(PYTEST) --target $* $(KERNEL_TESTS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/lab: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[peers,test]"
	touch $@
