// The waits that reach the driver with run-ahead.
// ENV: LIBOMPTARGET_RUN_AHEAD=1
#include "../../../gpu/test-c/queued.h"
#include "trace.h"

static long waits(void) {
  static long total;
  total += traced("synchronize") + traced("wait for queue");
  forget();
  return total;
}

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(a_thousand_kernels_wait_a_few_times) { thousand_kernels(); }

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(reductions_need_no_wait_for_their_buffers) { alternating_reductions(); }

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(a_solver_waits_once_for_each_result) { solver(); }

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(uploads_do_not_wait) { uploads_between_kernels(); }

CASE(threads_and_tasks_are_ordered_on_the_device) { threads_and_tasks(); }

CASE(events_are_used_again) {
  double *x = resident_zeros();
  for (int step = 0; step < 3000; step++) add_one(x);
  EXPECT(fetch_last(x), 3000);
  CHECK(traced("create pool") <= 8);
}
