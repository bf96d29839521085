# The plugin for AMD GPUs, and its tests on the real ROCr over a stand-in for the kernel driver.
CARGO_PACKAGES += omptarget-amdgpu
PRODUCTS += $(LIB)/libomptarget.rtl.amdgpu.so
SETUPS += setup-amdgpu
CHECKS += check-amdgpu

$(LIB)/libomptarget.rtl.amdgpu.so: $(CARGO_OUT)/libomptarget_amdgpu.so
	install -D $< $@

# ROCr's table of calls differs between releases, so each has its own build. Release 6 comes from conda-forge.
AMDGPU_STAND_INS = $(foreach release,5 $(if $(shell command -v micromamba),6),$(BUILD)/test/amdgpu/stand_in_$(release).so)
rocr_headers = $(shell $(PYTHON) -m tools.amdgpu.toolchain --headers $(1))

# The one C++ file needs nothing of the C++ library.
$(BUILD)/test/amdgpu/stand_in_%.so: $(wildcard testing/stand-ins/amdgpu/* testing/stand-ins/common/*) | setup-amdgpu
	mkdir -p $(@D)
	clang-22 -O1 -g -Wall -Wextra -Werror -Wno-c23-extensions -shared -fPIC -fvisibility=hidden \
	  -fno-exceptions -fno-threadsafe-statics -pthread -Wl,-z,defs $(call rocr_headers,$*) \
	  -Itesting/stand-ins/common $(filter %.c %.cpp,$^) -o $@

AMDGPU_TESTS = $(PYTHON) -m tools.amdgpu.tests --runtime $(LIB)

.PHONY: setup-amdgpu check-amdgpu
setup-amdgpu:
	$(PYTHON) -m tools.amdgpu.toolchain

check-amdgpu: all $(AMDGPU_STAND_INS)
	$(PYTHON) -m tools.amdgpu.header
	$(AMDGPU_TESTS) --platform 'amdgpu$$' test-c
	$(AMDGPU_TESTS) plugins/amdgpu/test-c plugins/gpu/test-c/transfers.c plugins/gpu/test-c/images
