PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint schemas constraints bench regret chaos

demo: .venv/sim
	$(BIN)/banditd-sim demo

test: .venv/dev
	$(BIN)/pytest -n 4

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
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.regret $(if $(PAST),--past $(PAST))

# .venv/EXTRA records that the extra is installed.
.venv/%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
