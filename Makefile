# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests that drive kernels hardest.
KERNEL_TESTS := tests/runtime tests/trees tests/inference tests/metrics tests/objectives \
	tests/data/test_binning.py tests/boosting/test_linear.py tests/model/test_fuzzing.py

.PHONY: demo test test-checked lint bench

demo: $(VENV)/.has-demo
	$(BIN)/lumenboost demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Once more with every index checked, and without the code for particular processors.
test-checked: $(VENV)/.has-test
	LUMENBOOST_BOUNDSCHECK=1 LUMENBOOST_PORTABLE=1 \
		$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(KERNEL_TESTS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
