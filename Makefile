# Every target sets up what it needs. docs/development.md says more.

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Most tests wait rather than compute, so there are more workers than two cores. A file's tests stay together, to share
# their servers, and files keep their order, which has the long ones first.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

# The tests start Python hundreds of times, and it should not compile our source each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow chaos lint bench venv servers constraints

demo: venv
	$(BIN)/nodeward demo

test: venv servers
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: venv servers
	$(PYTEST) -m slow $(ARGS)

chaos: venv servers
	PYTHONPATH=. $(BIN)/python -m tests.chaos $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: venv servers
	@missed=; for script in $(wildcard bench/[!_]*.py); do \
	  echo "== $$script"; PYTHONPATH=. $(BIN)/python $$script || missed="$$missed $$script"; \
	done; [ -z "$$missed" ] || { echo "Failed, or missed a target:$$missed"; exit 1; }

venv: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# Outside CI, a server that cannot be installed only skips the tests that need it.
servers:
	@tests/rigs/install.sh && tests/rigs/install-guest.sh || \
	  { [ "$$CI" != true ] && echo "Going on: tests whose servers are missing will skip."; }

# Pins the versions that are now in .venv.
constraints:
	{ echo '# The versions that the tests run on. `make constraints` writes this file.'; \
	  $(BIN)/pip list --format=freeze --exclude nodeward --exclude pip --exclude setuptools; } >constraints.txt
