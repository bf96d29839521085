// How the device runtime cuts a kernel into teams and threads, and which system threads run them.
// NEEDS: cpu host-memory
// FLAGS: -lm
#define _GNU_SOURCE
#include "cases.h"
#include <dirent.h>
#include <fenv.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma omp declare target
static long system_thread(void) { return omp_is_initial_device() ? 0 : syscall(SYS_gettid); }
#pragma omp end declare target

static int processors(void) {
  int count = 0;
#pragma omp target map(from : count)
  count = omp_is_initial_device() ? 0 : omp_get_num_procs();
  CHECK(count > 0);
  return count;
}

static int distinct(const long *values, int count) {
  int found = 0;
  for (int i = 0; i < count; i++) {
    int is_new = values[i] != 0;
    for (int j = 0; j < i; j++) is_new &= values[j] != values[i];
    found += is_new;
  }
  return found;
}

// Each row waits until that many rows have begun, so they finish only if as many threads run at once.
static int threads_for_rows(int wanted) {
  enum { ROWS = 256 };
  long threads[ROWS];
  int begun = 0;
#pragma omp target teams distribute map(from : threads) map(begun)
  for (int row = 0; row < ROWS; row++) {
    __atomic_fetch_add(&begun, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&begun, __ATOMIC_RELAXED) < wanted) usleep(100);
    usleep(50);
#pragma omp parallel for
    for (int i = 0; i < 1; i++) threads[row] = system_thread();
  }
  return distinct(threads, ROWS);
}

// RUN:
// RUN: OMP_PROC_BIND=true
// RUN: OMP_WAIT_POLICY=active
CASE(long_rows_are_spread_over_every_processor) {
  int wanted = processors() < 32 ? processors() : 32;
#pragma omp parallel
  (void)0;
  for (int launch = 0; launch < 3; launch++) CHECK(threads_for_rows(wanted) >= wanted);
}

// RUN: OMP_NUM_THREADS=1
// RUN: OMP_THREAD_LIMIT=1
// RUN: OMP_NUM_THREADS_DEV=1
CASE(a_setting_bounds_the_system_threads) {
  for (int launch = 0; launch < 3; launch++) EXPECT(threads_for_rows(1), 1);
}

// ENV: OMP_NUM_THREADS=4
CASE(the_affinity_mask_bounds_the_system_threads) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT(processors(), 1);
  for (int launch = 0; launch < 3; launch++) EXPECT(threads_for_rows(1), 1);
}

// A launch that is held up for long may still get help.
// NEEDS: large
CASE(a_small_loop_stays_on_the_launching_thread) {
  int elsewhere = 0;
  for (int launch = 0; launch < 2000; launch++) {
    uintptr_t frames[8], here = (uintptr_t)__builtin_frame_address(0);
#pragma omp target teams distribute parallel for map(from : frames)
    for (int i = 0; i < 8; i++) frames[i] = omp_is_initial_device() ? 0 : (uintptr_t)__builtin_frame_address(0);
    elsewhere += here - frames[7] > 256 << 10;
  }
  CHECK(elsewhere < 1000);
}

CASE(clauses_are_honoured_beyond_the_processors) {
  int threads[70] = {0}, mistakes = 0;
#pragma omp target teams num_teams(70) thread_limit(5) map(threads, mistakes)
#pragma omp parallel num_threads(9)
  {
    __atomic_fetch_add(threads + omp_get_team_num(), !omp_is_initial_device(), __ATOMIC_RELAXED);
#pragma omp barrier
    int is_wrong = threads[omp_get_team_num()] != 5 || omp_get_num_teams() != 70 || omp_get_thread_limit() != 5;
    __atomic_fetch_add(&mistakes, is_wrong, __ATOMIC_RELAXED);
  }
  CHECK(mistakes == 0 && threads[0] == 5 && threads[69] == 5);
}

// ENV: OMP_NUM_THREADS=3
CASE(a_chunked_distribution_gets_more_teams_in_every_launch) {
  for (int launch = 0; launch < 3; launch++) {
    int owners[200], sum = 0, teams = 0;
#pragma omp target teams distribute dist_schedule(static, 5) map(from : owners) reduction(+ : sum)
    for (int i = 0; i < 200; i++) owners[i] = omp_get_team_num(), sum += i + omp_is_initial_device();
    for (int i = 0; i < 200; i++) EXPECT(owners[i], i / 5 % 24);
#pragma omp target teams distribute reduction(+ : sum) reduction(max : teams)
    for (int i = 0; i < 200; i++) teams = omp_get_team_num() + 1, sum += i;
    CHECK(sum == 2 * 19900 && teams == 3);
  }
}

CASE(teams_that_share_no_work_are_one_team) {
  int runs = 0;
#pragma omp target teams map(runs)
#pragma omp parallel for
  for (int i = 0; i < 100; i++) __atomic_fetch_add(&runs, !omp_is_initial_device(), __ATOMIC_RELAXED);
  EXPECT(runs, 100);
}

