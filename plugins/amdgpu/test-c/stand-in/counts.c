// What each kind of construct asks of ROCr and of the GPU, after runs to warm up.
#include "../../../gpu/test-c/counted.h"
#include "../rocr.h"
#include "cases.h"
#include "routines.h"

enum { PACKETS, WAITS, COPIES, UPLOADS, DOWNLOADS, LOOKUPS, SETUP, KINDS };
static long counts[KINDS];

static void add_counts(int sign) {
  counts[PACKETS] += sign * COUNT("packet");
  counts[WAITS] += sign * COUNT("finished wait");
  counts[COPIES] += sign * COUNT("hsa_amd_memory_async_copy");
  counts[UPLOADS] += sign * COUNT("upload");
  counts[DOWNLOADS] += sign * COUNT("download");
  counts[LOOKUPS] += sign * COUNT("hsa_amd_pointer_info");
  const char *setup[] = {"hsa_signal_create", "hsa_amd_signal_create", "hsa_queue_create", "hsa_amd_memory_pool",
                         "hsa_amd_memory_lock", "hsa_amd_agents_allow", "hsa_executable", "driver allocation", "blit"};
  for (size_t i = 0; i < sizeof setup / sizeof *setup; i++) counts[SETUP] += sign * COUNT(setup[i]);
}

static void measure(void (*construct)(void)) {
  construct();
  add_counts(-1);
  construct();
  add_counts(1);
  EXPECT(counts[SETUP], 0);
  // Each direction has its own engine.
  EXPECT(COUNT("shared engine"), 0);
}

static void expect_one_packet_and_one_wait(void) {
  CHECK(counts[PACKETS] == 1 && counts[WAITS] == 1);
  EXPECT(counts[COPIES] + counts[LOOKUPS], 0);
}

CASE(resident_data) {
#pragma omp target enter data map(to : resident)
  measure(increment);
  expect_one_packet_and_one_wait();
#pragma omp target exit data map(from : resident)
  EXPECT(resident[0], 2);
}

CASE(reduction_on_resident_data) {
#pragma omp target enter data map(to : total)
  measure(reduce);
  expect_one_packet_and_one_wait();
#pragma omp target exit data map(from : total)
  EXPECT(total, 2000);
}

// The kernel has a barrier packet before it, unless the upload has ended by then.
CASE(twenty_small_arrays) {
  measure(map_twenty);
  CHECK(counts[UPLOADS] >= 1 && counts[UPLOADS] <= 2 && counts[DOWNLOADS] >= 1 && counts[DOWNLOADS] <= 2);
  CHECK(counts[PACKETS] <= 2 && counts[WAITS] == 1 && counts[LOOKUPS] == 0);
}

CASE(thousand_structs) {
  make_rows();
  measure(deep_copy);
  CHECK(counts[UPLOADS] >= 1 && counts[COPIES] <= 10);
  for (int i = 0; i < ROWS; i++) EXPECT(rows[i].data[7], 2 * i);
}

CASE(large_pageable_array_pins_nothing) {
  large = calloc(LARGE, 1);
  measure(map_large);
  CHECK(counts[UPLOADS] > 1 && counts[DOWNLOADS] > 1 && large[LARGE - 1] == 2);
  EXPECT(COUNT("hsa_amd_memory_lock"), 0);
}

CASE(large_pinned_array_goes_at_once) {
  large = memset(ROUTINE(llvm_omp_target_alloc_host)(LARGE, DEVICE), 0, LARGE);
  measure(map_large);
  CHECK(counts[COPIES] == 2 && counts[WAITS] == 1 && large[LARGE - 1] == 2);
}

// Without SVM, the GPU has another address for it.
// RUN: AMDGPU_STAND_IN_SVM=1
// RUN: AMDGPU_STAND_IN_SVM=0
CASE(so_does_a_locked_one) {
  large = (char *)calloc(LARGE + 1, 1) + 1;
  void *for_gpu = ROUTINE(llvm_omp_target_lock_mem)(large, LARGE, DEVICE);
  CHECK(for_gpu != large || atoi(getenv("AMDGPU_STAND_IN_SVM")));
  measure(map_large);
  CHECK(counts[COPIES] == 2 && large[LARGE - 1] == 2);
}

CASE(column_is_one_copy) {
#pragma omp target enter data map(alloc : grid)
  measure(update_column);
  CHECK(counts[COPIES] == 1 && counts[WAITS] == 1);
}

// ENV: AMDGPU_STAND_IN_DEVICES=4
CASE(only_what_is_used_is_started) {
  CHECK(!dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD));
  EXPECT(omp_get_num_devices(), 4);
  EXPECT(COUNT("hsa_"), 0);
  omp_set_default_device(2);
  increment();
  CHECK(COUNT("hsa_queue_create") == 1 && COUNT("hsa_executable_load") == 1 && COUNT("peer mapping") == 0);
}
