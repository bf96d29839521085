# Flang 21 and 23, and Clang 21 and 23 with their own link tools and libomp, from Debian unstable. It needs root or sudo.
IN_UNSTABLE = $(PYTHON) -m tools.installers.unstable --share $(BUILD)

.PHONY: check-unstable
check-unstable: setup-build
	$(PYTHON) -m tools.cuda.toolchain
	$(MAKE) all $(MOCK_PLUGIN) $(LEVEL_ZERO_STAND_IN) $(CUDA_STAND_INS) $(AMDGPU_STAND_INS)
	$(IN_UNSTABLE) $(PYTHON) -m tools.harness.runner test-c examples/*.c --runtime $(LIB) --platform cpu --releases 21 23
	$(IN_UNSTABLE) $(PYTHON) -m tools.suites.mock test-c/fortran --runtime $(LIB) --platform staging --releases 21 23
	$(IN_UNSTABLE) $(PYTHON) -m tools.suites.checker test-c/fortran test-c/mistakes/*.f90 --runtime $(LIB) --releases 21 23
	$(IN_UNSTABLE) $(PYTHON) -m tools.level_zero.tests plugins/level-zero/test-c/bare.c --runtime $(LIB) --platform stand-in
	$(IN_UNSTABLE) $(PYTHON) -m tools.cuda.tests test-c plugins/cuda/test-c plugins/gpu/test-c --runtime $(LIB) --releases 21
	$(IN_UNSTABLE) $(PYTHON) -m tools.cuda.tests plugins/gpu/test-c --runtime $(LIB) --releases 23
	$(IN_UNSTABLE) $(AMDGPU_TESTS) test-c plugins/amdgpu/test-c plugins/gpu/test-c --releases 21
	$(IN_UNSTABLE) $(GENERATOR) --releases 21 23
