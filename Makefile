PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu-check packaging

demo: .venv/.installed
	$(BIN)/python examples/demo.py $(MODEL)

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(if $(LISTS),--lists "$(LISTS)")

packaging: .venv/.installed-dev
	PYTHON=$(BIN)/python bash .ci/packaging

# This one uses $(PYTHON) as it is: a GPU needs the torch and ExLlamaV2 that you matched to it, not the pins.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(if $(PART),--part $(PART)) $(MODEL)

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

.venv/.installed-dev: .venv/.installed requirements-dev.txt
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@
