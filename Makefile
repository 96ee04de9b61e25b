# Each target makes .venv itself. It needs only Python 3.11 or newer, pip and make.
PYTHON ?= python3
BIN = .venv/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test test-windows test-oldest-sqlite test-lowest test-newest test-django lint chaos bench constraints

install: .venv/installed

demo: .venv/installed
	$(BIN)/tick factory demo

# ARGS="-m slow" runs the long tests that this leaves out.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto -m "not slow" $(ARGS)

# Needs Debian's wine and wine64, and micromamba. The rest goes into .venv-windows.
test-windows: .venv/installed
	$(BIN)/python tests/windows/wine.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_win32_cache

chaos: .venv/installed-dev
	$(BIN)/python benchmarks/chaos.py $(ARGS)
	$(BIN)/python benchmarks/chaos_shared.py $(ARGS)

bench: .venv/installed-dev .venv-bench/installed
	$(BIN)/python benchmarks/bench.py $(ARGS)

constraints: .venv/installed-dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Minutely needs Python 3.11 or newer. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv || { rm -rf .venv; $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $@ install --quiet pip; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed

# The peers run on the same interpreter as Minutely, in an environment of their own.
.venv-bench/installed: benchmarks/requirements.txt | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip .venv-bench
	$(BIN)/python -m pip --python .venv-bench/bin/python install --quiet --disable-pip-version-check --requirement $<
	touch $@

# The tests on the lowest version that pyproject.toml allows of each dependency.
test-lowest: | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip .venv-lowest
	grep -oE '"[][a-z-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/\[.*\]//; s/>=/==/' > .venv-lowest/lowest.txt
	$(BIN)/python -m pip --python .venv-lowest/bin/python install --quiet --disable-pip-version-check \
		--constraint .venv-lowest/lowest.txt --editable '.[dev]'
	.venv-lowest/bin/pytest --numprocesses auto $(ARGS)

# The tests on conda-forge's newest Python, with the newest dependencies. It needs micromamba.
test-newest: .venv-newest/bin/python
	.venv-newest/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	.venv-newest/bin/pytest --numprocesses auto $(ARGS)

# Django 6 needs Python 3.12, so on 3.11 `make test` has Django 5.2 and the backport of its tasks.
test-django: .venv-newest/bin/python
	.venv-newest/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[postgres]' \
		'django>=6' pytest pytest-django pytest-xdist
	.venv-newest/bin/pytest --numprocesses auto tests/django $(ARGS)

.venv-newest/bin/python:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-newest --channel conda-forge python pip

# The tests on SQLite 3.26, the oldest that is promised. It needs micromamba and a C compiler. Python will
# not load a library that lacks two later functions, which Minutely never calls, so they are stubbed.
test-oldest-sqlite: .venv/installed-dev
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-sqlite --channel conda-forge sqlite=3.26
	mkdir -p .venv-sqlite/stubbed
	echo 'int sqlite3_serialize, sqlite3_deserialize;' | $(CC) -shared -fPIC -o .venv-sqlite/stubbed/libsqlite3.so.0 \
		-Wl,--whole-archive .venv-sqlite/lib/libsqlite3.a -Wl,--no-whole-archive -x c - -lpthread -ldl -lm
	export LD_LIBRARY_PATH=$(CURDIR)/.venv-sqlite/stubbed; \
		$(BIN)/python -c 'import sqlite3; assert sqlite3.sqlite_version == "3.26.0"' && \
		$(BIN)/pytest --numprocesses auto --ignore tests/runner --ignore tests/supervision --ignore tests/ticking $(ARGS)
