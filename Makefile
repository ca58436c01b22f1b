# onnxruntime has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVICE ?= cuda
OLDEST ?= .venv-oldest
# The tests' reference for transfer attacks. It is plain Python, but declares 3.13 as its newest.
TORCHATTACK := --quiet --constraint constraints.txt --no-deps --ignore-requires-python torchattack

.PHONY: install demo test test-slow test-slurm test-faults test-conda test-install test-oldest
.PHONY: test-gpu lint format stored-work paper-mini benchmark benchmark-engineer benchmark-gpu benchmark-release
.PHONY: benchmark-teaching

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,test]'
	$(BIN)/pip install $(TORCHATTACK)
	touch $@

demo: install
	$(BIN)/riskgen run --cores $(CORES)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -m slow

# DEVICE=mps for Apple's GPUs. DEVICE=cpu runs the same tests with no GPU, in bfloat16.
test-gpu: install
	RISKGEN_TEST_DEVICE=$(DEVICE) HF_HUB_OFFLINE=1 $(BIN)/pytest -m gpu tests/test_gpu.py

test-slurm: install
	tests/toy_slurm.sh $(BIN)/pytest -m slurm tests/test_slurm.py

test-faults: install
	RISKGEN_TEST_KILLS=10 $(BIN)/pytest tests/test_faults.py

test-conda: install
	$(BIN)/pytest -m conda tests/test_install.py

test-install: install
	PYTHON=$(PYTHON) $(BIN)/pytest -m install tests/test_install.py

# The lowest version of each dependency that pyproject.toml allows.
$(OLDEST)/.installed: pyproject.toml | install
	$(BIN)/uv venv --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --python $(OLDEST) --resolution lowest-direct --editable '.[test]'
	$(BIN)/pip --python $(OLDEST)/bin/python install $(TORCHATTACK)
	touch $@

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest --numprocesses 2 --dist loadgroup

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
	$(BIN)/python tools/rule_graph.py

# Records what the methods and training now give. It refuses a change that kept its old key.
stored-work: install
	$(BIN)/python tests/test_stored_work.py

paper-mini: install
	$(BIN)/riskgen run config/paper/riskydiff.yaml --cores $(CORES) --config miniature=true
	$(BIN)/riskgen run config/paper/taigen.yaml --cores $(CORES) --config miniature=true

benchmark: install
	$(BIN)/python benchmarks/riskydiff_demo.py
	$(BIN)/python benchmarks/riskydiff_full_size.py
	$(BIN)/python benchmarks/riskydiff_few_step.py
	$(BIN)/python benchmarks/stages.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/taigen_cifar10.py
	$(BIN)/python benchmarks/taigen_photos.py
	$(BIN)/python benchmarks/check_estimate.py
	$(BIN)/python benchmarks/augmentation.py

benchmark-engineer: install
	$(BIN)/pip install --quiet --constraint constraints.txt imagecorruptions
	for data in scenes cifar10; do \
	  $(BIN)/python benchmarks/engineer.py $$data results/engineer-$$data && \
	  $(BIN)/python benchmarks/labels_and_slices.py results/engineer-$$data || exit; \
	done
	$(BIN)/python benchmarks/engineer.py solar results/engineer-solar
	for data in scenes solar; do \
	  $(BIN)/python benchmarks/judge.py $$data results/engineer-$$data || exit; \
	done

benchmark-teaching: install
	for case in few rare scenes; do \
	  $(BIN)/python benchmarks/teaching.py $$case results/teaching || exit; \
	done

benchmark-gpu: install
	$(BIN)/python benchmarks/riskydiff_gpu.py
	$(BIN)/python benchmarks/augmentation.py

benchmark-release: install
	$(BIN)/python benchmarks/whole_wait.py
	$(BIN)/python benchmarks/busy_machine.py
