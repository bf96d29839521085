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

.PHONY: setup-amdgpu check-amdgpu amdgpu-bundle check-amdgpu-bundle
setup-amdgpu:
	$(PYTHON) -m tools.amdgpu.toolchain

# Clang 19 cannot compile the RPC tests for AMD GPUs.
AMDGPU_NEEDS_22 = plugins/gpu/test-c/rpc*.c plugins/gpu/test-c/images/launches.cpp plugins/amdgpu/test-c/profile.c \
  $(addprefix plugins/amdgpu/test-c/stand-in/,extern_variables.c launches.cpp printing_*.c version_6.c)

check-amdgpu: all $(AMDGPU_STAND_INS)
	$(PYTHON) -m tools.amdgpu.header
	$(AMDGPU_TESTS) --platform 'amdgpu$$|run-ahead' test-c
	$(AMDGPU_TESTS) plugins/amdgpu/test-c $(addprefix plugins/gpu/test-c/,bitcode.c transfers.c images)
	$(AMDGPU_TESTS) --platform 'amdgpu$$' test-c/fortran --releases 22
	$(AMDGPU_TESTS) $(AMDGPU_NEEDS_22) --releases 22

# The processor of the GPU that is to run the bundle.
AMDGPU ?= gfx942
check-amdgpu-bundle: GPU_BUNDLE_FLAGS = --try
amdgpu-bundle check-amdgpu-bundle: $(AMDGPU_STAND_INS)
	$(PYTHON) -m tools.installers.toolchain --apt xz-utils
	$(MAKE) all
	$(PYTHON) -m tools.gpu.bundle $(LIB) --gpu '$(AMDGPU)' $(GPU_BUNDLE_FLAGS)
