PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Further arguments for pytest, or the benchmarks to run.
ARGS ?=
# Further requirements for a new environment, such as 'scikit-learn==1.10.*'.
PINS ?=

.PHONY: demo test bounds lint docs bench bench-classic

demo: $(VENV)/installed
	$(BIN)/foldwise fit sklearn-breast-cancer --time 15

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

# Compiles the tree builder again, with a check of every index.
bounds: $(VENV)/installed
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 $(or $(ARGS),tests/tree)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python scripts/reference.py

bench: $(VENV)/installed .venv-intelex/installed
	$(BIN)/python -m benchmarks.sampled --intelex .venv-intelex/bin/python $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-classic)

# dask-ml lags behind scikit-learn, so it is timed only if it installs beside ours.
# imbalanced-learn runs on scikit-learn 1.10, but its dependencies would downgrade it.
bench-classic: $(VENV)/installed
	$(BIN)/pip install -q --no-deps imbalanced-learn sklearn-compat
	-$(BIN)/pip install -q dask-ml "scikit-learn==$$($(BIN)/python -c 'import sklearn; print(sklearn.__version__)')"
	$(BIN)/python -m benchmarks.searches --dask-ml $(ARGS)

# scikit-learn-intelex does not support scikit-learn 1.10.
.venv-intelex/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q scikit-learn-intelex 'scikit-learn==1.9.*' pandas lightgbm xgboost-cpu
	touch $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]" $(PINS)
	touch $@
