# The CPU plugin, named for the architecture that it is built for.
HOST_ARCHITECTURE := $(firstword $(subst -, ,$(subst powerpc,ppc,$(or $(TARGET),$(shell uname -m)))))
CARGO_PACKAGES += omptarget-host
PRODUCTS += $(LIB)/libomptarget.rtl.$(HOST_ARCHITECTURE).so

$(LIB)/libomptarget.rtl.$(HOST_ARCHITECTURE).so: $(CARGO_OUT)/libomptarget_host.so
	install -D $< $@

CHECKS += check-cpu
.PHONY: check-cpu
check-cpu: all
	$(PYTHON) tools/run_tests.py plugins/cpu/test-c --runtime $(LIB) --releases $(RELEASES)
