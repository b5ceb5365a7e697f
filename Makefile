# Every target sets up what it needs, in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test lint docs test-calibration test-torch test-oldest benchmark-setup clean

demo: .venv/installed
	mkdir -p build/demo
	$(BIN)/elmvar fit examples/plots.csv --target yield -o build/demo/plots.elm
	$(BIN)/elmvar predict build/demo/plots.elm examples/plots-new.csv -o build/demo/predictions.csv
	$(BIN)/elmvar evaluate build/demo/plots.elm examples/plots-test.csv --report build/demo/report.html
	@head -n 4 build/demo/predictions.csv

test: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist loadfile

# Coverage averaged over many fits, and other slow tests. They stand apart to keep `make test` short.
test-calibration: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 -m calibration

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, in build/site. A broken link or docstring fails it, and so
# does a tutorial whose code does not give what its text says.
docs: .venv/installed-docs .venv/installed-dev
	$(BIN)/mkdocs build
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 -m tutorial tests/test_tutorials.py

# The GPU code, on CPU tensors. TORCH may name the release that a machine has a CPU build of.
TORCH ?= torch
test-torch: .venv/installed-dev
	$(BIN)/pip install -q '$(TORCH)'
	$(ONE_THREAD) $(BIN)/pytest -q -m torch

# Every requirement but PyTorch at its lower bound, in an environment of its own: scikit-learn's
# estimator checks, and tests that use each of the others. Those releases need Python 3.11 or 3.12.
OLDEST := build/oldest
OLDEST_TESTS := tests/estimators/test_scikit_learn.py tests/io/test_formats.py \
	tests/io/test_times.py tests/io/test_writing.py tests/evaluation/test_space_and_time.py \
	tests/cli/test_app.py tests/cli/test_fit.py tests/cli/test_map.py tests/cli/test_map_layers.py \
	tests/mapping
test-oldest: $(OLDEST)/installed
	$(ONE_THREAD) $(OLDEST)/bin/pytest -q -n 2 $(OLDEST_TESTS)

$(OLDEST)/installed: pyproject.toml .ci/oldest.py
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python .ci/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install -q --no-compile -c $(OLDEST)/constraints.txt -e '.[dev]'
	touch $@

benchmark-setup: .venv/installed
	$(BIN)/pip install -q -e '.[benchmark]'
	$(BIN)/pip install -q --no-deps uncelme hpelm six

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "elmvar needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[docs]'
	touch $@ .venv/installed
