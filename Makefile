PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test check bench space

run: .venv/app
	$(BIN)/python app.py --browser $(ARGS)

test: .venv/tests
	$(BIN)/python -m pytest $(ARGS)

check: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)

space: .venv/app
	$(if $(SPACE),,$(error Name the Space: make space SPACE=your-name/dagformer-lab))
	folder=$$(mktemp -d) && git archive HEAD | tar -x -C $$folder && $(BIN)/hf upload $(SPACE) $$folder . --repo-type space

# Each file under .venv marks one set of packages as installed, at the tested versions.
.venv/app: requirements.txt constraints.txt
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or newer is needed. Name one: make PYTHON=python3.12')"
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -r requirements.txt
	touch $@

.venv/tests: .venv/app pyproject.toml
	$(BIN)/python -m pip install -c constraints.txt -e ".[test]"
	command -v chromium || command -v chromium-browser || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@

.venv/peers: .venv/tests
	$(BIN)/python -m pip install -c constraints.txt -e ".[peers]"
	$(BIN)/python -m pip install --no-deps transformer-lens==4.5.0
	touch $@
