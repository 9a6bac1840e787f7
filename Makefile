# The server embeds the system's Python, so the virtual environment is made from the same one.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
FUZZ_SECONDS ?= 600
FUZZ_SEED ?= 0
TORCH := torch==2.13.0+cpu
PIP := $(VENV)/bin/pip install --quiet --quiet
KERNELS := $(shell grep -rl --include='*.py' '^. cython:' pyfuncs; find pyfuncs -name '*.pxd')
COMPILED := $(VENV)/compiled-$(if $(filter 1,$(RETRACE_CHECKED)),checked,fast)

.PHONY: all demo docs test fuzz lint clean packages
.DELETE_ON_ERROR:

all: $(COMPILED)

demo: all
	@$(VENV)/bin/pg-retrace demo build/demo

# The SQL reference, and the results that the pages show below their examples.
docs: all
	$(VENV)/bin/python scripts/sql_reference.py
	$(VENV)/bin/python scripts/examples.py $(ARGS)

test: all
	@scripts/system-packages scripts/packages-test.txt
	$(VENV)/bin/pytest $(ARGS)

# A copy of the package, built with bounds checks and AddressSanitizer, which also sees raw pointers.
fuzz: $(VENV)/installed
	@echo "Compiling checked kernels into build/fuzz"
	@RETRACE_CHECKED=1 CFLAGS=-fsanitize=address LDFLAGS=-fsanitize=address $(VENV)/bin/python setup.py --quiet \
		build --build-lib build/fuzz --build-temp build/fuzz-objects
	PYTHONPATH=build/fuzz LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
		PYTHONMALLOC=malloc $(VENV)/bin/python tests/fuzz.py $(FUZZ_SECONDS) $(FUZZ_SEED)

lint: all
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

clean:
	-@test ! -d build/demo/cluster || $(VENV)/bin/pg-retrace db stop build/demo/cluster
	rm -rf build dist $(VENV) pyfuncs/*.egg-info
	find pyfuncs -name '*.so' -delete

packages:
	@scripts/system-packages scripts/packages.txt

# PyPI's torch is a CUDA build of several gigabytes. The CPU build comes from wherever pip is
# set to look, or else from PyTorch's own index.
$(VENV)/created: | packages
	@echo "Creating $(VENV), with PyTorch for the CPU"
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) --upgrade pip 'setuptools>=77' 'Cython>=3.2'
	@$(PIP) $(TORCH) 2>/dev/null || $(PIP) $(TORCH) --index-url https://download.pytorch.org/whl/cpu
	@touch $@

$(VENV)/installed: pyproject.toml $(VENV)/created
	@echo "Installing Python packages"
	@$(PIP) $$($(VENV)/bin/python scripts/requirements.py)
	@test -x $(VENV)/bin/pg-retrace || RETRACE_SKIP_KERNELS=1 $(PIP) --no-build-isolation --no-deps --editable .
	@touch $@

# Only changed kernels are compiled, unless the last build had the other RETRACE_CHECKED.
$(COMPILED): setup.py $(KERNELS) $(VENV)/installed
	@echo "Compiling the kernels"
	@$(VENV)/bin/python setup.py --quiet build_ext --inplace \
		$(if $(filter-out $@,$(wildcard $(VENV)/compiled-*)),--force)
	@rm -f $(VENV)/compiled-*
	@touch $@
