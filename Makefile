PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find ams train -name "*.[ch]" -o -path "ams/compiled/fortran/*")

# Whole runs, clusters and installations, which would take `make test` beyond ten minutes.
SLOW := tests/end_to_end tests/deploy/test_deploy.py tests/deploy/compat/test_their_workflow.py \
	tests/ams/compiled/test_install.py

.PHONY: install demo compile test test-slow lint bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml setup.py constraints.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,examples,faiss,flux,mpi,postgres]'
	touch $@

# Learns the equation of state of CO2 from an empty store.
demo: install
	rm -rf build/demo-store
	$(BIN)/ams run --store build/demo-store -- $(BIN)/python examples/real_gas/sim.py

# The tests start hundreds of processes, and an editable install compiles nothing for them.
compile: install
	$(BIN)/python -m compileall -q ams stage train orchestrator deploy

test: compile
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(addprefix --ignore=,$(SLOW))

test-slow: compile
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(SLOW)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(filter %.c %.h,$(NATIVE))
	$(BIN)/mypy
	$(BIN)/lint-imports

# Several hours: much of it the runs with the physics alone.
bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt onnx onnxruntime
	$(BIN)/python benchmarks/inference.py
	$(BIN)/python benchmarks/misses.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/rank_memory.py
	$(BIN)/python benchmarks/resident_memory.py
	$(BIN)/python benchmarks/end_to_end.py real_gas --rtols 1e-2 3e-4 --json build/real_gas.json
	$(BIN)/python benchmarks/end_to_end.py combustion --rtols 3e-2 3e-3 --json build/combustion.json
	$(BIN)/python benchmarks/plot.py build/real_gas.json build/combustion.json -o docs/speed-up.png
	$(BIN)/python benchmarks/end_to_end.py drift
	$(BIN)/python benchmarks/feedback.py
	$(BIN)/python benchmarks/python_use.py
	test -z "$$WM_PROJECT_DIR" || $(BIN)/python benchmarks/openfoam.py
	$(BIN)/python benchmarks/promise.py
	$(BIN)/python benchmarks/training_memory.py
	$(BIN)/python benchmarks/hard_cases/suite.py
	$(BIN)/python benchmarks/staging.py
	$(BIN)/python benchmarks/collecting.py
	$(BIN)/python benchmarks/balancing.py
	$(BIN)/python benchmarks/compiled_call.py
	for name in producers shards stored_rows domains; do $(BIN)/python benchmarks/scale/$$name.py || exit; done
