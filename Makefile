# TensorFlow and Ray, which the tests and benchmarks need, have no build for a later one.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
DEMO_VENV ?= .venv-demo

# These reach the recipes through the environment, unexpanded, so spaces, quotes and $ stay text.
override DATA := $(value DATA)
override JOB := $(value JOB)
export DATA JOB

LIST_PEERS := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["bench"], sep="\n")

.PHONY: test demo bench gpu-check ship-check

test: $(VENV)/.has-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

demo: $(DEMO_VENV)/.has-demo
	@$(DEMO_VENV)/bin/python examples/demo.py $${DATA:+-- "$$DATA"}

bench: $(VENV)/.has-bench
	@$(VENV)/bin/python -m benchmarks $${JOB:+"$$JOB"} $(OPTIONS)

# With GPU_PYTHON=python3, it uses that Python as it is and installs nothing.
gpu-check: $(if $(GPU_PYTHON),,$(VENV)/.has-gpu)
	@$(or $(GPU_PYTHON),$(VENV)/bin/python) -m benchmarks.gpu_check $(OPTIONS)

# PYTHONS="python3.14 python3.15" tries each of them.
ship-check: | $(VENV)/bin/pip
	@$(VENV)/bin/python tests/shipping/ship_check.py $(PYTHONS)

$(VENV)/bin/pip $(DEMO_VENV)/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.has-test: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[test]'
	@touch $@

$(VENV)/.has-gpu: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[torch]' opencv-python-headless
	@touch $@

$(DEMO_VENV)/.has-demo: pyproject.toml | $(DEMO_VENV)/bin/pip
	$(DEMO_VENV)/bin/pip install --quiet --editable '.[demo]'
	@touch $@

# One peer with no build for this machine must not keep the others out; the table shows it as missing.
$(VENV)/.has-bench: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[bench]' || { \
		$(VENV)/bin/pip install --quiet --editable . && \
		$(VENV)/bin/python -c '$(LIST_PEERS)' | while read -r peer; do \
			$(VENV)/bin/pip install --quiet "$$peer" || echo "Going on without $$peer"; \
		done; }
	@touch $@
