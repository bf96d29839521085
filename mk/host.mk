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
	$(PYTHON) -m tools.installers.toolchain --apt gdb valgrind linux-perf libclang-rt-22-dev

check-cpu: all
	$(PYTHON) -m tools.harness.runner plugins/cpu/test-c --runtime $(LIB) --releases $(RELEASES)
	$(PYTHON) -m plugins.cpu.nests --runtime $(LIB) --releases $(RELEASES) $(NEST_OPTIONS)
	RUNTIME=$(LIB) $(PYTHON) -m plugins.cpu.debugging.test_tools
