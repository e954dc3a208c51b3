PYTHON ?= python3
export PYTHON
BIN := .venv/bin
SERVERS := java mvn redis-server ps

.PHONY: demo test test-quick test-lowest check benchmarks setup services services-down

demo: .venv/.runtime
	@$(BIN)/python -m stream.demo

test: export PATH := $(CURDIR)/$(BIN):$(PATH)
test: setup
	@scripts/require.sh $(SERVERS) promtool chromium
	$(BIN)/pytest

test-quick: setup
	$(BIN)/pytest -m 'not slow'

test-lowest: setup
	scripts/lowest.sh -m 'not slow'

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmarks DATA=physionet.parquet
benchmarks: setup
	@test -e "$(DATA)" || { echo 'Name a PhysioNet table: make benchmarks DATA=FILE.parquet'; exit 1; }
	@scripts/require.sh $(SERVERS) chromium
	$(BIN)/python -m benchmarks.live "$(DATA)"
	$(BIN)/python -m benchmarks.replay "$(DATA)"
	$(BIN)/python -m benchmarks.scorer
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.board

setup: .venv/.everything

services:
	@scripts/require.sh $(SERVERS)
	@$(PYTHON) -m scripts.services up

services-down:
	@$(PYTHON) -m scripts.services down

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed; name one with: make PYTHON=python3.11")'
	@scripts/require.sh venv
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	@echo 'Installing into .venv. The first time takes some minutes: PyTorch is large.'
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.everything: pyproject.toml | $(BIN)/pip
	@echo 'Installing into .venv. The first time takes some minutes: PyTorch is large.'
	$(BIN)/pip install --quiet --editable '.[train,dev]'
	@touch .venv/.runtime $@
