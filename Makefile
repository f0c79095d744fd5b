PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install quickstart test lint bench bench-peers

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "midharness needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time takes a few minutes."
	DS_BUILD_OPS=0 $(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,deepspeed]'
	touch $@

quickstart: install
	$(BIN)/midharness run quickstart

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.selection
	$(BIN)/python -m benchmarks.commands

bench-peers: install
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.tournament
	$(BIN)/python -m benchmarks.teacher_bill
