# The plugin for NVIDIA GPUs, its tests over a stand-in driver, and the bundle that runs them on a real one.
CARGO_PACKAGES += omptarget-cuda
PRODUCTS += $(LIB)/libomptarget.rtl.cuda.so
SETUPS += setup-cuda
CHECKS += check-cuda

$(LIB)/libomptarget.rtl.cuda.so: $(CARGO_OUT)/libomptarget_cuda.so
	install -D $< $@

CUDA_STAND_INS = $(BUILD)/test/cuda/full/libcuda.so.1 $(BUILD)/test/cuda/lean/libcuda.so.1
CUDA_INSTANT = $(BUILD)/test/cuda/instant/libcuda.so.1
CUDA_RELEASES = 14 15 16 17 18 19 20 21 22 23

$(BUILD)/test/cuda/lean/libcuda.so.1: CUDA_STAND_IN_FLAGS = -Wl,--version-script=testing/stand-ins/cuda/lean.map
# Of two definitions, the linker takes the first. Valgrind has no room for the whole arena.
$(CUDA_INSTANT): CUDA_STAND_IN_FLAGS = -std=gnu2x -O2 -DARENA_BITS=32 -Wl,-z,muldefs testing/stand-ins/cuda/instant/calls.c
# LLVM's plugin opens the name without a version.
$(CUDA_STAND_INS) $(CUDA_INSTANT): $(wildcard testing/stand-ins/cuda/* testing/stand-ins/common/*) ffi/cuda.h
	mkdir -p $(@D)
	$(CC) -O1 -g -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden -pthread -Iffi -Itesting/stand-ins/common \
	  -Wl,-soname,libcuda.so.1 -Wl,-z,nodelete $(CUDA_STAND_IN_FLAGS) $(filter %.c,$^) -o $@
	ln -sf libcuda.so.1 $(@D)/libcuda.so

.PHONY: setup-cuda check-cuda check-cuda-releases check-cuda-header bench-cuda gpu-bundle check-gpu-bundle
setup-cuda:
	$(PYTHON) -m tools.cuda.toolchain 14 16 22

check-cuda: all $(CUDA_STAND_INS)
	$(PYTHON) -m tools.cuda.tests --runtime $(LIB) test-c plugins/cuda/test-c plugins/gpu/test-c
	$(PYTHON) -m tools.cuda.tests --runtime $(LIB) plugins/cuda/test-c/images plugins/gpu/test-c/images --releases 14 16 22
	$(PYTHON) -m tools.cuda.tests --runtime $(LIB) plugins/cuda/test-c/stand-in/run_ahead.c --releases 22
	$(PYTHON) -m tools.cuda.tests --runtime $(LIB) test-c/fortran --releases 22

check-cuda-releases: all $(CUDA_STAND_INS)
	$(PYTHON) -m tools.cuda.toolchain $(CUDA_RELEASES)
	$(PYTHON) -m tools.cuda.tests --runtime $(LIB) plugins/cuda/test-c/images plugins/gpu/test-c/images --releases $(CUDA_RELEASES)

check-cuda-header:
	$(PYTHON) -m tools.cuda.header

bench-cuda: setup-cuda $(CUDA_INSTANT)
	$(MAKE) all
	$(PYTHON) -m tools.cuda.bench --runtime $(LIB)

# With 12 the bundle runs on more drivers, and building it needs micromamba.
CUDA_TOOLS ?= 12
check-gpu-bundle: GPU_BUNDLE_FLAGS = --try
gpu-bundle check-gpu-bundle: $(CUDA_STAND_INS)
	$(PYTHON) -m tools.installers.toolchain --apt xz-utils
	CUDA_TOOLS=$(CUDA_TOOLS) $(PYTHON) -m tools.cuda.toolchain 22
	$(MAKE) all
	CUDA_TOOLS=$(CUDA_TOOLS) $(PYTHON) -m tools.gpu.bundle $(LIB) $(GPU_BUNDLE_FLAGS)
