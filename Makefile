PYTHON ?= python3
BIN := .venv/bin
LLAMA := $(CURDIR)/.venv/llama

.PHONY: run setup browser sandbox llama test lint bench gpu

run: .venv/.installed
	$(BIN)/envlab ui

setup: .venv/.installed browser sandbox llama

# Three workers for two cores, since many tests wait on a browser or a server.
test: setup
	PATH="$$PATH:$(LLAMA)/bin" OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

bench: setup
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.startup

gpu: .venv/.installed
	$(BIN)/python -m benchmarks.gpu

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "envlab needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# The tests drive the Chromium on PATH, and else the one that Playwright downloads.
browser: .venv/.installed
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update && apt-get install -y chromium; } \
		|| $(BIN)/playwright install chromium

# The office environment runs code in bubblewrap, and refuses to without it.
sandbox:
	@command -v bwrap >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update && apt-get install -y bubblewrap; } \
		|| echo "Install bubblewrap to use the office environment."

# A few tests call llama.cpp's real server, and are skipped without it.
llama: .venv/.installed
	@command -v llama-server >/dev/null || test -x "$(LLAMA)/bin/llama-server" \
		|| { command -v micromamba >/dev/null && micromamba create -qy -p "$(LLAMA)" -c conda-forge 'llama.cpp=9222=cpu*'; } \
		|| echo "Put llama-server on PATH to test endpoints against llama.cpp."
