PYTHON ?= python3
BIN := .venv/bin
# What installs into the environment in $(@D). CI passes uv, which is several times faster.
PIP ?= $(@D)/bin/pip
INSTALL = VIRTUAL_ENV=$(@D) $(PIP) install --quiet
# Packages may be installed uncompiled, so let Python keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

OLDEST := .venv-oldest
# These need no built-in MuJoCo task, and between them use each library that has a floor.
OLDEST_TESTS := tests/test_install.py $(wildcard tests/data/test_suites.py) tests/data/test_import_csv.py \
	tests/data/test_import_video.py::test_lerobot tests/data/test_publish.py tests/rl/test_scoring.py

.PHONY: install demo test test-oldest lint docs

install: .venv/.installed

demo: install
	$(BIN)/gpil train fetch-pick --noise 2 --steps 200000

test: .venv/.developing
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-oldest: $(OLDEST)/.installed
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest -p no:cacheprovider --disable-warnings $(OLDEST_TESTS)

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.developing
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

.venv/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --constraint requirements.txt --editable '.[onnx,video]'
	touch $@

.venv/.developing: .venv/.installed
	$(INSTALL) --requirement requirements.txt
	touch $@

$(OLDEST)/.installed: pyproject.toml requirements-oldest.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	$(INSTALL) --no-compile --requirement requirements-oldest.txt --editable .
	touch $@
