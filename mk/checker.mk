# The library behind `omptarget check`, the process that runs the strict device's kernels, and their tests.
CARGO_PACKAGES += omptarget-check omptarget-strict
PRODUCTS += $(LIB)/libomptarget.listener.check.so $(LIB)/omptarget-strict-kernels
CHECKS += check-checker

$(LIB)/libomptarget.listener.check.so: $(CARGO_OUT)/libomptarget_check.so
	install -D $< $@

$(LIB)/omptarget-strict-kernels: $(CARGO_OUT)/omptarget-strict-kernels
	install -D $< $@

.PHONY: check-checker
check-checker: all
	$(PYTHON) -m tools.suites.checker --runtime $(LIB)
