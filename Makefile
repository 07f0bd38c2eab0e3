PYTHON ?= $(shell scripts/find-python)
VENV ?= .venv
RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -n 2 --dist worksteal
THREE := $(VENV)/node_modules/three

.PHONY: train test test-quick test-full lint gpu-check

train: $(VENV)/.train
	@scripts/ensure-system-packages $(RUN) $(if $(findstring engine=compiled,$(ARGS)),compiler,gpu)
	$(RUN) -m pipeline.train $(ARGS)

test: $(VENV)/.dev $(THREE)
	@scripts/ensure-system-packages $(RUN) shaders
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/.dev
	@scripts/ensure-system-packages $(RUN) gpu
	$(PYTEST) -m "not slow and not full" $(ARGS)

test-full: $(VENV)/.dev $(THREE)
	@scripts/ensure-system-packages $(RUN) shaders
	$(PYTEST) -m "" $(ARGS)

lint: $(VENV)/.dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports

# Installs nothing: it takes the project's environment if there is one, and otherwise the interpreter at hand.
OUT ?= outputs
gpu-check:
	$(or $(wildcard $(RUN)),$(PYTHON)) scripts/gpu-check $(OUT)/gpu-check.json

$(VENV)/bin/pip:
	@python="$(PYTHON)" && test -n "$$python" && scripts/ensure-system-packages "$$python" venv && "$$python" -m venv $(VENV)

# Without npm, the tests of to=three are skipped.
$(THREE): | $(VENV)/bin/pip
	@if command -v npm >/dev/null; then npm install --silent --no-save --prefix $(VENV) three@0.188.0; fi

$(VENV)/.train: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(RUN) -m pip install --quiet -c constraints.txt -e .
	@$(RUN) -m compileall -q pipeline  # as pip does for a package that is not editable
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(RUN) -m pip install --quiet -c constraints.txt -e ".[dev]"
	@$(RUN) -m compileall -q pipeline
	@touch $@ $(VENV)/.train
