// Each device has its own control variables, on the device runtime and on libomp.
// NEEDS: cpu
// ENV: KMP_TEAMS_THREAD_LIMIT=64
#include "cases.h"

static int teams_on(int device) {
  int teams = 0;
#pragma omp target teams device(device) map(teams)
  if (omp_get_team_num() == 0) teams = omp_is_initial_device() ? -1 : omp_get_num_teams();
  return teams;
}

static int threads_on(int device) {
  int threads = 0;
#pragma omp target parallel device(device) map(threads)
#pragma omp atomic
  threads += !omp_is_initial_device();
  return threads;
}

// ENV: OMP_NUM_TEAMS=2 OMP_NUM_TEAMS_ALL=3 OMP_NUM_TEAMS_DEV=4 OMP_NUM_TEAMS_DEV_1=5
// ENV: OMP_NUM_THREADS=2 OMP_NUM_THREADS_ALL=3 "OMP_NUM_THREADS_DEV_2= 6 "
// RUN:
// RUN: LIBOMPTARGET_CPU_RUNTIME=LibOMP
CASE(the_most_specific_variable_holds) {
  CHECK(teams_on(0) == 4 && teams_on(1) == 5);
  CHECK(threads_on(0) == 3 && threads_on(2) == 6);
  EXPECT(omp_get_max_threads(), 2);
}

// ENV: "OMP_SCHEDULE_DEV=Guided, 7" OMP_DYNAMIC_ALL=TRUE OMP_MAX_ACTIVE_LEVELS_DEV_0=3 OMP_THREAD_LIMIT_DEV=9
// ENV: OMP_TEAMS_THREAD_LIMIT_DEV=5
// RUN:
// RUN: LIBOMPTARGET_CPU_RUNTIME=libomp
CASE(each_variable_has_a_device_form) {
  omp_sched_t kind;
  int chunk, dynamic, levels, limit, teams_limit;
#pragma omp target map(from : kind, chunk, dynamic, levels, limit, teams_limit)
  {
    omp_get_schedule(&kind, &chunk);
    dynamic = omp_get_dynamic(), levels = omp_get_max_active_levels();
    limit = omp_get_thread_limit(), teams_limit = omp_get_teams_thread_limit();
  }
  CHECK(kind == omp_sched_guided && chunk == 7 && dynamic && levels == 3 && limit == 9 && teams_limit == 5);
  CHECK(!omp_get_dynamic() && omp_get_max_active_levels() == 1);
}

// ENV: OMP_NUM_THREADS_DEV=many OMP_NUM_THREADS=3
// STDERR: ^omptarget warning: OMP_NUM_THREADS_DEV="many" is not valid: it accepts a number of threads
CASE(a_bad_value_is_named) { CHECK(threads_on(0) > 0); }

// ENV: OMP_NUM_THREADS=3
// RUN:
// RUN: LIBOMPTARGET_CPU_RUNTIME=libomp
CASE(settings_stay_where_they_are_made) {
  omp_set_num_threads(5);
#pragma omp target device(1)
  {
    omp_set_num_teams(7);
    omp_set_teams_thread_limit(1);
    omp_set_num_threads(6);
  }
  CHECK(teams_on(1) == 7 && teams_on(0) != 7 && threads_on(1) == 3);
  CHECK(omp_get_max_teams() == 0 && omp_get_teams_thread_limit() == 0 && omp_get_max_threads() == 5);
}

// ENV: OMP_NUM_THREADS_DEV=2,3
CASE(a_list_of_counts_enables_nesting) {
  int threads = 0;
#pragma omp target map(threads)
#pragma omp parallel
#pragma omp parallel
#pragma omp atomic
  threads += !omp_is_initial_device();
  EXPECT(threads, 6);
}

// RELEASES: 13-15 18-
CASE(num_threads_does_not_limit_other_regions) {
  int threads = 0;
#pragma omp target map(threads)
#pragma omp parallel num_threads(4)
#pragma omp parallel num_threads(2)
#pragma omp atomic
  threads += !omp_is_initial_device();
  EXPECT(threads, 4);
}

#if __clang_major__ >= 16
// ENV: OMP_NUM_THREADS=5
// RUN:
// RUN: LIBOMPTARGET_CPU_RUNTIME=libomp
CASE(thread_limit_holds_on_a_target_without_teams) {
  int with_clause = 0, without = 0, limit = 0;
#pragma omp target thread_limit(2) map(with_clause, without, limit)
  {
#pragma omp parallel num_threads(4)
    {
#pragma omp atomic
      with_clause += !omp_is_initial_device();
#pragma omp atomic
      limit += omp_get_thread_limit();
    }
#pragma omp parallel
#pragma omp atomic
    without++;
  }
  CHECK(with_clause == 2 && without == 2 && limit == 4);
  EXPECT(threads_on(DEVICE), 5);
}

// RELEASES: 18-
CASE(thread_limit_on_target_holds_for_its_teams) {
  int threads = 0;
#pragma omp target thread_limit(2) map(threads)
#pragma omp teams num_teams(3)
  {
#pragma omp parallel num_threads(4)
#pragma omp atomic
    threads += !omp_is_initial_device();
#pragma omp parallel num_threads(3)
#pragma omp atomic
    threads++;
  }
  EXPECT(threads, 12);
}

// ENV: OMP_MAX_ACTIVE_LEVELS=2
CASE(thread_limit_holds_for_nested_regions_together) {
  int inner = 0;
#pragma omp target thread_limit(4) map(inner)
  {
    inner = omp_is_initial_device();
#pragma omp parallel num_threads(2)
#pragma omp master
#pragma omp parallel num_threads(4)
#pragma omp atomic
    inner++;
  }
  EXPECT(inner, 3);
}
#endif
