PYTHON ?= python3
BIN := .venv/bin

OLDEST := .venv-oldest
# These need no built-in MuJoCo task, and between them use each library that has a floor.
OLDEST_TESTS := tests/test_install.py $(wildcard tests/data/test_suites.py) tests/data/test_import_csv.py \
	tests/data/test_import_video.py::test_lerobot tests/data/test_publish.py tests/rl/test_scoring.py

.PHONY: install demo test test-oldest lint

install: .venv/.installed

demo: install
	$(BIN)/gpil train fetch-pick --noise 2 --steps 200000

test: .venv/.developing
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-oldest: $(OLDEST)/.installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest -n auto --maxprocesses 4 --dist worksteal \
		--disable-warnings $(OLDEST_TESTS)

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[onnx,video]'
	touch $@

.venv/.developing: .venv/.installed
	$(BIN)/pip install --quiet --requirement requirements.txt
	touch $@

$(OLDEST)/.installed: pyproject.toml requirements-oldest.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --no-compile --requirement requirements-oldest.txt --editable .
	touch $@
