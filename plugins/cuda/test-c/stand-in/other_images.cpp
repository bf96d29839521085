// Images that no compiler here embeds: tools/cuda/tests.py puts one in the cubin's place, by the case's name.
// FLAGS: -O0
// RELEASES: 19
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
#include "cases.h"

#pragma omp declare target
struct Offset {
  long value;
  Offset() : value(omp_is_initial_device() ? 0 : 2 + omp_get_device_num()) {}
} offset;
#pragma omp end declare target

static void offload() {
  long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 100; i++) sum += offset.value > 0;
  EXPECT(sum, 100);
}

// STDOUT: ^launch nvptx\$device\$init
// STDOUT: grid 4,1,1, block 32,1,1
// STDOUT: ^reduction buffer of 8192 bytes
CASE(ptx) { offload(); }

// ENV: CUDA_STAND_IN_ARCHITECTURE=75
// EXIT: abort
// STDERR: has PTX for sm_80, but the GPU && --offload-arch=sm_75
// STDERR: ...
CASE(ptx_for_a_newer_gpu) { offload(); }

// EXIT: abort
// STDERR: CUDA_ERROR_INVALID_PTX && Its log: ptxas refused; the text
// STDERR: ...
CASE(ptx_with_a_mistake) { offload(); }

// STDOUT: grid 4,1,1, block 32,1,1
CASE(abi_version_7) { offload(); }

// EXIT: abort
// STDERR: ELF ABI version 9
// STDERR: ...
CASE(abi_version_9) { offload(); }

// EXIT: abort
// STDERR: damaged|truncated
// STDERR: ...
CASE(truncated) { offload(); }
