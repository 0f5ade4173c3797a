# Every target does its own set-up, in .venv. Needed: Python 3.10 to 3.12 and make; for lint, npm.

# The demo's Triton needs NumPy 1, which has no wheels for Python 3.13.
SUITABLE := import sys, ensurepip; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))
PYTHON ?= $(shell for python in python3 python3.12 python3.11 python3.10; do \
	$$python -c '$(SUITABLE)' 2>/dev/null && echo $$python && exit; done; echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PACKAGE := pyproject.toml constraints.txt hatch_build.py instrumentation/tensorhop_auto.pth \
	$(wildcard instrumentation/tensorhop/*/*.[ch])
CUDA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA = $(if $(filter 13,$(CUDA)),gpu-cuda13,$(if $(filter 12,$(CUDA)),gpu))
COMMA := ,
EXTRAS = demo$(addprefix $(COMMA),$(GPU_EXTRA))
WORKERS ?= 3
IMPORTED_OFTEN = tensorhop_app.server.run, tensorhop_app.cli.check, tensorhop_app.cli.report, tensorhop_app.cli.demo, \
	tensorhop_app.history.clickhouse, uvicorn.protocols.http.auto, tritonclient.http, tritonclient.grpc, pytest, \
	playwright.sync_api, hypothesis, chdb, pip._internal.commands.install, hatchling.builders.wheel, pytriton.triton
# Not in hatch_build.py, where a newer compiler's warning would cost a user the library. Some warnings need -O2.
CHECK_C = $(CC) -c -o /dev/null -O2 -Wall -Wextra -Werror

.PHONY: demo test lint lint-c lint-js bench browser constraints

demo: $(VENV)/.demo-installed
	@exec $(BIN)/tensorhop demo $(ARGS)

# A file stays with one worker, so its servers start once. With ARGS, pytest runs once, just as it is told.
# The tests start hundreds of processes, each of which would compile what it imports anew under PYTHONDONTWRITEBYTECODE.
# OpenBLAS's threads are a quarter of the CPU that a stub takes to start.
test: export OPENBLAS_NUM_THREADS := 1
test: $(VENV)/.dev-installed browser
	@$(BIN)/python -m compileall -q app instrumentation
	@env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -c 'import $(IMPORTED_OFTEN)'
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest -m 'not alone' --numprocesses $(WORKERS) --dist loadfile; together=$$?; \
		$(BIN)/python -m pytest -m alone && exit $$together
endif

lint: lint-c lint-js $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# A mock keeps the signatures of what it stands for, whichever parameters it uses.
lint-c:
	find instrumentation -name '*.c' -print0 | xargs -0 -n 1 $(CHECK_C)
	find tests -name '*.c' -print0 | xargs -0 -n 1 $(CHECK_C) -Wno-unused-parameter

lint-js: $(VENV)/biome/.installed
	$(VENV)/biome/node_modules/.bin/biome ci --error-on-warnings

$(VENV)/biome/.installed: scripts/lint/package.json scripts/lint/package-lock.json | $(BIN)/pip
	@command -v npm >/dev/null || { echo "Linting the JavaScript needs Node.js and npm; install them."; exit 1; }
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --include=dev --ignore-scripts --no-audit --no-fund
	@touch $@

bench: $(VENV)/.dev-installed
	$(BIN)/python -m benchmarks $(ARGS)

# A Chromium on PATH is used as it is. Otherwise Playwright fetches its own, which needs no root.
browser: $(VENV)/.dev-installed
	@{ command -v chromium-headless-shell || command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null \
		|| $(BIN)/playwright install chromium \
		|| echo "No Chromium could be fetched; install one to run the browser tests."

# Pins the newest versions that fit together. Some have dropped Python 3.10, so there pip chooses for itself.
constraints:
	rm -rf build/pins && python3.11 -m venv build/pins
	build/pins/bin/python -m pip install --quiet '.[demo,otlp,dev]'
	echo '# Written by `make constraints`. CuPy 14 needs NumPy 2, which the demo cannot use.' > constraints.txt
	printf 'cupy-cuda%sx==13.6.0\n' 12 13 >> constraints.txt
	build/pins/bin/python -m pip freeze --exclude tensorhop | sed 's/$$/; python_version >= "3.11"/' >> constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-installed: $(PACKAGE) | $(BIN)/pip
	@echo "Installing tensorhop and a Triton server into $(VENV)."
	$(INSTALL) --editable '.[$(EXTRAS)]'
	@touch $@

$(VENV)/.dev-installed: $(PACKAGE) | $(BIN)/pip
	$(INSTALL) --editable '.[$(EXTRAS),otlp,dev]'
	@touch $@ $(VENV)/.demo-installed
