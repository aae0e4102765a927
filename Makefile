VENV ?= .venv
# On Windows, run `make` from a POSIX shell such as Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
else
PYTHON ?= python3
BIN := $(VENV)/bin
endif
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: audits demo test test-slow test-cuda lint

demo: $(VENV)/.installed
	$(BIN)/foresight demo

test: $(VENV)/.installed-dev
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

# Needs Chromium or Chrome on the PATH, and for the Ray cluster, Linux with `unshare` and `ip`.
test-slow: $(VENV)/.installed-dev
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -m slow

# Needs a GPU, and a CUDA build of torch.
test-cuda: $(VENV)/.installed-dev
	$(BIN)/python -c "import torch; torch.zeros(1, device='cuda')"
	$(BIN)/pytest tests/test_cuda.py

# The screenings that docs/results.md shows.
audits: $(VENV)/.installed
	set -e; for game in arm chopper_command doom freeway ms_pacman pong seaquest; do \
	  $(BIN)/foresight audit --policy zoo:$$game --env $$game --guard zoo:$$game --skip-paper \
	    --episodes 3 --max-steps 200 --out runs/audit-$$game; \
	  mkdir -p results/$$game; cp runs/audit-$$game/audit.json results/$$game; \
	done
	$(BIN)/python benchmarks/tables.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python benchmarks/tables.py --check

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable ".[dev]"
	touch $@
