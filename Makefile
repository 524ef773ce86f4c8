PYTHON ?= python3
BIN := .venv/bin
export HF_HUB_DISABLE_TELEMETRY := 1
# Modules are compiled as they are first imported. Compiling all that are installed would take minutes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: adapter demo demo-visfocus docs test

demo: .venv/installed
	$(BIN)/python -m inksift.synthetic.samples build/invoice.png
	$(BIN)/inksift ask build/invoice.png "What is the invoice number?" "What is the total due?"

demo-visfocus: .venv/installed
	$(BIN)/python benchmarks/small_visfocus.py build/visfocus

# Both steps keep what a stopped run has done.
PAGES ?= 5000
adapter: .venv/installed
	test -f build/documents/ocr.jsonl || $(BIN)/inksift data documents --pages $(PAGES) --output-dir build/documents
	$(BIN)/inksift train --recipe sheets --data build/documents build/documents/line_items.jsonl \
		--output-dir build/adapter --resume $(FLAGS)

docs: .venv/installed
	$(BIN)/mkdocs build

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

# torch is pinned to the release that the documented figures were measured on.
.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/python -c "import inksift.cli.main, inksift.cli.train"
	touch $@
