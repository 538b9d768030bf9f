PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cluster lint

demo: $(VENV)/installed
	$(BIN)/fedsweep launch sweeps/quickstart.yaml
	$(BIN)/fedsweep table results/quickstart --rows method --cols attack

test: $(VENV)/installed
	$(BIN)/pytest

# Needs Linux, root, iproute2 and rclone 1.65 or later.
test-cluster: $(VENV)/installed
	$(BIN)/pytest -m cluster

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
