PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOCK := uv pip compile --quiet --universal --python-version 3.11 --all-extras --generate-hashes --no-header --no-annotate

.PHONY: demo test check soak simulate mutants bench lock

demo: $(VENV)/.requirements
	$(BIN)/mandate demo

test: $(VENV)/.requirements-dev
	$(BIN)/pytest -n 5 --dist worksteal

check: $(VENV)/.requirements-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/.requirements-dev
	$(BIN)/pytest -m soak --timeout 3600 -s

SEED ?= 1

simulate: $(VENV)/.requirements-dev
	$(BIN)/python -m tests.simulation $(SEED)

mutants: $(VENV)/.requirements-dev
	$(BIN)/python -m tests.simulation.mutants

bench: $(VENV)/.requirements-dev
	$(BIN)/python -m benchmarks

# Needs uv. The runtime pins are a subset of the development pins, so one environment serves both.
lock:
	$(LOCK) pyproject.toml --group build --group dev -o requirements-dev.txt
	$(LOCK) pyproject.toml --group build -c requirements-dev.txt -o requirements.txt

$(VENV)/.%: %.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes -r $<
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
