PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint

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

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --editable .
	touch $@

$(VENV)/.installed-for-tests: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --editable '.[test,lint]'
	touch $@ $(VENV)/.installed
