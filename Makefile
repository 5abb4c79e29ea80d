PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends
SEED ?= 1
# With it, each of the many processes that the tests start would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint test-model test-litellm bench chaos fuzz test-programs test-servers

setup: .venv/.installed
	$(BIN)/metamesh setup

demo: setup
	$(BIN)/metamesh demo

# Most tests wait on servers, so three at a time keep two cores busy.
test: $(BIN)/python
	$(MAKE) --no-print-directory -j 2 test-servers lint
	$(BIN)/pytest -q -n 3 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-model: setup .venv/.test .venv-model/.installed
	$(BIN)/pytest -m model tests/model

test-litellm: setup .venv/.test .venv-litellm/.installed
	$(BIN)/pytest -m litellm_proxy tests/integrations/test_litellm.py

bench: setup .venv/.bench
	$(BIN)/python -m benchmarks.speed $(DATA)

chaos: setup .venv/.test .venv/.bench
	$(BIN)/python -m benchmarks.chaos --seed $(SEED) $(if $(EVENTS),--random $(EVENTS))

fuzz: setup .venv/.test .venv/.fuzz
	for target in files replies otlp; do $(BIN)/python -m benchmarks.fuzz.$$target -max_total_time=60 || exit; done
	$(BIN)/python -m benchmarks.fuzz.api

# After the other programs, as only one apt-get runs at a time.
test-servers: test-programs .venv/.test
	$(BIN)/metamesh setup

test-programs:
	@missing=; for program in prometheus prometheus-alertmanager chromium-headless-shell openssl; do \
		command -v $$program >/dev/null || missing="$$missing $$program"; done; \
	if [ -n "$$missing" ] && command -v apt-get >/dev/null; then \
		echo "Installing$$missing for the tests."; $(APT) $$missing; fi

$(BIN)/python:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo "Installing python3-venv."; $(APT) python3-venv; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

# uv takes a tenth of pip's time, but does not read pip's settings, such as a private index.
.venv/.test .venv/.bench .venv/.fuzz: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[$*]' \
		|| $(INSTALL) --no-compile --editable '.[$*]'
	@touch $@ .venv/.installed

.venv-model/.installed:
	$(PYTHON) -m venv .venv-model
	.venv-model/bin/pip install --quiet torch==2.13.0 'transformers[serving]' pillow requests
	@touch $@

# The proxy pins packages that the project needs in other versions.
.venv-litellm/.installed: shared/pyproject.toml
	$(PYTHON) -m venv .venv-litellm
	.venv-litellm/bin/pip install --quiet 'litellm[proxy]==1.108.22' --editable ./shared
	@touch $@
