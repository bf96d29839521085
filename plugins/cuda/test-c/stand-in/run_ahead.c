// The waits that reach the driver with run-ahead, and the kernels that must not run ahead.
// ENV: LIBOMPTARGET_RUN_AHEAD=1
// RELEASES: 19-22
#include "../../../gpu/test-c/queued.h"
#include "../driver.h"
#include "cases.h"
#include <assert.h>

static long waits(void) {
  return COUNT("cuStreamSynchronize") + COUNT("cuEventSynchronize") + COUNT("cuCtxSynchronize") + COUNT("wait polling");
}

// RUN: OMP_WAIT_POLICY=passive
// RUN: OMP_WAIT_POLICY=
// RUN: CUDA_STAND_IN_HMM=1
CASE(a_thousand_kernels_wait_a_few_times) { thousand_kernels(); }

CASE(a_launch_is_two_calls) {
  double *x = resident_zeros();
  long before = COUNT("cu");
  for (int step = 0; step < 100; step++) add_one(x);
  EXPECT(COUNT("cu") - before, 200);
  EXPECT(fetch_last(x), 100);
}

CASE(reductions_need_no_wait_for_their_buffers) { alternating_reductions(); }

// RUN: CUDA_STAND_IN_HMM=0
// RUN: CUDA_STAND_IN_HMM=1
CASE(a_solver_waits_once_for_each_result) { solver(); }

// RUN: CUDA_STAND_IN_ATS=0
// RUN: CUDA_STAND_IN_ATS=1
CASE(uploads_do_not_wait) { uploads_between_kernels(); }

CASE(threads_and_tasks_are_ordered_on_the_device) { threads_and_tasks(); }

CASE(the_program_may_change_the_context_meanwhile) {
  double *x = resident_zeros();
  for (int step = 0; step < 3; step++) {
    EXPECT(WAITS_IN(add_one(x)), 0);
    EXPECT(DRIVER(cuCtxSetCurrent)(NULL), 0);
  }
  EXPECT(fetch_last(x), 3);
}

#pragma omp begin declare target
__attribute__((noinline)) static void say(const char *how) { printf("%s on device\n", how + omp_is_initial_device()); }
void (*volatile speaker)(const char *) = say;
#pragma omp end declare target

// The other cases show that the same image's silent kernels do run ahead.
// STDOUT: ^directly on device$
// STDOUT: ^after 1$
// STDOUT: ^in a call on device$
// STDOUT: ^after 2$
// STDOUT: ^through a pointer on device$
// STDOUT: ^after 3$
// STDOUT: ^in a parallel region on device$
// STDOUT: ^after 4$
CASE(a_kernel_that_prints_is_waited_for) {
  double *x = resident_zeros();
#pragma omp target
  printf("directly on %s\n", omp_is_initial_device() ? "host" : "device");
  puts("after 1");
#pragma omp target
  say("in a call");
  puts("after 2");
#pragma omp target
  speaker("through a pointer");
  puts("after 3");
#pragma omp target teams distribute parallel for map(x[0 : POINTS])
  for (int i = 0; i < POINTS; i++) {
    if (i == 5 + x[i]) say("in a parallel region");
  }
  puts("after 4");
}

// Release 21's device runtime leaves `assert` to the C library.
#if __clang_major__ != 21
CASE(so_is_one_that_asserts) {
  double *x = resident_zeros();
  long before = waits();
#pragma omp target map(x[0 : POINTS])
  assert(x[0] == 0);
  EXPECT(waits() - before, 1);
}
#endif
