# Every target sets up its own environment in .venv, from the versions in requirements/.
# `make check PYTHON=python3` uses that interpreter's packages instead, and needs no network.

# Hardware counts even if its driver is broken: such a machine must fail, not fall back to the CPU.
HAS_NVIDIA := $(shell sh scripts/has-nvidia-gpu && echo yes)
BACKEND ?= $(if $(HAS_NVIDIA),cuda,cpu)
ARGS ?=
LIBRARIES ?= causal_conv1d cutlass deepspeed flag_gems flashinfer vllm
TIME ?= 10m
BASE ?= reports/baseline
HEAD ?= reports/latest

ifeq ($(origin PYTHON),undefined)
FLAVOUR := $(if $(HAS_NVIDIA),cuda,cpu)
PYTHON := .venv/bin/python
READY := .venv/ready-$(FLAVOUR)
endif

export PYTHONPATH := $(CURDIR)/harness$(if $(PYTHONPATH),:$(PYTHONPATH))
KERNCHECK = $(PYTHON) -m kerncheck

.PHONY: check faults libraries fuzz diff test test-quick lint lock bench setup

check: $(READY)
	$(KERNCHECK) run --bundled --backend $(BACKEND) --fail-on-skip $(ARGS)

faults: $(READY)
	$(KERNCHECK) faults --bundled --backend $(BACKEND) --fail-on-skip $(ARGS)

libraries: SOURCES := $(CURDIR)/cases/libraries/.sources
libraries: $(READY)
	$(PYTHON) scripts/fetch_sources.py cases/libraries/sources.toml
	PYTHONPATH="$(SOURCES)/python:$$PYTHONPATH" GEMS_VENDOR=nvidia FLAGGEMS_CACHE_DIR="$(SOURCES)/cache" \
		$(KERNCHECK) run $(addprefix cases/libraries/,$(LIBRARIES)) --backend $(BACKEND) $(ARGS)

fuzz: $(READY)
	$(KERNCHECK) fuzz --bundled --backend $(BACKEND) --time $(TIME) $(ARGS)

diff: $(READY)
	$(KERNCHECK) diff "$(BASE)" "$(HEAD)" $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

test-quick: $(READY)
	$(MAKE) test ARGS="-m quick $(ARGS)"

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command; lint_imports_command()" --no-cache

lock: $(READY)
	KERNCHECK_CUDA=13.0 $(PYTHON) -m uv pip compile pyproject.toml --group dev --group torch --python-version 3.11 \
		--excludes requirements/torch.txt --custom-compile-command "make lock" --quiet -o requirements/pinned.txt $(ARGS)

bench: $(READY)
	$(PYTHON) -m $(if $(filter cuda,$(BACKEND)),benchmarks,benchmarks.cpu_backend) $(ARGS)

setup: $(READY)

.venv/ready-%: pyproject.toml scripts/make-venv scripts/cuda_requirements.py $(wildcard requirements/*.txt)
	rm -f .venv/ready-*
	sh scripts/make-venv .venv $*
	touch $@
