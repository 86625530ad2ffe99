PYTHON ?= python3
VENV ?= .venv
# The build of ONNX Runtime to install: cpu or gpu.
RUNTIME ?= cpu

.PHONY: demo test lint matrix

demo: $(VENV)/.installed
	$(VENV)/bin/onnx-exporter convert models/demo.py:SignalClassifier --input signal:batch,length,8 \
		-o build/demo.onnx --report build/demo.html

test: $(VENV)/.installed-for-tests
	$(VENV)/bin/python -m pytest -n 2

lint: $(VENV)/.installed-for-tests
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mypy

# Other versions of Python, torch and ONNX Runtime. CELLS=oldest runs one of them.
matrix:
	.ci/matrix $(CELLS)

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --editable '.[$(RUNTIME)]'
	touch $@

$(VENV)/.installed-for-tests: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --editable '.[$(RUNTIME),test,lint]'
	touch $@ $(VENV)/.installed
