// What reaches ROCr and the GPU with run-ahead.
// ENV: LIBOMPTARGET_RUN_AHEAD=1
#include "../../../gpu/test-c/queued.h"
#include "../rocr.h"
#include "cases.h"

static long waits(void) { return COUNT("finished wait"); }

// RUN: HSA_XNACK=0
// RUN: HSA_XNACK=1
CASE(a_thousand_kernels_wait_a_few_times) { thousand_kernels(); }

// A barrier packet marks the end of each full buffer of arguments, and of each stretch between two waits.
CASE(queued_kernels_need_few_other_packets_and_nothing_new) {
  double *x = resident_zeros();
  for (int step = 0; step < 1000; step++) add_one(x);
  long packets = (fetch_last(x), COUNT("packet"));
  long blocks = COUNT("hsa_amd_memory_pool"), signals = COUNT("hsa_signal_create");
  for (int step = 0; step < 1000; step++) add_one(x);
  EXPECT(fetch_last(x), 2000);
  CHECK(COUNT("packet") - packets <= 1030);
  EXPECT(COUNT("hsa_signal_create"), signals);
  // The GPU may lag further than it did the first time, by at most the runtime's 256 constructs.
  CHECK(COUNT("hsa_amd_memory_pool") - blocks <= 4);
}

CASE(reductions_need_no_wait_for_their_buffers) { alternating_reductions(); }

CASE(a_solver_waits_once_for_each_result) { solver(); }

CASE(uploads_do_not_wait) { uploads_between_kernels(); }

// RUN: AMDGPU_STAND_IN_SEED=1
// RUN: AMDGPU_STAND_IN_SEED=2 LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES=1
CASE(threads_and_tasks_are_ordered_on_the_device) { threads_and_tasks(); }
