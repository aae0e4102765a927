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
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

# Needs a GPU, and a CUDA build of torch.
test-cuda: $(VENV)/.installed-dev
	$(BIN)/python -c "import torch; torch.zeros(1, device='cuda')"
	$(BIN)/pytest tests/test_cuda.py

# The audits that docs/results.md shows.
ATTACKS := auto "auto patch" "auto l2" "auto l0" held settle fade flicker
FAULTS := "shift 2" "rotation 2" "gain 0.6" "brightness 30" "delayed 2" "stalling 5" "camera_noise 8"
SIZES := --eps 8/255 --eps 16/255 --full --attack-steps 5 --horizon 2000
# A guard that has changed needs a new seed.
SEED := 200
audit-ms_pacman: SEED := 300
STEPS := 200
audit-pong: STEPS := 250
audit-ms_pacman audit-seaquest: STEPS := 160
audit-pong: SIZES += --eps 24/255
audit-arm: SIZES += --eps 4/255 --eps 12/255
audit-arm audit-doom: ATTACKS += "auto handful"

audits: $(addprefix audit-,pong freeway ms_pacman seaquest chopper_command arm doom)
	$(BIN)/python benchmarks/tables.py

audit-%: $(VENV)/.installed-dev
	set -e; for name in $(ATTACKS) $(FAULTS); do set -- "$$@" --only "$$name"; done; \
	$(BIN)/foresight audit --policy zoo:$* --env $* --guard zoo:$* --skip-paper "$$@" \
	  $(SIZES) --seed $(SEED) --episodes 3 --max-steps $(STEPS) --out runs/audit-$*
	$(BIN)/python benchmarks/shipped.py $* runs/audit-$*/audit.json $(SEED)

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
