VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
INSTALLED = .venv/.installed
AXE = node_modules/.package-lock.json

.PHONY: venv install demo docs test lint

install: $(INSTALLED)

venv:
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing: run 'uv python install $(VERSION)', or get it from python.org/downloads." >&2; exit 1; }
	.venv/bin/python --version 2>/dev/null | grep -qF ' $(VERSION).' || $(PYTHON) -m venv --clear .venv

$(INSTALLED): pyproject.toml .python-version
	@$(MAKE) --no-print-directory venv
	.venv/bin/pip install --quiet -e ".[test]"
	touch $@

$(AXE): package-lock.json
	npm ci --silent --no-audit --no-fund

demo: $(INSTALLED)
	.venv/bin/python train.py hparams/quickstart.yaml

docs: $(INSTALLED)
	.venv/bin/python -m docs.generate_reference

# Without npm, the tests of accessibility are skipped.
# One worker runs each file, so its fixtures are built once. The short unit tests come last and balance the workers.
test: $(INSTALLED) $(if $(shell command -v npm),$(AXE))
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy --package docs.generate_reference
	.venv/bin/lint-imports
