// Identity, the choice of GPUs, copies between them, and mapping without copies.
#include "../rocr.h"
#include "cases.h"
#include "routines.h"

// RUN: ROCR_VISIBLE_DEVICES=0,1,2
// STDOUT: ^3: GPU-0123456789abcde0 GPU-0123456789abcde2$
// RUN: ROCR_VISIBLE_DEVICES=2,0
// STDOUT: ^2: GPU-0123456789abcde2 GPU-0123456789abcde0$
// RUN: ROCR_VISIBLE_DEVICES=GPU-0123456789abcde1
// STDOUT: ^1: GPU-0123456789abcde1 GPU-0123456789abcde1$
// RUN: LIBOMPTARGET_BIND=1 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=5
// STDOUT: ^1: GPU-0123456789abcde2 GPU-0123456789abcde2$
// RUN: AMDGPU_STAND_IN_PARTITIONS=1
// STDOUT: ^3: GPU-0123456789abcde0 GPU-0123456789abcde0-2$
CASE(first_and_last) {
  setenv("AMDGPU_STAND_IN_DEVICES", "3", 1);
  int count = omp_get_num_devices(), seen = -1;
  const char *last = ROUTINE(omp_get_uid_from_device)(count - 1);
  printf("%d: %s %s\n", count, ROUTINE(omp_get_uid_from_device)(0), last);
#pragma omp target device(ROUTINE(omp_get_device_from_uid)(last)) map(from : seen)
  seen = omp_get_device_num();
  EXPECT(seen, count - 1);
}

// STDOUT: Stand-in GPU
// STDOUT: Target ID +gfx90a:sramecc\+:xnack-$
// STDOUT: Compute units +110$
CASE(information) {
  ROUTINE(__tgt_print_device_info)(1);
  EXPECT(ROUTINE(omp_get_gprivate_limit)(0, 0), 64 << 10);
}

// Only the two blocks that are copied get mapped on the other GPU, and once.
// RUN: AMDGPU_STAND_IN_PEERS=1
// RUN: AMDGPU_STAND_IN_PEERS=0
CASE(between_devices) {
  enum { WORDS = 1 << 20, BYTES = WORDS * sizeof(int) };
  int *values = sequence(WORDS, 3), *back = zeroed_ints(WORDS), has_peers = atoi(getenv("AMDGPU_STAND_IN_PEERS"));
  char *here = omp_target_alloc(2 * BYTES, 0), *there = omp_target_alloc(BYTES, 1);
  EXPECT(omp_target_memcpy(here, values, BYTES, 0, 0, 0, HOST), 0);
  long downloads = COUNT("download"), opened = COUNT("hsa_amd_agents_allow_access");
  EXPECT(omp_target_memcpy(there, here, BYTES, 0, 0, 1, 0), 0);
  EXPECT(omp_target_memcpy(here, there, BYTES, BYTES, 0, 0, 1), 0);
  EXPECT(COUNT("download") == downloads, has_peers);
  CHECK(!has_peers || COUNT("hsa_amd_agents_allow_access") == opened + 2);
  EXPECT(omp_target_memcpy(back, here, BYTES, 0, BYTES, HOST, 0), 0);
  EXPECT(memcmp(values, back, BYTES), 0);
}

// Only the first GPU reaches both sides of the last copy, so the engine of the second must not get it.
// ENV: HSA_DISABLE_FRAGMENT_ALLOCATOR=1
CASE(copy_from_memory_that_another_gpu_has_opened) {
  enum { WORDS = 1 << 20, BYTES = WORDS * sizeof(int) };
  int *values = sequence(WORDS, 3), *back = zeroed_ints(WORDS);
  char *here = omp_target_alloc(BYTES, 0), *there = omp_target_alloc(BYTES, 1), *closed = omp_target_alloc(BYTES, 0);
  EXPECT(omp_target_memcpy(here, values, BYTES, 0, 0, 0, HOST), 0);
  EXPECT(omp_target_memcpy(there, here, BYTES, 0, 0, 1, 0), 0);
  EXPECT(omp_target_memcpy(closed, there, BYTES, 0, 0, 0, 0), 0);
  EXPECT(omp_target_memcpy(back, closed, BYTES, 0, 0, HOST, 0), 0);
  EXPECT(memcmp(values, back, BYTES), 0);
}

int global[4];
#pragma omp declare target(global)

CASE(global_between_devices) {
#pragma omp target device(0)
  global[3] = 9 + omp_is_initial_device();
  void *from = ROUTINE(omp_get_mapped_ptr)(global, 0), *to = ROUTINE(omp_get_mapped_ptr)(global, 1);
  EXPECT(omp_target_memcpy(to, from, sizeof global, 0, 0, 1, 0), 0);
#pragma omp target update from(global) device(1)
  EXPECT(global[3], 9);
}

// RUN: HSA_XNACK=0
// RUN: HSA_XNACK=1
CASE(accessible_memory) {
  char *managed = ROUTINE(llvm_omp_target_alloc_shared)(64, 0), plain[64];
  for (int device = 0; device < 2; device++) CHECK(ROUTINE(omp_target_is_accessible)(managed + 8, 56, device));
  EXPECT(ROUTINE(omp_target_is_accessible)(plain, sizeof plain, 0), atoi(getenv("HSA_XNACK")));
}

// ROCr fills only whole words.
CASE(fills_of_every_alignment) {
  char *block = omp_target_alloc(24, DEVICE), got[24], due[24];
  for (size_t start = 0; start < 5; start++) {
    for (size_t size = 1; size < 14; size++) {
      ROUTINE(omp_target_memset)(block, 1, sizeof got, DEVICE), memset(due, 1, sizeof due);
      ROUTINE(omp_target_memset)(block + start, 200, size, DEVICE), memset(due + start, 200, size);
      EXPECT(omp_target_memcpy(got, block, sizeof got, 0, 0, HOST, DEVICE), 0);
      EXPECT(memcmp(got, due, sizeof got), 0);
    }
  }
}

// RUN: IN_PLACE=0 HSA_XNACK=1
// RUN: IN_PLACE=0 HSA_XNACK=0 OMPX_APU_MAPS=1
// RUN: IN_PLACE=1 HSA_XNACK=1 "OMPX_APU_MAPS= On "
// RUN: IN_PLACE=0 HSA_XNACK=1 OMPX_APU_MAPS=perhaps
// STDERR: OMPX_APU_MAPS="perhaps" is not valid
CASE(zero_copy_on_request) { EXPECT(maps_in_place(), atoi(getenv("IN_PLACE"))); }

// RELEASES: 19 22
// ENV: LD_LIBRARY_PATH={runtime}:{llvm} ROCM_PATH={rocr}/..
CASE(rocr_6_is_found_through_rocm_path) { offload(); }

// ENV: OMP_TARGET_OFFLOAD=default
// RUN: ROCR_VISIBLE_DEVICES=7
// RUN: AMDGPU_STAND_IN_NO_DRIVER=1
// RUN: LD_LIBRARY_PATH={runtime}:{llvm} ROCM_PATH=/nowhere
// STDERR: ...
// PASSES-ON-HOST:
CASE(without_a_gpu_regions_run_on_the_host) {
  int devices = -1;
#pragma omp target map(from : devices)
  devices = !omp_is_initial_device();
  EXPECT(devices + omp_get_num_devices(), 0);
}
