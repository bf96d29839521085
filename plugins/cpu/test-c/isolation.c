// A CPU kernel shares a process with the host, but not its team, tasks, settings or descriptors.
// NEEDS: cpu
#define _GNU_SOURCE
#include "cases.h"
#include <fcntl.h>
#include <unistd.h>

static int threads_in_a_kernel(void) {
  int threads = 0;
#pragma omp target map(tofrom : threads)
#pragma omp parallel num_threads(3)
#pragma omp atomic
  threads += !omp_is_initial_device();
  return threads;
}

// RUN:
// RUN: OMP_THREAD_LIMIT=6
CASE(a_lone_host_team_does_not_limit_the_kernel) {
#pragma omp teams num_teams(1) thread_limit(1)
#pragma omp distribute
  for (int i = 0; i < 1; i++) EXPECT(threads_in_a_kernel(), 3);
}

CASE(a_taskwait_in_a_kernel_ignores_the_hosts_tasks) {
  int done = 0;
#pragma omp task shared(done) final(1)
#pragma omp target map(from : done)
  {
#pragma omp task shared(done)
    done = !omp_is_initial_device();
#pragma omp taskwait
    done += 10 * omp_in_final();
  }
#pragma omp taskwait
  EXPECT(done, 1);
}

static void change_settings_in_a_kernel(void) {
  int on_host = 1;
#pragma omp target map(from : on_host) device(0)
  {
    on_host = omp_is_initial_device();
    omp_set_dynamic(1);
    omp_set_max_active_levels(7);
    omp_set_schedule(omp_sched_guided, 9);
    omp_set_default_allocator(omp_large_cap_mem_alloc);
  }
  EXPECT(on_host, 0);
}

CASE(the_hosts_settings_survive_a_kernel) {
  omp_set_max_active_levels(2);
  omp_set_schedule(omp_sched_dynamic, 4);
  change_settings_in_a_kernel();
  omp_sched_t kind;
  int chunk;
  omp_get_schedule(&kind, &chunk);
  CHECK(kind == omp_sched_dynamic && chunk == 4);
  CHECK(!omp_get_dynamic() && omp_get_max_active_levels() == 2);
  CHECK(omp_get_default_allocator() == omp_default_mem_alloc);
}

#pragma omp declare target
int launches;
#pragma omp end declare target

static int count_launch(int device) {
  int count = 0;
#pragma omp target map(from : count) device(device)
  count = ++launches + 100 * omp_get_device_num();
  return count;
}

CASE(devices_stay_apart_when_the_program_closes_every_descriptor) {
  for (int device = 0; device < 3; device++) {
    EXPECT(count_launch(device), 1 + 100 * device);
    for (int descriptor = 3; descriptor < 64; descriptor++) close(descriptor);
  }
  EXPECT(count_launch(0), 2);
}

CASE(an_image_never_takes_a_standard_descriptor) {
  close(STDIN_FILENO);
  EXPECT(count_launch(1), 101);
  EXPECT(fcntl(STDIN_FILENO, F_GETFD), -1);
}
