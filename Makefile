PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint soak results benchmark fuzz deb vm-test tested-versions clean

demo: $(VENV)/.train  ## Simulate a vehicle, train, export, and watch the daemon catch its faults
	$(BIN)/roadwatch demo

# Four at a time even on two cores, since many tests wait for a daemon or a broker.
test: $(VENV)/.dev  ## Run the tests; set ROADWATCH_DATA to include those on the public data
	$(BIN)/pytest -n 4 --dist worksteal -rs

lint: $(VENV)/.dev  ## Check style, types and the import rule
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/.dev  ## Run the endurance tests at their full counts
	ROADWATCH_SOAK=1 $(BIN)/pytest -m endurance --timeout 7200 -rs

results: $(VENV)/.dev  ## Reproduce the docs' tables of each paper beside our default; needs ROADWATCH_DATA
	$(BIN)/python -m tests.benchmarks.papers
	$(BIN)/python -m tests.benchmarks.survey $(ROADWATCH_DATA)

benchmark: $(VENV)/.peers  ## Measure speed and memory beside the peers; needs ROADWATCH_DATA
	$(BIN)/python -m tests.benchmarks.speed

fuzz: $(VENV)/.fuzz  ## Fuzz each decoder and loader for ten minutes
	$(BIN)/python -m tests.fuzz

deb: $(BIN)/python  ## Build the Debian packages into dist/; needs debhelper
	for release in 12 13; do for architecture in arm64 amd64; do \
		PIP=$(abspath $(BIN))/pip packaging/build $$release $$architecture dist || exit; done; done

vm-test: $(VENV)/.dev  ## Install the package in a booted guest, and cut its power; see docs/install.md
	$(BIN)/pytest tests/vm --timeout 7200 -x -v -s

tested-versions: $(VENV)/.dev  ## Record the versions that are installed now
	$(BIN)/pip freeze --exclude-editable > tested-versions.txt

clean:
	rm -rf $(VENV) build dist

# The tested versions are those for Python 3.11. Elsewhere, pip chooses.
CONSTRAINTS = $(shell $(PYTHON) -c 'import sys; print("-c tested-versions.txt" * (sys.version_info < (3, 12)))')

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check $(CONSTRAINTS) -e ".[$*]"
	touch $@
