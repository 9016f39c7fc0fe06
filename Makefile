# Each target makes its own environment first. Pass flags with ARGS="...", and a CSV file with DATA=...
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DALI ?= $(if $(filter Linux,$(shell uname -s)),dali-cuda13)
comma = ,
EXTRAS = dev$(if $(DALI),$(comma)$(DALI))

.PHONY: train test lint wheel-check bench targets gpu-check

train: $(VENV)/installed
	$(BIN)/python -m train $(ARGS)

test: $(VENV)/installed $(VENV)/torchvision.installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/installed
	PYTHON=$(BIN)/python bash .ci/check-install $(ARGS)

gpu-check: $(VENV)/installed
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

targets: $(VENV)/installed $(VENV)/torchvision.installed
	$(BIN)/python -m benchmarks.targets $(or $(DATA),$(error Name a CSV file: make targets DATA=emnist-balanced-train.csv)) $(ARGS)

bench: .venv-peers/installed
	.venv-peers/bin/python -m benchmarks.race $(or $(DATA),$(error Name a CSV file: make bench DATA=emnist-balanced-train.csv)) $(ARGS)

%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@

# Only the tests and the benchmarks use torchvision. benchmarks/reference.py says why it has a folder of its own.
%/torchvision.installed: constraints.txt | %/installed
	$*/bin/pip install --quiet -c constraints.txt --no-deps --upgrade --target $*/torchvision torchvision
	touch $@

# A peer that will not install is passed over here, and named by the benchmark.
.venv-peers/installed: pyproject.toml constraints.txt benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -c constraints.txt -e '.[$(EXTRAS)]'
	grep -v '^#' benchmarks/peers.txt | while read -r peer; do \
		.venv-peers/bin/pip install --quiet -c constraints.txt $$peer || echo "Could not install: $$peer"; done
	touch $@
