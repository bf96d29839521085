# The demo and the tests. These targets install what is missing, and say so. Other parts add to:
#   SETUPS  targets that install what their tests need      CHECKS  targets that run those tests
# This file is read before most of them, so its recipes, not its prerequisites, name the two lists.
RELEASES ?= 14 19 22
# For `make check SUITE=folder`: compiler flags (such as -Ifolder), and options of tools/run_suite.py.
SUITE_FLAGS ?=
SUITE_OPTIONS ?=

# bindgen needs libclang and its headers, which come with Clang.
BUILD_TOOLS = $(PYTHON) -m tools.installers.toolchain 22 --no-fortran --apt build-essential libclang1-22
MOCK_PLUGIN = $(BUILD)/test/mock/libomptarget.rtl.mock.so
SETUPS += setup-compilers
CHECKS += check-rust check-library check-programs check-demo check-mock

.PHONY: demo setup setup-python setup-build setup-compilers
setup-python:
	@command -v $(PYTHON) >/dev/null || { echo 'Installing with apt-get: python3'; \
	  $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update -qq && apt-get install -qqy python3 >/dev/null'; }
setup-build: setup-python
	$(BUILD_TOOLS)
setup-compilers: setup-build
	$(PYTHON) -m tools.installers.toolchain 22 $(RELEASES)
setup: setup-build
	$(MAKE) -j1 $(SETUPS)

$(BUILD)/heat: examples/heat.c
	@mkdir -p $(@D)
	clang-22 -O2 -g -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu $< -o $@

demo: setup-build
	$(MAKE) all $(BUILD)/heat
	LD_LIBRARY_PATH=$(LIB) $(BUILD)/heat

.PHONY: check check-all check-rust check-library check-programs check-demo check-mock
ifdef SUITE
check: setup-compilers
	$(MAKE) all
	$(PYTHON) -m tools.suites.external --runtime $(LIB) $(SUITE_OPTIONS) '$(SUITE)' -- $(SUITE_FLAGS)
else
check: setup
	$(MAKE) all
	$(MAKE) -j1 $(CHECKS)
endif

check-all:
	$(MAKE) check RELEASES='13 14 15 16 17 18 19 20 21 22 23'
	$(MAKE) check-unstable

check-rust:
	$(CARGO) test --workspace --locked

check-library: all
	test-c/abi/library.sh $(LIB)

check-programs: all
	$(PYTHON) -m tools.harness.runner test-c examples/*.c --runtime $(LIB) --platform cpu --releases $(RELEASES)
	$(PYTHON) -m tools.harness.runner test-c examples/*.c --runtime $(LIB) --platform host --releases 22

# It is the first program that people give the checker, which must find nothing.
check-demo: all $(BUILD)/heat
	OMP_WAIT_POLICY=passive $(BUILD)/bin/omptarget check -- $(BUILD)/heat

# The mock is never among the products.
.PHONY: $(MOCK_PLUGIN)
$(MOCK_PLUGIN):
	$(CARGO_BUILD) -p omptarget-mock
	install -D $(CARGO_OUT)/libomptarget_mock.so $@

check-mock: all $(MOCK_PLUGIN)
	$(PYTHON) -m tools.suites.mock --runtime $(LIB)