// On LLVM's runtime a team of one thread runs only its first iteration.
// RUN:
// RUN: OMP_NUM_THREADS=1
// RUN: OMP_NUM_THREADS=1 LIBOMPTARGET_CPU_RUNTIME=libomp
CASE(a_cyclic_schedule_runs_every_iteration) {
  int sum = 0, last = 0;
#pragma omp target teams distribute parallel for schedule(static, 1) reduction(+ : sum) lastprivate(last) map(last)
  for (int i = 1; i <= 100; i++) sum += i + omp_is_initial_device(), last = i;
  CHECK(sum == 5050 && last == 100);
}

CASE(a_thread_may_spin_for_a_later_one) {
  for (int launch = 0; launch < 20; launch++) {
    int turn = 0;
#pragma omp target parallel num_threads(6) map(turn)
    {
      // The first launches teach the runtime that the region is brief.
      while (launch > 10 && !omp_is_initial_device() && __atomic_load_n(&turn, __ATOMIC_ACQUIRE) != 5 - omp_get_thread_num()) sched_yield();
      __atomic_fetch_add(&turn, 1 + omp_is_initial_device(), __ATOMIC_RELEASE);
    }
    EXPECT(turn, 6);
  }
}

CASE(locks_exclude_the_threads_of_all_teams) {
  long total = 0;
  omp_lock_t *lock = omp_target_alloc(sizeof *lock, DEVICE);
#pragma omp target is_device_ptr(lock)
  omp_init_lock(lock);
#pragma omp target teams distribute parallel for num_teams(3) num_threads(3) is_device_ptr(lock) map(total)
  for (int i = 0; i < 30000; i++) {
    omp_set_lock(lock);
    total += !omp_is_initial_device();
    omp_unset_lock(lock);
  }
  EXPECT(total, 30000);
  omp_target_free(lock, DEVICE);
}

// NEEDS: large
CASE(a_loop_may_have_nearly_as_many_trips_as_an_int_holds) {
  long trips = 0;
  int last = 0, count = HOST > 0 ? 0x7ffffff0 : 1;
#pragma omp target teams distribute parallel for reduction(+ : trips) lastprivate(last) num_teams(5) map(last)
  for (int i = 0; i < count; i++) trips += !omp_is_initial_device(), last = i;
  CHECK(trips == 0x7ffffff0 && last == 0x7fffffef);
}

// ENV: OMP_NUM_THREADS=4
CASE(every_thread_has_the_launching_threads_rounding_mode) {
  int modes[] = {FE_UPWARD, FE_TONEAREST, FE_DOWNWARD};
  for (int round = 0; round < 3; round++) {
    int mode = modes[round], agree = 0;
    fesetround(mode);
#pragma omp target parallel reduction(+ : agree)
    {
#pragma omp barrier
      agree += fegetround() == mode && !omp_is_initial_device();
    }
    EXPECT(agree, 4);
  }
}

static int threads_awake(void) {
  int awake = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) {
    char path[300], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", task->d_name);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%*d (omptarget-%*[a-z]) %c", &state) == 1) awake += state != 'S';
    if (file) fclose(file);
  }
  closedir(tasks);
  return awake;
}

// NEEDS: large
// RUN: OMP_WAIT_POLICY=
// RUN: OMP_WAIT_POLICY=active
CASE(idle_workers_go_to_sleep) {
  int threads = 0, asleep_in_a_row = 0;
#pragma omp target parallel num_threads(4) reduction(+ : threads)
  {
#pragma omp barrier
    threads += !omp_is_initial_device();
  }
  EXPECT(threads, 4);
  for (int look = 0; look < 2000 && asleep_in_a_row < 20; look++) {
    usleep(5000);
    asleep_in_a_row = threads_awake() ? 0 : asleep_in_a_row + 1;
  }
  EXPECT(asleep_in_a_row, 20);
}

static int threads_at_a_barrier(void) {
  int threads = 0;
#pragma omp target parallel num_threads(3) reduction(+ : threads)
  {
#pragma omp barrier
    threads += !omp_is_initial_device();
  }
  return threads;
}

// NEEDS: fork
CASE(a_forked_child_starts_workers_of_its_own) {
  EXPECT(threads_at_a_barrier(), 3);
  int status = -1;
  if (fork() == 0) _exit(threads_at_a_barrier() != 3 || threads_for_rows(1) < 1);
  wait(&status);
  EXPECT(status, 0);
}

CASE(kernels_alternate_with_host_regions_and_come_from_several_threads) {
  for (int round = 0; round < 50; round++) {
#pragma omp parallel num_threads(round % 3 + 2)
    EXPECT(threads_at_a_barrier(), 3);
    EXPECT(threads_at_a_barrier(), 3);
  }
}
