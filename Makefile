PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-engines test-slow lint benchmark dashboards

demo: .venv/demo.installed
	@$(BIN)/driftline demo

test: .venv/dev.installed
	$(BIN)/pytest -q

test-engines: MARKS = engines and not slow
test-slow: MARKS = slow
test-slow: PARTS = libraries guidellm reasoner kubernetes
test-engines test-slow: .venv/dev.installed
	PYTHON=$(PYTHON) tests/engines/install $(PARTS)
	$(BIN)/pytest -q -m '$(MARKS)' --timeout 900 -rP --show-capture=stdout

# docs/benchmarks.md has the others, and how to pick rows.
benchmark: .venv/dev.installed
	PYTHON=$(PYTHON) tests/engines/install more_weights
	$(BIN)/python -m benchmarks.detection

dashboards: .venv/dev.installed
	$(BIN)/python -m deploy.grafana.source

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/%.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Driftline needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Installing into .venv; torch makes this take a minute or more."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	@touch $@
