# Every target sets up what it needs. docs/development.md says more.

PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := install --quiet --disable-pip-version-check --constraint constraints.txt --editable
TOOLS := $(or $(NODEWARD_TOOLS),$(or $(TMPDIR),/tmp)/nodeward-tools)
# Most tests wait rather than compute, so there are more workers than two cores. A file's tests stay together, to share
# their servers, and files keep their order, which has the long ones first.
WORKERS ?= 4
MARKS ?= not slow
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

# The tests start Python hundreds of times, and it should not compile our source each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-helm test-newest-python chaos lint docs bench venv servers constraints

demo: .venv/runs
	@echo "Starting the demo. Ctrl-C ends it. In another terminal, the command is $(CURDIR)/$(BIN)/nodeward"
	@$(BIN)/nodeward demo

test: venv servers
	$(PYTEST) -m "$(MARKS)" $(ARGS)

test-slow: venv servers
	$(PYTEST) -m slow $(ARGS)

test-helm: venv servers
	tests/rigs/install.sh image
	tests/rigs/build-image.sh
	$(BIN)/pytest tests/helm/live.py $(ARGS)

test-newest-python: servers
	rm -rf $(TOOLS)/python
	micromamba create --quiet --yes --prefix $(TOOLS)/python --channel conda-forge python pip
	$(TOOLS)/python/bin/pip $(PIP_INSTALL) '.[dev]'
	$(TOOLS)/python/bin/pytest tests/unit $(ARGS)

chaos: venv servers
	PYTHONPATH=. $(BIN)/python -m tests.chaos $(ARGS)

lint: venv node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint controller/nodeward_controller/web/static

docs: venv
	$(BIN)/python -m tools.reference

bench: venv servers
	@missed=; for script in $(wildcard bench/[!_]*.py); do \
	  echo "== $$script"; PYTHONPATH=. $(BIN)/python $$script || missed="$$missed $$script"; \
	done; [ -z "$$missed" ] || { echo "Failed, or missed a target:$$missed"; exit 1; }

venv: .venv/installed

.venv/runs: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Nodeward and the libraries that it runs on into .venv. This takes up to a minute, once."
	@$(BIN)/pip $(PIP_INSTALL) .
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Nodeward and its development tools into .venv. This takes a few minutes, once."
	@$(BIN)/pip $(PIP_INSTALL) '.[dev]'
	@touch .venv/runs $@

# Debian packages `venv` apart from Python.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "Nodeward needs Python 3.11 or later. If it is not $(PYTHON), name it: make PYTHON=python3.11"; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo "Installing python3-venv, which needs root" && \
	  apt-get -qq update && apt-get -qq install -y --no-install-recommends python3-venv; } || \
	  { echo "Run: sudo apt-get install python3-venv"; exit 1; }
	@$(PYTHON) -m venv .venv

node_modules/.package-lock.json: package.json package-lock.json
	@command -v npm >/dev/null || { echo "Installing Node.js for ESLint, which needs root" && apt-get -qq update && \
	  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends nodejs npm; } || \
	  { echo "Run: sudo apt-get install nodejs npm"; exit 1; }
	@npm ci --ignore-scripts --no-audit --no-fund --loglevel error

# Outside CI, a server that cannot be installed only skips the tests that need it.
servers:
	@tests/rigs/install.sh && tests/rigs/install-guest.sh || \
	  { [ "$$CI" != true ] && echo "Going on: tests whose servers are missing will skip."; }

# Pins the versions that are now in .venv.
constraints:
	{ echo '# The versions that the tests run on. `make constraints` writes this file.'; \
	  $(BIN)/pip list --format=freeze --exclude nodeward --exclude pip --exclude setuptools; } >constraints.txt
