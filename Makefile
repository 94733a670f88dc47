PYTHON ?= python3
VENV ?= .venv
# The release that the tests run on. `make demo TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test lint course notebooks figures

demo: $(VENV)/.base
	$(BIN)/lensheads demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

course: $(VENV)/.dev
	$(BIN)/jupyter lab notebooks

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/refresh.py

figures: $(VENV)/.dev
	$(BIN)/python figures/draw.py

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
