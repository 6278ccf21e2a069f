PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-slow lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	test -f demo/archive/implants.csv || (rm -rf demo && $(BIN)/raydent phantoms demo/archive --arches 4 --raw-arches 4 --volumes 2)
	$(BIN)/raydent annotate demo/archive demo/results --redo

test: $(INSTALLED)
	$(BIN)/pytest -m 'not slow'

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	for name in tpnet implant_networks annotation mesh_reading segmentation_speed whole_volume training; do \
	  OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$name || exit; done
