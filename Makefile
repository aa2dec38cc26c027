# Needs only make and Python 3.11 or later. Everything is installed under this folder.
PYTHON ?= python3
VENV ?= .venv

UV := .tools/bin/uv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile

.PHONY: demo test test-slow lint docs reference install pysr llamacpp

demo: install
	@$(BIN)/boxlab demo

test: install
	$(PYTEST) -m 'not slow' $(PYTEST_ARGS)

# Clusters, browsers, notebooks, the docs' examples and the long fits.
test-slow: install
	$(PYTEST) -m slow $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# The manual as a site, in build/site. A broken link or anchor fails it.
docs: install
	$(BIN)/mkdocs build --strict

reference: install
	$(BIN)/python scripts/write_reference.py

install: $(VENV)/.installed

pysr:
	scripts/install-pysr

llamacpp: | $(UV)
	scripts/install-llamacpp

# Compiled bytecode saves seconds at every start where Python may not write its own.
$(VENV)/.installed: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --all-extras --compile-bytecode \
		--python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@touch $@

# Debian's Python may come without ensurepip, and then pip alone has to do.
$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "boxlab needs Python 3.11 or later: try make PYTHON=python3.11")'
	@{ $(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet uv; } \
		|| { rm -rf .tools && $(PYTHON) -m pip install --quiet --target .tools uv; }
