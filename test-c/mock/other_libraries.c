// Memory that the program passes to another library, whose calls return before they have finished.
// NEEDS: mock
// ENV: MOCK_STAGING_BYTES=64K
#include "cases.h"
#include "mock.h"

static void expect_new_mappings_are_untouched(int count) {
  int *b = sequence(count, 1);
#pragma omp target data map(tofrom : b[0:count])
  MOCK(foreign_finish)();
  CHECK(b[0] == 1 && b[count - 1] == count);
}

// RUN: LIBOMPTARGET_RUN_AHEAD=0
// RUN: LIBOMPTARGET_RUN_AHEAD=1
// RUN: LIBOMPTARGET_RUN_AHEAD=all
// RUN: MOCK_STAGING_BYTES=0
CASE(memory_is_not_reused_under_a_running_call) {
  for (int count = 64; count <= 1 << 20; count *= 4) {
    int *a = zeroed_ints(count);
#pragma omp target data map(to : a[0:count]) use_device_ptr(a)
    MOCK(foreign_fill)(a, 0xff, count * sizeof(int));
    expect_new_mappings_are_untouched(count);
#pragma omp target data map(to : a[0:count])
    MOCK(foreign_fill)(ROUTINE(omp_get_mapped_ptr)(a, 0), 0xff, count * sizeof(int));
    expect_new_mappings_are_untouched(count);
    void *block = omp_target_alloc(count * sizeof(int), 0);
    MOCK(foreign_fill)(block, 0xff, count * sizeof(int));
    omp_target_free(block, 0);
    expect_new_mappings_are_untouched(count);
  }
}

// RUN: LIBOMPTARGET_RUN_AHEAD=0
// RUN: LIBOMPTARGET_RUN_AHEAD=1
CASE(a_running_call_may_follow_attached_pointers) {
  enum { COUNT = 1 << 16 };
  struct { int *values; } holder = {zeroed_ints(COUNT)}, *address;
#pragma omp target enter data map(to : holder)
#pragma omp target data map(to : holder.values[0:COUNT])
  {
    address = ROUTINE(omp_get_mapped_ptr)(&holder, 0);
    MOCK(foreign_fill)(address->values, 0xff, COUNT * sizeof(int));
  }
  expect_new_mappings_are_untouched(COUNT);
}

CASE(only_memory_whose_address_was_given_costs_a_wait) {
  int *a = zeroed_ints(1 << 16);
#pragma omp target map(tofrom : a[0:1 << 16])
  a[0] = 1;
  EXPECT(MOCK(calls)("synchronize_device"), 0);
  for (int round = 0; round < 1000; round++) omp_target_free(omp_target_alloc(100, 0), 0);
  EXPECT(MOCK(calls)("synchronize_device"), 3);
}

// STDERR: omp_target_free: .* freed already
CASE(a_block_that_awaits_reuse_counts_as_freed) {
  void *block = omp_target_alloc(100, 0);
  omp_target_free(block, 0);
  omp_target_free(block, 0);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all MOCK_MEMORY_BYTES=8M LIBOMPTARGET_POOL_SIZE=512M
CASE(blocks_that_await_reuse_make_room) {
  for (int round = 0; round < 4; round++) {
    void *block = omp_target_alloc(5 << 20, 0);
    CHECK(block);
    omp_target_free(block, 0);
  }
}

CASE(a_whole_array_is_aligned_to_256_bytes) {
  char *bytes = (char *)zeroed_ints(1 << 20);
  for (int size = 8; size < 1 << 21; size *= 5) {
    char *a = bytes + 8, *b = bytes + (1 << 21) + 24;
#pragma omp target data map(to : a[0:size], b[0:size]) use_device_ptr(a, b)
    EXPECT(((uintptr_t)a | (uintptr_t)b) % 256, 0);
  }
}
