// The waits of run-ahead that depend on what an image has: variables, calls to the host, and an end.
// NEEDS: mock
// LIBRARY: same
// ENV: LIBOMPTARGET_RUN_AHEAD=1 MOCK_STAGING_BYTES=64K MOCK_REACHES_HOST=0
#ifdef LIBRARY
#include <stdio.h>

void print_on_device(void) {
#pragma omp target
  printf("from the kernel\n");
}
#else
#include "cases.h"
#include "mock.h"

#pragma omp declare target
int counter, *pointer;
#pragma omp end declare target

static void increment_counter(void) {
#pragma omp target teams num_teams(2)
  if (omp_get_team_num() == 0) counter += 1 - omp_is_initial_device();
}

static void increment_through_pointer(void) {
#pragma omp target teams num_teams(2)
  if (omp_get_team_num() == 0) ++*pointer;
}

CASE(any_kernel_may_write_a_variable_whose_address_is_held) {
  increment_counter();
  EXPECT(GROWTH(MOCK(calls)("synchronize"), increment_counter()), 0);
  int *address = ROUTINE(omp_get_mapped_ptr)(&counter, 0);
  increment_counter();
  EXPECT(*address, 3);
}

#pragma omp declare target
static void increment_pointee(void) { ++*pointer; }
static void keep(int *address) { pointer = address; }
#pragma omp end declare target

static void increment_unnamed(void) {
#pragma omp target teams num_teams(2)
  if (omp_get_team_num() == 0) increment_pointee();
}

CASE(any_kernel_may_follow_a_variable_that_is_attached) {
  pointer = zeroed_ints(1);
#pragma omp target enter data map(to : pointer[0:1])
  increment_through_pointer();
  int *address = ROUTINE(omp_get_mapped_ptr)(pointer, 0);
  increment_unnamed();
  EXPECT(*address, 2);
}

CASE(any_kernel_may_follow_a_variable_that_a_kernel_has_given_pinned_memory) {
  int *pinned = ROUTINE(llvm_omp_target_alloc_host)(sizeof(int), 0);
  *pinned = 0;
#pragma omp target is_device_ptr(pinned)
  keep(pinned);
  increment_unnamed();
  EXPECT(*pinned, 1);
}

CASE(any_kernel_may_follow_a_variable_that_a_kernel_has_given_a_mapping) {
  int *a = zeroed_ints(1);
#pragma omp target enter data map(to : a[0:1])
#pragma omp target map(tofrom : a[0:1])
  keep(a);
  int *address = ROUTINE(omp_get_mapped_ptr)(a, 0);
  increment_unnamed();
  EXPECT(*address, 1);
}

// STDOUT: from the kernel
// STDOUT: from the host
CASE(a_kernel_that_prints_is_waited_for) {
  ((void (*)(void))dlsym(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), "print_on_device"))();
  puts("from the host");
}

CASE(an_image_is_loaded_and_unloaded_with_nothing_queued) {
  increment_counter();
  void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
  EXPECT(GROWTH(MOCK(calls)("synchronize"), increment_counter()), 1);
  EXPECT(GROWTH(MOCK(calls)("synchronize"), dlclose(library)), 1);
}
#endif
