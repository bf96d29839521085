# The plugin for Intel GPUs and its tests.
CARGO_PACKAGES += omptarget-level-zero
PRODUCTS += $(LIB)/libomptarget.rtl.level_zero.so

$(LIB)/libomptarget.rtl.level_zero.so: $(CARGO_OUT)/libomptarget_level_zero.so
	install -D $< $@

SETUPS += setup-level-zero
CHECKS += check-level-zero

LEVEL_ZERO_STAND_IN = $(BUILD)/test/level-zero/libze_stand_in.so
LEVEL_ZERO_TESTS = $(wildcard $(addprefix plugins/level-zero/test-c/,*.c stand-in))

# Without -Bsymbolic, the loader's functions of the same names would take the place of the driver's.
$(LEVEL_ZERO_STAND_IN): $(wildcard testing/stand-ins/level-zero/* testing/stand-ins/common/*)
	mkdir -p $(@D)
	$(CC) -std=gnu2x -O1 -g -Wall -Wextra -Werror -shared -fPIC -pthread -Itesting/stand-ins/common -Wl,-Bsymbolic \
	  $(filter %.c,$^) -o $@

.PHONY: setup-level-zero check-level-zero check-intel-gpu
setup-level-zero:
	$(PYTHON) -m tools.level_zero.drivers

check-level-zero: all $(LEVEL_ZERO_STAND_IN)
	$(PYTHON) -m tools.level_zero.header
	RUNTIME=$(LIB) $(PYTHON) -m tools.level_zero.images
	$(PYTHON) -m tools.level_zero.tests --runtime $(LIB) --platform 'discrete|integrated$$|intel' $(LEVEL_ZERO_TESTS) \
	  $(addprefix test-c/,mapping routines concurrency errors lifecycle/start_and_exit.cpp lifecycle/processes.c)

# For a machine with an Intel GPU and its driver.
check-intel-gpu: setup-build
	$(PYTHON) -m tools.level_zero.drivers --compiler-only
	$(MAKE) all conformance-crate
	$(CONFORMANCE) --intel-gpu
	$(PYTHON) -m tools.level_zero.tests --runtime $(LIB) --platform hardware plugins/level-zero/test-c/bare.c
