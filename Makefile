PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q
# The vector primitives and the tuned kernels: all that depends on the CPU.
KERNEL_TESTS := tests/simd/test_primitives.py tests/simd/test_maths.py tests/operators -k "not scalar and not auto and not pooling_grid"

.PHONY: lab test test-% lint

# For JupyterLab's own options: make lab OPTIONS="--no-browser --port=8890"
lab: .venv/lab
	$(BIN)/perflab lab notebooks $(OPTIONS)

test: .venv/test
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal
	$(MAKE) --no-print-directory -j2 test-avx2 test-x86-64

# Compiled for another CPU: test-x86-64, test-avx2, test-avx512, test-zen4, or on Arm test-neon and test-neon-dot.
# One process each: most of the time is compiling, which several would repeat.
test-%: .venv/test
	$(PYTEST) --target $* $(KERNEL_TESTS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# pip comes last, so a .venv that failed half-way is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("perflab needs Python 3.11 or later; name one, as in: make lab PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/lab: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a minute or two."
	$(BIN)/pip install --quiet --editable ".[onnx]"
	touch $@

.venv/test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[peers,test]"
	touch $@
