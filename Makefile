PYTHON ?= python3
RUNS ?= 1000
BIN := .venv/bin
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive
LOWEST_TESTS := tests/counting/test_join.py tests/counting/test_people.py tests/counting/test_rewards.py \
	tests/model/test_best.py tests/report/test_page.py tests/events/test_registry.py \
	tests/events/test_streams.py \
	tests/daemon/test_end_to_end.py::test_one_allocation_is_on_every_channel \
	tests/daemon/test_end_to_end.py::test_status_and_metrics_agree \
	tests/limits/test_connections.py::test_ten_thousand_edges_keep_their_connections_under_a_soft_limit_of_1024

# Tests start hundreds of processes, each of which would compile NumPy and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test browser lowest lint schemas constraints bench regret segments chaos

demo: .venv/sim
	$(BIN)/banditd-sim demo $(if $(KEEP),--keep)

test: .venv/dev
	$(BIN)/pytest -n 4 --ignore tests/browser

# The page, in the chromium on PATH. If there is none, Debian's package is installed.
browser: .venv/dev
	command -v chromium || { $(AS_ROOT) apt-get update -q && $(AS_ROOT) apt-get install -qy chromium; }
	$(BIN)/pytest tests/browser

# The oldest release of each direct dependency that pyproject.toml allows.
lowest: .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable ".[test]"
	.venv/lowest/bin/pytest $(LOWEST_TESTS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/dev
	$(BIN)/python -m banditd_schemas schemas

constraints: .venv/dev
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

bench: .venv/dev
	$(BIN)/python -m benchmarks $(PARTS)

chaos: .venv/dev
	$(BIN)/python -m tests.chaos --seeds $(or $(SEEDS),1 2 3 4 5)

regret: .venv/dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.regret --runs $(RUNS) $(if $(PAST),--past $(PAST))
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.verdicts --runs $(RUNS)

segments: .venv/bench
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.segments $(if $(HILLSTROM),--hillstrom $(HILLSTROM))

# .venv/EXTRA records that the extra is installed.
.venv/%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
