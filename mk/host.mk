# The CPU plugin, named for the architecture that it is built for.
HOST_ARCHITECTURE := $(firstword $(subst -, ,$(subst powerpc,ppc,$(or $(TARGET),$(shell uname -m)))))
CARGO_PACKAGES += omptarget-host
PRODUCTS += $(LIB)/libomptarget.rtl.$(HOST_ARCHITECTURE).so

$(LIB)/libomptarget.rtl.$(HOST_ARCHITECTURE).so: $(CARGO_OUT)/libomptarget_host.so
	install -D $< $@

# More programs of random nests than `make check` tries: NEST_OPTIONS='--count 50'.
NEST_OPTIONS ?=

SETUPS += setup-debuggers
CHECKS += check-cpu
.PHONY: setup-debuggers check-cpu
setup-debuggers:
	$(PYTHON) tools/toolchain.py --apt gdb valgrind linux-perf libclang-rt-22-dev

check-cpu: all
	$(PYTHON) tools/run_tests.py plugins/cpu/test-c --runtime $(LIB) --releases $(RELEASES)
	PYTHONPATH=tools $(PYTHON) plugins/cpu/nests.py --runtime $(LIB) --releases $(RELEASES) $(NEST_OPTIONS)
	PYTHONPATH=tools RUNTIME=$(LIB) $(PYTHON) plugins/cpu/debugging/test_tools.py
