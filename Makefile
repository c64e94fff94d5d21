PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test test-slow test-gpu lint peers benchmark

setup: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/advisor demo

# One thread for each process, as torch's idle threads spin on the cores that the others need.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

test-slow: setup
	$(BIN)/pytest -m slow

test-gpu: setup
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.speed gpu

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# SBX gets our simulator's versions. d3rlpy pins an older Gymnasium, and steps no environment.
PEER_sbx = sbx-rl==0.28.0 imageio \
	$(shell $(BIN)/python -m pip list --format freeze | grep -E '^(gymnasium|mujoco)==')
PEER_d3rlpy = d3rlpy==2.8.1

peers: .venv-sbx/.installed .venv-d3rlpy/.installed

.venv-%/.installed: constraints.txt .python-version | $(INSTALLED)
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt $(PEER_$*)
	touch $@

benchmark: setup peers
	$(BIN)/python -m benchmarks.speed $(SECTIONS)
