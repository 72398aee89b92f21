PYTHON ?= python3
INSTALL_PYTHONS ?= python3.11 python3.13
BIN := .venv/bin

.PHONY: lab test lint chromium check-install bench bench-view bench-stress

lab: .venv/installed-lab
	$(BIN)/jupyter lab --allow-root --ServerApp.root_dir=notebooks \
		--LabApp.default_url=/lab/tree/01-chain-rule.ipynb

test: lint chromium
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --ignore tests/browser
	$(BIN)/pytest tests/browser
	$(BIN)/pytest --nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg notebooks

lint: .venv/installed-test node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	npm run --silent check

# Slow, and needs the package registries and micromamba, so it is no part of `test`.
check-install: chromium
	PYTHONPATH=tests $(BIN)/python -m installation.check --binder $(INSTALL_PYTHONS)

bench: .venv/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.eager

bench-view: chromium
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=tests $(BIN)/python -m benchmarks.view

bench-stress: chromium
	PYTHONPATH=tests $(BIN)/python -m benchmarks.stress

# The browser tests take the system's Chromium if there is one, and otherwise Playwright's.
chromium: .venv/installed-test
	command -v chromium || command -v chromium-browser || $(BIN)/playwright install chromium

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra in pyproject.toml, so that pip runs only when that file changes.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
