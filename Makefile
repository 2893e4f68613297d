# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS_VENV := $(VENV)-tools
PLATFORMS := linux-x86_64 linux-aarch64 darwin-arm64 win32-amd64
WHEEL = $(wildcard dist/*manylinux*x86_64.whl)

# The tests that drive kernels hardest.
KERNEL_TESTS := tests/compiler tests/runtime tests/trees/test_hist.py tests/trees/test_exact.py \
	tests/trees/test_fixed_point.py tests/faults/test_degenerate_jobs.py tests/data/bins/test_binning.py \
	tests/data/bins/test_sorted_columns.py \
	tests/inference/test_margins.py tests/inference/test_shap.py tests/boosting/test_linear.py \
	tests/inference/test_background_shap.py \
	tests/objectives/test_derivatives.py tests/metrics/test_metric_values.py \
	tests/model/files/test_fuzzing.py
# The tests of what differs in a wheel: its machine code, its other files, and the oldest Python.
WHEEL_TESTS := tests/runtime tests/trees tests/objectives tests/metrics tests/inference tests/model \
	tests/boosting tests/core tests/callback tests/training tests/export tests/collective \
	tests/faults/test_interrupts.py tests/faults/test_threads_and_forks.py tests/auto/test_fitting.py \
	tests/dask/test_connections.py tests/test_public_surface.py \
	tests/gpu/test_gpu.py::test_few_weighted_rows_in_wide_cells_in_any_order_of_threads
# The tests that lean hardest on other packages.
LOWEST_TESTS := tests/cli tests/data tests/sklearn tests/auto/test_storage.py tests/test_slim_install.py

# Python compiles only the modules that get imported, which takes minutes off the set-up.
PIP_INSTALL := pip install --quiet --disable-pip-version-check --no-compile
INSTALL := $(BIN)/python -m $(PIP_INSTALL) --editable
PYTEST := pytest -q -n auto --maxprocesses 4 --dist loadfile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-clusters java test-gpu test-checked test-tools lint docs bench signatures wheels test-wheel test-lowest test-arm

demo: $(VENV)/.has-demo
	$(BIN)/lumenboost demo

test: $(VENV)/.has-test
	$(BIN)/$(PYTEST)

# Spark and Ray, on loopback.
test-clusters: $(VENV)/.has-test $(VENV)/.has-clusters java
	$(BIN)/$(PYTEST) tests/engines $(ARGS)

java:
	@test -n "$$JAVA_HOME" || command -v java >/dev/null || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq default-jre-headless; } || \
		{ echo "Spark needs Java 17 or later: install it, or set JAVA_HOME." >&2; exit 1; }

# The GPU's tests on a real device. In `make test` its kernels are built for the host.
test-gpu: $(VENV)/.has-test $(VENV)/.has-cuda
	LUMENBOOST_TEST_GPU=1 $(BIN)/pytest -q tests/gpu

# Once more with every index checked, and for the plainest processor.
test-checked: $(VENV)/.has-test
	LUMENBOOST_BOUNDSCHECK=1 LUMENBOOST_CPU=baseline $(BIN)/$(PYTEST) $(KERNEL_TESTS)

# Declare afresh the signatures that the tests make the product call.
SIGNATURES := src/lumenboost/_runtime/signatures.txt
signatures: $(VENV)/.has-test
	: >$(SIGNATURES)
	LUMENBOOST_DECLARE=1 $(BIN)/pytest -q tests/runtime/test_signatures.py
	LUMENBOOST_DECLARE=1 $(BIN)/$(PYTEST)
	LC_ALL=C sort -u -o $(SIGNATURES) $(SIGNATURES)

wheels: | $(BIN)/python
	for name in $(PLATFORMS); do \
		LUMENBOOST_PLATFORM=$$name $(BIN)/python -m pip wheel --no-deps --wheel-dir dist . || exit; \
	done

# Each takes a wheel from `make wheels`.
test-wheel: $(VENV)/.has-test
	wheels/test-here.sh $(WHEEL) $(OLDEST_PYTHON) $(BIN)/python $(WHEEL_TESTS)

test-lowest:
	wheels/test-lowest.sh $(WHEEL) $(OLDEST_PYTHON) $(LOWEST_TESTS)

# skforecast, darts and MLflow under `patch_xgboost`, where XGBoost itself is not installed.
# MLflow cannot see an editable install, and would leave it out of a model's requirements.
test-tools:
	$(PYTHON) -m venv --clear $(TOOLS_VENV)
	$(TOOLS_VENV)/bin/python -m $(PIP_INSTALL) "$(WHEEL)[tools]"
	$(TOOLS_VENV)/bin/pytest -q tests/patch/test_forecasting_and_serving.py

test-arm: $(VENV)/.has-test
	wheels/test-on-arm.sh $(wildcard dist/*aarch64.whl) $(BIN)/python

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch, since a page that is not read again reports none of its faults.
docs: $(VENV)/.has-docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-demo: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
