// fork, and exit while other threads work. The specification is silent on both.
// FLAGS: -pthread
#include "cases.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int doubled(int x) {
  int copy = x, result = 0;
#pragma omp target map(to : copy) map(from : result) device(0)
  result = copy *= 2;
  return copy == x ? result : -1;
}

static int status_of_child(int (*body)(void)) {
  int status = -1;
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    exit(body());
  }
  waitpid(child, &status, 0);
  return status;
}

static int offload(void) { return doubled(4) != 8; }
static int do_nothing(void) { return 0; }

static int running;

static void *offload_for_ever(void *unused) {
  for (int is_first = 1;; is_first = 0) {
    if (doubled(3) != 6) _exit(1);
    if (is_first) __atomic_fetch_add(&running, 1, __ATOMIC_RELAXED);
  }
  return unused;
}

// It waits for both, because libomp crashes if it first meets a thread while the program exits.
static void start_busy_threads(void) {
  pthread_t thread;
  for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, offload_for_ever, NULL);
  while (__atomic_load_n(&running, __ATOMIC_RELAXED) < 2) usleep(100);
}

CASE(exit_while_other_threads_offload) { start_busy_threads(); }

CASE(exit_with_data_still_mapped) {
  int *a = sequence(100, 0);
#pragma omp target enter data map(to : a[0:100])
  CHECK(omp_target_alloc(100, DEVICE) != NULL && doubled(1) == 2);
  free(a);
}

// libomp 16 asserts when a process that has forked exits.
#if __clang_major__ != 16
CASE(a_child_forked_before_any_construct_offloads) {
  EXPECT(status_of_child(offload), 0);
  EXPECT(doubled(5), 10);
}

static int resident = 1;

static int add_to_resident(void) {
  int seen = 0;
#pragma omp target map(alloc : resident) map(from : seen)
  seen = resident += 10;
  return seen;
}

CASE(a_child_that_exits_leaves_the_parent_alone) {
#pragma omp target enter data map(to : resident)
  EXPECT(add_to_resident(), 11);
  EXPECT(status_of_child(do_nothing), 0);
  CHECK(add_to_resident() == 21 && resident == 1);
}

// NEEDS: fork
CASE(a_child_has_its_own_copy_of_the_device) {
#pragma omp target enter data map(to : resident)
  EXPECT(add_to_resident(), 11);
  EXPECT(WEXITSTATUS(status_of_child(add_to_resident)), 21);
  CHECK(add_to_resident() == 21 && resident == 1);
}

// Kernels launched from a parallel region run on threads that the child does not inherit.
static int offload_in_parallel(void) {
  int wrong = 0;
#pragma omp parallel num_threads(2) reduction(+ : wrong)
  wrong += offload();
  return wrong;
}

// NEEDS: fork
CASE(a_child_offloads_from_a_parallel_region) {
  EXPECT(offload_in_parallel(), 0);
  EXPECT(status_of_child(offload_in_parallel), 0);
  EXPECT(offload_in_parallel(), 0);
}

// NEEDS: fork
CASE(fork_while_other_threads_offload) {
  start_busy_threads();
  for (int i = 0; i < 30 && !failures; i++) EXPECT(status_of_child(offload), 0);
}

static int start_other_devices(void) {
  int wrong = 0;
  for (int device = omp_get_num_devices() - 1; device > 0; device--) {
#pragma omp target map(wrong) device(device)
    wrong += omp_is_initial_device();
  }
  return wrong;
}

static void *start_devices_in_thread(void *unused) { return EXPECT(start_other_devices(), 0), unused; }

// Each start and the first count of the devices happen once in a process, so each attempt has its own.
static int fork_during_starts(void) {
  pthread_t thread;
  int wrong = offload();
  pthread_create(&thread, NULL, start_devices_in_thread, NULL);
  for (int i = 0; i < 4; i++) {
    if (fork() == 0) alarm(10), _exit(start_other_devices());
  }
  for (int status; wait(&status) > 0;) wrong |= status != 0;
  pthread_join(thread, NULL);
  return wrong || failures;
}

// NEEDS: fork devices
CASE(fork_while_another_thread_starts_devices) {
  for (int i = 0; i < 20 && !failures; i++) EXPECT(status_of_child(fork_during_starts), 0);
}
#endif
