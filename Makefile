# Each target installs what it needs into .venv, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: help demo test test-fast lint format schema op-table samples clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "%-16s %s\n", $$1, $$2}'

demo: $(VENV)/.base ## Fold a sample graph into build/
	@mkdir -p build
	$(BIN)/graphopt fold sample_graphs/convnet.pb build/convnet.pb --outputs probabilities --set is_training=false

test: $(VENV)/.test $(VENV)/.oracle $(VENV)/.dev ## Run every test, with TensorFlow as the oracle
	$(PYTEST) --require-tensorflow $(ARGS)

test-fast: $(VENV)/.test ## Run the tests that need no TensorFlow
	$(PYTEST) -m "not tensorflow" $(ARGS)

lint: $(VENV)/.dev ## Check style, formatting and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: $(VENV)/.dev ## Format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

schema: $(VENV)/.dev ## Compile protos/ into graphopt/schema/
	$(BIN)/python scripts/build_schema.py

op-table: $(VENV)/.oracle ## Rebuild the op signatures from TensorFlow's registry
	$(BIN)/python scripts/build_op_table.py

op-lists: $(VENV)/.oracle ## Rebuild the targets' op lists by trying each op; ARGS=--check only compares
	$(BIN)/python -m scripts.build_op_lists $(ARGS)

samples: $(VENV)/.oracle ## Rebuild sample_graphs/
	$(BIN)/python scripts/build_samples.py

clean: ## Remove the virtual environment and what the targets built
	rm -rf .venv build dist graphopt.egg-info

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# One stamp per extra of pyproject.toml.
$(VENV)/.test $(VENV)/.oracle $(VENV)/.dev: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# Two pips must not write to one environment at once.
.NOTPARALLEL:

.PHONY: rules-page
rules-page: $(VENV)/.base ## Rebuild docs/rules.md from the rules in the source
	$(BIN)/python scripts/build_rules_page.py

.PHONY: programs
programs: $(VENV)/.test $(VENV)/.oracle ## Compare thousands of random programs with TensorFlow
	GRAPHOPT_PROGRAMS=5000 $(BIN)/python -m pytest -n 2 --require-tensorflow tests/test_tensor_programs.py $(ARGS)
	GRAPHOPT_PROGRAMS=2000 $(BIN)/python -m pytest -n 2 --require-tensorflow tests/test_programs.py $(ARGS)
	GRAPHOPT_PROGRAMS=300 $(BIN)/python -m pytest -n 2 tests/passes/test_optimize.py -k random_programs
	GRAPHOPT_PROGRAMS=500 $(BIN)/python -m pytest -n 2 --require-tensorflow tests/passes/test_batch_size.py tests/passes/test_unrolling.py -k random_program

.PHONY: pictures
pictures: $(VENV)/.base ## Redraw docs/images/ (needs Graphviz)
	@mkdir -p build/pictures
	cp sample_graphs/convnet.pb build/pictures/before.pb
	cd build/pictures && $(abspath $(BIN))/python -m graphopt fold before.pb after.pb --set is_training=false
	cd build/pictures && $(abspath $(BIN))/python -m graphopt draw after.pb --against before.pb \
		--around conv1 --radius 1 --max-boxes 16 -o ../../docs/images/before-after.svg

.PHONY: fuzz
fuzz: $(VENV)/.base ## Try 120,000 damaged and mutated inputs (Linux)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

.PHONY: soak
soak: $(VENV)/.test $(VENV)/.oracle ## 20,000 random programs and 300,000 fuzzed inputs; ARGS="--seed 1 --scale 0.1" (Linux)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	$(BIN)/python -m tests.soak $(ARGS)

.PHONY: test-oldest
OLDEST ?= build/oldest
test-oldest: ## Run test-fast on the oldest dependencies that pyproject.toml admits
	test -x $(OLDEST)/bin/pip || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python scripts/oldest_versions.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check -c $(OLDEST)/constraints.txt --editable '.[test]'
	$(OLDEST)/bin/python -m pytest -n 2 --dist loadfile -m "not tensorflow" $(ARGS)

.PHONY: bench bench-speed bench-scale bench-million bench-nodes bench-inference bench-verify bench-runtimes
.PHONY: bench-families bench-forms bench-batches bench-coverage op-lists
.PHONY: bench-large bench-weights bench-targets bench-freezing bench-saved-models bench-docs
WORKLOADS ?= build/workloads
ZOO ?= build/zoo
SMALL_MODELS ?= build/small-models
EXPORTS ?= build/exports
RECORD := $(BIN)/python -m benchmarks.record

bench: ## Run every benchmark but bench-million, even past a missed target
	@$(MAKE) --no-print-directory --keep-going bench-speed bench-large bench-scale bench-nodes bench-inference bench-verify \
		bench-runtimes bench-targets bench-families bench-forms bench-batches bench-coverage bench-freezing \
		bench-saved-models bench-weights

bench-speed: $(VENV)/.oracle $(WORKLOADS)/RUN.json ## Time and memory against Grappler
	$(RECORD) run speed benchmarks.speed $(WORKLOADS) $(ARGS)

