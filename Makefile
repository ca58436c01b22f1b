PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-slurm test-faults test-conda test-install
.PHONY: lint format paper-mini benchmark benchmark-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/snakemake --cores $(CORES)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -m slow

test-slurm: install
	tests/toy_slurm.sh $(BIN)/pytest -m slurm tests/test_slurm.py

test-faults: install
	RISKGEN_TEST_KILLS=10 $(BIN)/pytest tests/test_faults.py

test-conda: install
	$(BIN)/pytest -m conda tests/test_install.py

test-install: install
	PYTHON=$(PYTHON) $(BIN)/pytest -m install tests/test_install.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow
	$(BIN)/riskgen schema > workflow/schemas/config.schema.json

paper-mini: install
	$(BIN)/snakemake --cores $(CORES) --configfile config/paper/riskydiff.yaml --config miniature=true
	$(BIN)/snakemake --cores $(CORES) --configfile config/paper/taigen.yaml --config miniature=true

benchmark: install
	$(BIN)/python benchmarks/riskydiff_demo.py
	$(BIN)/python benchmarks/riskydiff_full_size.py
	$(BIN)/python benchmarks/stages.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/taigen_cifar10.py
	$(BIN)/python benchmarks/taigen_transfer.py

benchmark-gpu: install
	$(BIN)/python benchmarks/riskydiff_gpu.py
