PYTHON ?= python3
BIN := .venv/bin
PACKAGES := app engine sql connectors

.PHONY: install demo test test-all test-fast lint generate benchmark always

demo: install
	$(BIN)/remwatch demo

# The demo compiles the kernels, which each test process would otherwise do for itself.
test: install
	$(BIN)/remwatch demo --out build/demo.html >/dev/null
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(PYTEST_OPTIONS)

test-all: PYTEST_OPTIONS := --all-seeds
test-all: test

test-fast: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not (slow or kafka or browser or dask)'

generate: install
	for generator in tools/generate_*.py; do $(BIN)/python $$generator || exit; done

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

benchmark: install
	$(BIN)/python benchmarks/batch.py
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/wide.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/alerts.py
	PYTHONPATH=tests $(BIN)/python benchmarks/live.py

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A strict editable install is a tree of links, so it is redone when a file is added or removed.
.venv/sources: always | $(BIN)/python
	@find $(PACKAGES) -type f -not -name '*.pyc' | sort > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

.venv/installed: pyproject.toml constraints.txt .venv/sources
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' --config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build/__editable__*
	@touch $@
