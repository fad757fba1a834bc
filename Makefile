PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A file's tests stay in one process, as they share fits and servers.
PYTEST := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-service test-marked lint benchmark

demo: $(VENV)/.installed
	$(BIN)/bnsp demo

test: $(VENV)/.installed-dev
	$(PYTEST)

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m 'slow or real_data'

test-service: $(VENV)/.installed-dev
	$(PYTEST) -m service

test-marked: $(VENV)/.installed-dev
	$(PYTEST) -m 'slow or real_data or service' --durations=15

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed
	$(BIN)/python -m benchmarks.speed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.installed
