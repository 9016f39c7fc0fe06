# Each target first installs what it needs. Pass flags with ARGS="...", and a CSV file with DATA=...
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
DALI ?= $(if $(filter Linux,$(shell uname -s)),dali-cuda13)
BIN = $(VENV)/bin
# Compiling every module of torch takes longer than unpacking it. Python compiles the ones that it imports,
# and must be allowed to keep them, which many container images forbid. Otherwise every process compiles them again.
INSTALL = $(BIN)/pip install --quiet --no-compile -c $(CONSTRAINTS)
unexport PYTHONDONTWRITEBYTECODE CSV
CSV = $(or $(DATA),$(error Name a CSV file: make $@ DATA=emnist-balanced-train.csv))

# A run needs an extra if its flags, or a YAML file or a folder among them, have one of these words.
FLAGS = $(subst =, ,$(subst ', ,$(subst ", ,$(ARGS))))
WORDS = $(FLAGS) $(wildcard $(FLAGS:=/*.parquet)) \
	$(foreach file,$(wildcard $(filter %.yaml %.yml,$(FLAGS))),$(shell sed "s/\#.*//; s/[\"',{}]/ /g" $(file)))
if_asked = $(if $(filter $(1),$(WORDS)),$(2))
RUN_EXTRAS = $(call if_asked,dali,$(DALI)) $(filter webdataset tensorboard,$(WORDS)) $(call if_asked,export,onnx) \
	$(call if_asked,%.parquet,parquet) $(call if_asked,s3://%,s3) $(call if_asked,gs://%,gcs) \
	$(call if_asked,hf://%,hf parquet)

# The file $(VENV)/has-NAME records that NAME is installed.
has = $(addprefix $(VENV)/has-,$(1))
TOOLS = $(call has,dev $(DALI) torchvision $(if $(filter .venv-peers,$(VENV)),peers))

.PHONY: train test lint docs site wheel-check bench gpu-check

train: $(call has,package $(RUN_EXTRAS))
	$(BIN)/python -m train $(ARGS)

test: $(TOOLS)
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint: $(call has,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(call has,dev)
	$(BIN)/python docs/write_api.py

site: $(call has,dev)
	$(BIN)/mkdocs build

wheel-check: $(call has,dev)
	PYTHON=$(BIN)/python bash .ci/check-wheels
	PYTHON=$(BIN)/python bash .ci/check-install $(ARGS)

gpu-check: $(TOOLS)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

bench:
	@$(MAKE) --no-print-directory VENV=.venv-peers $(addprefix .venv-peers/has-,dev $(DALI) torchvision peers)
	.venv-peers/bin/python -m benchmarks $(CSV) $(ARGS)

$(VENV)/has-package: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	@touch $@

$(VENV)/has-%: $(VENV)/has-package
	$(INSTALL) -e '.[$*]'
	@touch $@

# Only the tests and the benchmarks use torchvision and timm. benchmarks/reference.py says why they have a folder of their own.
$(VENV)/has-torchvision: $(VENV)/has-package
	$(INSTALL) --no-deps --upgrade --target $(VENV)/torchvision torchvision timm
	@touch $@

# A peer that will not install is passed over here, and named by the benchmark.
$(VENV)/has-peers: $(VENV)/has-package benchmarks/peers.txt
	grep -v '^#' benchmarks/peers.txt | while read -r peer; do $(INSTALL) $$peer || echo "Could not install: $$peer"; done
	@touch $@
