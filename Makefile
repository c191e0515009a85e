PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-slow test-long test-wheel lint docs notebooks

demo: $(VENV)/.installed
	$(BIN)/hyperspace demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m 'not slow and not long'

# The rest of each commit's tests.
test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m 'slow and not long'

# Those that are too slow for each commit: the demo, real data, full recipes and killed processes.
test-long: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m long

# As a new user would: the built wheel, with whatever versions pip picks today for WHEEL_PYTHON.
WHEEL_PYTHON ?= $(PYTHON)
test-wheel: $(VENV)/.installed-dev
	place=$$(mktemp -d) && trap 'rm -rf "$$place"' EXIT && \
	$(BIN)/python -m build --quiet --outdir "$$place" && cd "$$place" && \
	$(WHEEL_PYTHON) -m venv fresh && fresh/bin/python -m pip install --quiet *.whl && \
	fresh/bin/hyperspace train --config distarc:digits --config.epochs=20 --workdir run

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

notebooks: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(VENV)/.installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) and sys.exit(); \
	sys.exit("Python 3.11 or newer is needed. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV); this takes a few minutes the first time."
	$(INSTALL) '.[explore]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) '.[dev]'
	touch $@
