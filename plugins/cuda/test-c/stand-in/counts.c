// How many driver calls each kind of construct makes, after one run to warm up.
#include "../../../gpu/test-c/counted.h"
#include "../driver.h"
#include "cases.h"
#include "routines.h"

enum { LAUNCHES, WAITS, UPLOADS, DOWNLOADS, PAGEABLE, EVENTS, CONTEXTS, ALLOCATIONS, OTHERS, KINDS };
static long counts[KINDS];

static void add_counts(int sign) {
  counts[LAUNCHES] += sign * COUNT("cuLaunchKernel");
  counts[WAITS] += sign * (COUNT("cuStreamSynchronize") + COUNT("cuStreamQuery"));
  counts[UPLOADS] += sign * COUNT("upload");
  counts[DOWNLOADS] += sign * COUNT("download");
  counts[PAGEABLE] += sign * COUNT("pageable");
  counts[EVENTS] += sign * (COUNT("cuEvent") + COUNT("cuStreamWaitEvent"));
  counts[CONTEXTS] += sign * COUNT("cuCtx");
  counts[ALLOCATIONS] += sign * (COUNT("cuMemAlloc") + COUNT("cuMemFree") + COUNT("cuStreamCreate"));
  counts[OTHERS] += sign * (COUNT("cuModule") + COUNT("cuFunc") + COUNT("cuDevice"));
}

static void measure(void (*construct)(void)) {
  construct();
  add_counts(-1);
  construct();
  add_counts(1);
  EXPECT(counts[PAGEABLE] + counts[ALLOCATIONS] + counts[OTHERS], 0);
}

CASE(resident_data) {
#pragma omp target enter data map(to : resident)
  measure(increment);
  CHECK(counts[LAUNCHES] == 1 && counts[WAITS] == 1 && counts[CONTEXTS] == 1);
  EXPECT(counts[UPLOADS] + counts[DOWNLOADS] + counts[EVENTS], 0);
#pragma omp target exit data map(from : resident)
  EXPECT(resident[0], 2);
}

CASE(reduction_on_resident_data) {
#pragma omp target enter data map(to : total)
  measure(reduce);
  CHECK(counts[LAUNCHES] == 1 && counts[WAITS] == 1);
  EXPECT(counts[UPLOADS] + counts[DOWNLOADS] + counts[EVENTS], 0);
#pragma omp target exit data map(from : total)
  EXPECT(total, 2000);
}

// Each reduction has a buffer of another size.
static void reduce_twice(void) {
  double sum = 0, low = 5, high = 5;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 1000; i++) sum += i;
#pragma omp target teams distribute parallel for reduction(min : low) reduction(max : high)
  for (int i = 0; i < 1000; i++) low = i < low ? i : low, high = i > high ? i : high;
  CHECK(sum == 499500 && low == 0 && high == 999);
}

CASE(scalar_reductions_copy_once_each_way) {
  measure(reduce_twice);
  CHECK(counts[LAUNCHES] == 2 && counts[UPLOADS] == 2 && counts[DOWNLOADS] == 2);
  CHECK(counts[WAITS] == 2 && counts[CONTEXTS] == 2 && counts[EVENTS] == 0);
}

CASE(twenty_small_arrays) {
  measure(map_twenty);
  CHECK(counts[UPLOADS] >= 1 && counts[UPLOADS] <= 2 && counts[DOWNLOADS] >= 1 && counts[DOWNLOADS] <= 2);
  CHECK(counts[LAUNCHES] == 1 && counts[WAITS] == 1 && counts[EVENTS] == 0 && counts[CONTEXTS] == 1);
}

CASE(thousand_structs) {
  make_rows();
  measure(deep_copy);
  CHECK(counts[UPLOADS] >= 1 && counts[UPLOADS] + counts[DOWNLOADS] <= 10);
  for (int i = 0; i < ROWS; i++) EXPECT(rows[i].data[7], 2 * i);
}

CASE(large_pageable_array_is_pipelined) {
  large = calloc(LARGE, 1);
  measure(map_large);
  CHECK(counts[UPLOADS] == 16 && counts[DOWNLOADS] == 16 && counts[WAITS] == 1 && large[LARGE - 1] == 2);
}

// With HMM kernels reach pageable memory, but copies still gain from staging.
// ENV: CUDA_STAND_IN_HMM=1
CASE(so_it_is_where_kernels_reach_it) {
  large = calloc(LARGE, 1);
  measure(map_large);
  CHECK(counts[UPLOADS] == 16 && large[LARGE - 1] == 2);
}

// ENV: CUDA_STAND_IN_ATS=1
CASE(but_not_where_the_gpu_uses_the_hosts_page_tables) {
  large = calloc(LARGE, 1);
  measure(map_large);
  CHECK(counts[UPLOADS] == 1 && counts[DOWNLOADS] == 1 && counts[EVENTS] == 0 && large[LARGE - 1] == 2);
}

static void copy_large(void) {
  static void *block;
  block = block ?: omp_target_alloc(LARGE, DEVICE);
  EXPECT(omp_target_memcpy(block, large, LARGE, 0, 0, DEVICE, HOST), 0);
  EXPECT(omp_target_memcpy(large, block, LARGE - 1, 0, 1, HOST, DEVICE), 0);
}

CASE(so_is_a_routines_copy) {
  large = calloc(LARGE, 1);
  large[LARGE / 2] = 5;
  measure(copy_large);
  CHECK(counts[UPLOADS] == 16 && counts[DOWNLOADS] == 16 && counts[WAITS] == 2 && large[LARGE / 2 - 2] == 5);
}

CASE(large_pinned_array_goes_at_once) {
  large = memset(ROUTINE(llvm_omp_target_alloc_host)(LARGE, DEVICE), 0, LARGE);
  measure(map_large);
  CHECK(counts[UPLOADS] == 1 && counts[DOWNLOADS] == 1 && counts[EVENTS] == 0 && large[LARGE - 1] == 2);
}

CASE(so_does_one_that_the_program_pinned) {
  increment();
  DRIVER(cuMemAllocHost_v2)((void **)&large, LARGE);
  measure(map_large);
  CHECK(counts[UPLOADS] == 1 && counts[DOWNLOADS] == 1 && counts[EVENTS] == 0);
}

CASE(column_is_one_copy) {
#pragma omp target enter data map(alloc : grid)
  measure(update_column);
  CHECK(counts[UPLOADS] == 1 && counts[WAITS] == 1);
}

// ENV: CUDA_STAND_IN_DEVICES=4 OMP_WAIT_POLICY=
CASE(only_what_is_used_is_started) {
  CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
  EXPECT(omp_get_num_devices(), 4);
  EXPECT(COUNT("cuDevicePrimaryCtx"), 0);
  omp_set_default_device(2);
  increment();
  CHECK(COUNT("cuDevicePrimaryCtx") == 1 && COUNT("cuStreamCreate") == 1);
  CHECK(COUNT("cuModuleLoad") == 1 && COUNT("cuModuleGetFunction") == 1);
}
