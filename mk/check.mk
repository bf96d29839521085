# The demo and the tests. These targets install what is missing, and say so. Other parts add to:
#   SETUPS  targets that install what their tests need      CHECKS  targets that run those tests
# This file is read before most of them, so its recipes, not its prerequisites, name the two lists.
RELEASES ?= 14 19 22
# For `make check SUITE=folder`: compiler flags (such as -Ifolder), and options of tools/run_suite.py.
SUITE_FLAGS ?=
SUITE_OPTIONS ?=

# bindgen needs libclang and its headers, which come with Clang.
BUILD_TOOLS = $(PYTHON) tools/toolchain.py 22 --no-fortran --apt build-essential libclang1-22
MOCK_PLUGIN = $(BUILD)/test/mock/libomptarget.rtl.mock.so
SETUPS += setup-compilers
CHECKS += check-rust check-library check-programs check-mock

.PHONY: demo setup setup-python setup-build setup-compilers
setup-python:
	@command -v $(PYTHON) >/dev/null || { echo 'Installing with apt-get: python3'; \
	  $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update -qq && apt-get install -qqy python3 >/dev/null'; }
setup-build: setup-python
	$(BUILD_TOOLS)
setup-compilers: setup-build
	$(PYTHON) tools/toolchain.py 22 $(RELEASES)
setup: setup-build
	$(MAKE) -j1 $(SETUPS)

demo: setup-build
	$(MAKE) all
	clang-22 -O2 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu examples/heat.c -o $(BUILD)/heat
	LD_LIBRARY_PATH=$(LIB) $(BUILD)/heat

.PHONY: check check-all check-rust check-library check-programs check-mock
ifdef SUITE
check: setup-compilers
	$(MAKE) all
	$(PYTHON) tools/run_suite.py --runtime $(LIB) $(SUITE_OPTIONS) '$(SUITE)' -- $(SUITE_FLAGS)
else
check: setup
	$(MAKE) all
	$(MAKE) -j1 $(CHECKS)
endif

check-all:
	$(MAKE) check RELEASES='13 14 15 16 17 18 19 20 21 22 23'

check-rust:
	$(CARGO) test --workspace --locked

check-library: all
	test-c/abi/library.sh $(LIB)

check-programs: all
	$(PYTHON) tools/run_tests.py test-c examples/*.c --runtime $(LIB) --platform cpu --releases $(RELEASES)
	$(PYTHON) tools/run_tests.py test-c examples/*.c --runtime $(LIB) --platform host --releases 22

# The mock is never among the products.
.PHONY: $(MOCK_PLUGIN)
$(MOCK_PLUGIN):
	$(CARGO_BUILD) -p omptarget-mock
	install -D $(CARGO_OUT)/libomptarget_mock.so $@

check-mock: all $(MOCK_PLUGIN)
	$(PYTHON) tools/run_mock_tests.py --runtime $(LIB)

LINTERS = $(BUILD)/linters
# Files that git tracks, or would. Shell scripts are known by their first line.
PYTHON_SCRIPTS = $(shell git ls-files --cached --others --exclude-standard '*.py')
SHELL_SCRIPTS = $(shell git grep --untracked -nIE '^.!(/usr/bin/env |/bin/)(ba)?sh$$' | sed -n 's/:1:.*//p')

$(LINTERS)/complete: | setup-python
	$(PYTHON) tools/toolchain.py --apt git python3-venv shellcheck
	@echo 'Installing with pip in $(LINTERS): ruff mypy'
	$(PYTHON) -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
	touch $@

.PHONY: lint
lint: setup-build $(LINTERS)/complete
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(LINTERS)/bin/ruff check $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/ruff format --check $(PYTHON_SCRIPTS)
	$(LINTERS)/bin/mypy --strict $(filter-out test-c/%,$(PYTHON_SCRIPTS))
	shellcheck $(SHELL_SCRIPTS)