bench-large: $(WORKLOADS)/RUN.json $(WORKLOADS)/gigabyte ## Models that are mostly weights
	$(RECORD) run large benchmarks.large_models $(WORKLOADS)/vgg16.pb $(WORKLOADS)/gigabyte $(ARGS)

bench-scale: $(VENV)/.base ## Every command at ten times the size, on awkward shapes
	$(RECORD) run scale benchmarks.scale $(ARGS)

bench-million: $(VENV)/.base ## The same, up to a million nodes
	$(RECORD) run million benchmarks.scale --million $(ARGS)

bench-nodes: $(VENV)/.oracle $(WORKLOADS)/RUN.json ## Node counts against Grappler
	$(RECORD) run nodes benchmarks.node_counts $(GRAPHOPT_CORPUS) $(WORKLOADS)

bench-inference: $(VENV)/.test $(VENV)/.oracle $(WORKLOADS)/RUN.json ## How fast the optimised models run
	$(RECORD) run inference benchmarks.inference_time $(WORKLOADS) $(ARGS)

bench-verify: $(VENV)/.oracle $(WORKLOADS)/RUN.json ## Time `verify` in numpy and in TensorFlow
	$(RECORD) run verify benchmarks.verify_speed $(WORKLOADS)/resnet50.pb $(ARGS)

bench-runtimes: $(VENV)/.oracle $(WORKLOADS)/RUN.json $(ZOO)/RUN.json ## tf2onnx and TFLite, before and after
	$(RECORD) run runtimes benchmarks.runtimes $(GRAPHOPT_CORPUS) $(WORKLOADS) $(ZOO) $(ARGS)

bench-targets: $(VENV)/.oracle $(WORKLOADS)/RUN.json $(ZOO)/RUN.json ## ONNX, TFLite and OpenCV after --target
	$(RECORD) run targets benchmarks.runtimes $(GRAPHOPT_CORPUS) $(WORKLOADS) $(ZOO) --target onnx tflite opencv $(ARGS)

bench-families: $(VENV)/.oracle $(SMALL_MODELS)/RUN.json ## The same on small models of other kinds
	$(RECORD) run families benchmarks.runtimes $(SMALL_MODELS) --target onnx tflite opencv --totals $(ARGS)

bench-forms: $(VENV)/.oracle ## The promise of --target on unusual uses of single ops
	$(RECORD) run forms benchmarks.converter_forms $(ARGS)

bench-batches: $(VENV)/.oracle $(WORKLOADS)/RUN.json $(ZOO)/RUN.json ## --batch-size against TensorFlow
	$(RECORD) run batches benchmarks.batch_sizes $(WORKLOADS) $(ZOO)

bench-coverage: $(VENV)/.base ## How many real models pass --verify by default
	$(RECORD) run coverage benchmarks.coverage $(GRAPHOPT_MODELS) $(GRAPHOPT_CORPUS) $(ARGS)

bench-freezing: $(VENV)/.oracle $(EXPORTS)/resnet50 $(EXPORTS)/distilgpt2 ## Freeze real exports, against TensorFlow
	$(RECORD) run freezing benchmarks.freezing $(EXPORTS) $(ARGS)

bench-saved-models: $(VENV)/.base $(EXPORTS)/resnet50 $(EXPORTS)/distilgpt2 ## optimize against fold, on real exports
	$(RECORD) run saved-models benchmarks.saved_models $(EXPORTS) $(ARGS)

bench-weights: $(VENV)/.oracle $(WORKLOADS)/RUN.json ## Size and error of --weights
	$(RECORD) run weights benchmarks.weights $(GRAPHOPT_CORPUS) $(WORKLOADS) $(ARGS)

bench-docs: $(VENV)/.base ## Copy the latest results into docs/benchmarks.md
	$(RECORD) docs

$(WORKLOADS)/RUN.json: | $(VENV)/.oracle
	$(BIN)/python -m benchmarks.workloads $(WORKLOADS)

$(WORKLOADS)/gigabyte: | $(VENV)/.oracle
	$(BIN)/python -c "from benchmarks.workloads import export_gigabyte; export_gigabyte('$@')"

$(ZOO)/RUN.json: | $(VENV)/.oracle
	$(BIN)/python -m benchmarks.zoo $(ZOO)

$(SMALL_MODELS)/RUN.json: | $(VENV)/.oracle
	$(BIN)/python -m benchmarks.small_models $(SMALL_MODELS)

$(EXPORTS)/resnet50: | $(VENV)/.oracle
	$(BIN)/python -c "from benchmarks.workloads import export_resnet50; export_resnet50('$@')"

# transformers 4 needs Keras 2, and so an older TensorFlow than the oracle.
$(EXPORTS)/distilgpt2:
	$(PYTHON) -m venv build/transformers
	build/transformers/bin/pip install --quiet --disable-pip-version-check 'transformers==4.49.*' 'tf-keras==2.19.*'
	build/transformers/bin/python -m benchmarks.trained_models $(EXPORTS)
