// A `nowait` loop runs at once while its thread only waits for it, and is deferred whenever the host might gain by that.
// NEEDS: cpu host-memory
// FLAGS: -Wl,-z,now
// RELEASES: 14-
#include "cases.h"
#include <pthread.h>
#include <unistd.h>

static int steps;
static uintptr_t last_thread;

static void step(void) {
#pragma omp target teams distribute nowait depend(inout : steps) map(steps, last_thread)
  for (int i = 0; i < 1; i++) {
    steps += !omp_is_initial_device();
    last_thread = (uintptr_t)pthread_self();
  }
}

static int step_and_wait(void) {
  step();
#pragma omp taskwait
  return last_thread == (uintptr_t)pthread_self();
}

static void wait_until_undeferred(void) {
  int tries = 0;
  while (tries < 2000 && !step_and_wait()) tries++;
  CHECK(tries < 2000 && steps > tries);
}

CASE(a_thread_that_only_waits_runs_its_loops_itself) {
  CHECK(!step_and_wait());
  wait_until_undeferred();
}

// ENV: LIBOMP_USE_HIDDEN_HELPER_TASK=1
CASE(a_setting_of_libomps_helpers_keeps_every_construct_deferred) {
  for (int i = 0; i < 100; i++) CHECK(!step_and_wait());
  EXPECT(steps, 100);
}

CASE(host_work_before_the_taskwait_makes_loops_deferred_again) {
  wait_until_undeferred();
  step();
  usleep(500000);
#pragma omp taskwait
  CHECK(!step_and_wait());
}

CASE(a_long_chain_keeps_its_order_with_host_tasks_in_it) {
  int seen = 0;
  for (int i = 1; i <= 20000; i++) {
    step();
    if (i % 4000 == 0) {
#pragma omp task depend(inout : steps) shared(seen)
      seen += steps == i;
    }
  }
#pragma omp taskwait
  CHECK(steps == 20000 && seen == 5);
}

// The host releases it only after it has queued more constructs than a thread may run ahead.
CASE(a_region_that_waits_for_the_host_is_always_deferred) {
  static int is_released;
  uintptr_t flag = (uintptr_t)&is_released;
  for (int round = 0; round < 3; round++) {
    wait_until_undeferred();
    int before = steps;
    __atomic_store_n(&is_released, round == 0, __ATOMIC_SEQ_CST);
#pragma omp target nowait depend(inout : steps)
    while (!omp_is_initial_device() && !__atomic_load_n((int *)flag, __ATOMIC_SEQ_CST)) usleep(100);
    for (int i = 0; i < 300; i++) step();
    __atomic_store_n(&is_released, 1, __ATOMIC_SEQ_CST);
#pragma omp taskwait
    EXPECT(steps, before + 300);
  }
}

CASE(each_thread_of_a_team_waits_for_its_own_chain) {
#pragma omp parallel num_threads(3)
  for (int round = 0, value = 0; round < 200; round++) {
    for (int link = 0; link < 3; link++) {
#pragma omp target teams distribute nowait depend(inout : value) map(value)
      for (int i = 0; i < 1; i++) value = value == 3 * round + link ? value + !omp_is_initial_device() : -1;
    }
#pragma omp taskwait
    EXPECT(value, 3 * round + 3);
  }
}
