// A thread that waits for the GPU spins briefly and then sleeps, unless OMP_WAIT_POLICY says otherwise.
// ENV: AMDGPU_STAND_IN_KERNEL_MS=100 KMP_WARNINGS=off
#include "../rocr.h"
#include "cases.h"

// The periods of spinning and of sleep that ran out during one long kernel.
static long spins, sleeps;

static void wait_for_a_long_kernel(void) {
  offload();
  spins = -COUNT("unfinished spin"), sleeps = -COUNT("unfinished sleep");
  offload();
  spins += COUNT("unfinished spin"), sleeps += COUNT("unfinished sleep");
}

// ENV: OMP_WAIT_POLICY=
CASE(long_waits_sleep) {
  wait_for_a_long_kernel();
  CHECK(spins == 1 && sleeps > 0);
}

// ENV: "OMP_WAIT_POLICY= Active"
CASE(active_waits_spin) {
  wait_for_a_long_kernel();
  CHECK(spins > 0 && sleeps == 0);
}

// ENV: OMP_WAIT_POLICY=passive
CASE(passive_waits_sleep) {
  wait_for_a_long_kernel();
  CHECK(spins == 0 && sleeps > 0);
}
