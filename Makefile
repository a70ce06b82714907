PYTHON ?= python3.11
BIN := .venv/bin
# The machine's own uv if there is one, else a private copy.
UV := $(or $(shell command -v uv),.tools/bin/uv)
COMPILE = $(UV) pip compile --quiet --no-header --no-annotate --python-version 3.11
# The demo has a smaller environment of its own, unless the full one is there already.
DEMO_ENV := $(if $(wildcard .venv/.installed),.venv,.venv-demo)
PYTEST := $(BIN)/pytest --numprocesses 2
BENCHMARKS := preprocessing schema guide engines history reading torchrec_files training negatives comparing daily serving survey waiting buckets estimates

.PHONY: install demo test test-quick lint bench lock docs

install: .venv/.installed

# Python may keep the bytecode of what the demo imports, which is quicker than compiling it all.
demo: $(DEMO_ENV)/.installed
	PYTHONDONTWRITEBYTECODE= $(DEMO_ENV)/bin/criteo demo

test: lint
	$(PYTEST) --dist loadgroup

test-quick: install
	$(PYTEST) --dist worksteal --hypothesis-profile quick -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .venv-torchrec/.installed
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

docs: install
	$(BIN)/python docs/write_settings.py

# Pins that still fit are kept. The others follow locks/dev.txt, which is what the tests run on.
# The override in the demo's lock drops Beam's gcp extra.
lock: | $(UV)
	$(COMPILE) pyproject.toml --all-extras --group dev -o locks/dev.txt
	$(COMPILE) pyproject.toml --all-extras --group compose -c locks/dev.txt -o locks/compose.txt
	$(COMPILE) locks/preprocess.in -c locks/dev.txt -o locks/preprocess.txt
	$(COMPILE) locks/model.in -c locks/dev.txt -o locks/model.txt
	$(COMPILE) locks/cuda.in --python-platform x86_64-manylinux_2_36 -c locks/model.txt -o locks/cuda.txt
	echo apache-beam | $(COMPILE) pyproject.toml --overrides /dev/stdin \
		--excludes locks/demo-excludes.in -c locks/dev.txt -o locks/demo.txt
	cp locks/dev.txt locks/oldest.txt
	$(COMPILE) pyproject.toml locks/oldest.in --all-extras -o locks/oldest.txt
	$(COMPILE:3.11=3.12) pyproject.toml --all-extras --python-platform linux \
		--excludes locks/astro-provides.in -c locks/oldest.txt -o requirements.txt
	$(COMPILE) --universal criteo_airflow/integrations/tft/requirements.in \
		-o criteo_airflow/integrations/tft/requirements.txt

# Bytecode is compiled now, because without it Beam alone takes seconds longer to import.
.venv/.installed: pyproject.toml locks/dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --no-deps -r locks/dev.txt -e .
	$(BIN)/python -m compileall -q criteo_airflow
	touch $@

.venv-demo/.installed: pyproject.toml locks/demo.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-demo
	$(UV) pip install --quiet --python .venv-demo --no-deps -r locks/demo.txt -e .
	touch $@

# Only benchmarks use it. TorchRec asks for FBGEMM's GPU build, hence --no-deps.
.venv-torchrec/.installed: benchmarks/peers/torchrec.txt
	$(PYTHON) -m venv .venv-torchrec
	.venv-torchrec/bin/pip install --quiet $$(grep -v ^torchrec $<)
	.venv-torchrec/bin/pip install --quiet --no-deps $$(grep ^torchrec $<)
	touch $@

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
