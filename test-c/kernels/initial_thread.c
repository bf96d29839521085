// A CPU kernel starts as the initial thread of its own device, whoever launches it.
// NEEDS: cpu
#include "cases.h"
#include <pthread.h>

struct view {
  int on_host, device, thread, threads, level, in_parallel, team, teams, inner_threads, inner_mistakes;
};

#pragma omp declare target
// Not inlined, so that the compiler cannot answer for the runtime.
__attribute__((noinline)) static void look(struct view *v) {
  *v = (struct view){omp_is_initial_device(), omp_get_device_num(), omp_get_thread_num(), omp_get_num_threads(),
                     omp_get_level(),         omp_in_parallel(),    omp_get_team_num(),   omp_get_num_teams()};
#pragma omp parallel num_threads(3)
  {
#pragma omp atomic
    v->inner_threads++;
#pragma omp atomic
    v->inner_mistakes += omp_get_device_num() != v->device || omp_get_level() != 1;
  }
}
#pragma omp end declare target

static void expect_initial(const struct view *v, int device) {
  EXPECT(v->on_host, 0);
  EXPECT(v->device, device);
  EXPECT(v->thread, 0);
  EXPECT(v->threads, 1);
  EXPECT(v->level, 0);
  EXPECT(v->in_parallel, 0);
  CHECK(v->team == 0 && v->teams == 1);
  EXPECT(v->inner_threads, 3);
  EXPECT(v->inner_mistakes, 0);
}

static void launch(int device) {
  struct view v;
#pragma omp target map(from : v) device(device)
  look(&v);
  expect_initial(&v, device);
}

CASE(from_the_main_thread) {
  launch(0);
  for (int device = 0; device < HOST; device++) launch(device);
  CHECK(omp_get_device_num() == HOST && omp_is_initial_device());
}

CASE(from_a_parallel_region) {
#pragma omp parallel num_threads(4)
  for (int round = 0; round < 3; round++) {
    int me = omp_get_thread_num();
    launch(me % 2);
    CHECK(omp_get_thread_num() == me && omp_get_num_threads() == 4);
  }
}

CASE(from_a_parallel_region_of_one_thread) {
#pragma omp parallel num_threads(1)
  launch(1);
}

// ENV: KMP_TEAMS_THREAD_LIMIT=8
CASE(from_host_teams) {
#pragma omp teams num_teams(2) thread_limit(1)
  launch(1);
}

CASE(from_a_task) {
#pragma omp task
  launch(2);
#pragma omp taskwait
}

CASE(with_nowait) {
  struct view views[6];
  for (int i = 0; i < 6; i++) {
    struct view *v = views + i;
#pragma omp target map(from : v[0:1]) device(i % 3) nowait
    look(v);
  }
#pragma omp taskwait
  for (int i = 0; i < 6; i++) expect_initial(views + i, i % 3);
}

static void *launch_on_thread(void *unused) {
  launch(3);
  return unused;
}

CASE(from_a_thread_that_libomp_has_not_met) {
  pthread_t thread;
  pthread_create(&thread, NULL, launch_on_thread, NULL);
  pthread_join(thread, NULL);
}

CASE(a_kernel_does_not_change_the_hosts_settings) {
  int on_host = 1;
  omp_set_num_threads(5);
#pragma omp target map(from : on_host)
  {
    on_host = omp_is_initial_device();
    omp_set_num_threads(7);
  }
  EXPECT(on_host, 0);
  EXPECT(omp_get_max_threads(), 5);
}

// ENV: KMP_TEAMS_THREAD_LIMIT=16
CASE(teams_and_their_limits) {
#pragma omp parallel num_threads(2)
  {
    int threads[4] = {0}, teams = 0, devices = 0;
#pragma omp target teams num_teams(4) thread_limit(2) map(tofrom : threads, teams, devices) device(1)
#pragma omp parallel num_threads(2)
    {
#pragma omp atomic
      threads[omp_get_team_num()]++;
#pragma omp atomic
      devices += omp_get_device_num();
#pragma omp atomic write
      teams = omp_get_num_teams();
    }
    CHECK(teams == 4 && devices == 8 && threads[0] == 2 && threads[3] == 2);
  }
}

// NEEDS: large
CASE(a_kernel_on_another_thread_has_a_stack_as_large) {
#pragma omp parallel num_threads(2)
  {
    int last = 0;
#pragma omp target map(from : last)
    {
      volatile char large[3 << 20];
      for (size_t i = 0; i < sizeof large; i += 1024) large[i] = 1 + omp_is_initial_device();
      last = large[0];
    }
    EXPECT(last, 1);
  }
}
