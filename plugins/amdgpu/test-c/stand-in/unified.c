// A program that requires unified shared memory, with and without xnack.
#pragma omp requires unified_shared_memory

#include "../rocr.h"
#include "cases.h"

// ENV: HSA_XNACK=1
CASE(host_memory_and_other_gpus_are_reached) {
  int *on_other = omp_target_alloc(sizeof(int), 1), plain[2] = {4, 0};
  EXPECT(omp_target_memcpy(on_other, plain, sizeof(int), 0, 0, 1, 0), 0);
#pragma omp target device(0) is_device_ptr(on_other)
  plain[1] = *on_other + !omp_is_initial_device();
  EXPECT(plain[1], 5);
}

// ENV: HSA_XNACK=0 AMDGPU_STAND_IN_FAIL=kernel:0x7000
// EXIT: abort
// STDERR: requires unified_shared_memory, which needs HSA_XNACK=1
// STDERR: ...
CASE(fault_names_the_setting) { offload(); }
