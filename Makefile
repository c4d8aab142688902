PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test benchmark

demo: .venv/installed
	$(BIN)/cnnviz demo -o demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

benchmark: .venv/installed
	$(BIN)/python benchmarks/run.py $(SUITES)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
