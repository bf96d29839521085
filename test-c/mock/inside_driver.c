// While one thread is inside the driver, another forks, offloads or opens a library; or the driver calls exit.
// LIBRARY: same
// FLAGS: -pthread
// NEEDS: mock
#include "check.h"

static int doubled(int x) {
#pragma omp target map(x)
  x *= 2 - omp_is_initial_device();
  return x;
}

#ifdef LIBRARY
__attribute__((constructor)) static void offload(void) { printf("constructor: %d\n", doubled(2)); }
#else
#include "cases.h"
#include "mock.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*action)(void);
static sem_t is_inside, may_go_on;

static void hook(const char *call) {
  void (*act)(void) = strcmp(call, getenv("CALL")) ? NULL : __atomic_exchange_n(&action, NULL, __ATOMIC_RELAXED);
  if (act) sem_post(&is_inside), act();
}

// Has the first call that $CALL names do `act`.
static void act_inside(void (*act)(void)) {
  sem_init(&is_inside, 0, 0), sem_init(&may_go_on, 0, 0);
  action = act;
  MOCK(set_hook)(hook);
}

// Returns once a new thread is inside that call.
static pthread_t start(void *(*work)(void *), void (*act)(void)) {
  pthread_t thread;
  act_inside(act);
  pthread_create(&thread, NULL, work, NULL);
  sem_wait(&is_inside);
  return thread;
}

static void *offload(void *unused) { return EXPECT(doubled(3), 6), unused; }
// The mock's own locks do not survive a fork in the middle of a launch.
static void *load_images(void *unused) { return EXPECT(PRESENT(&action), 0), unused; }
static void linger(void) { usleep(200 * 1000); }
static void block(void) { sem_wait(&may_go_on); }

static int status_of_offloading_child(void) {
  int status = -1;
  if (fork() == 0) alarm(30), _exit(doubled(4) != 8);
  wait(&status);
  return status;
}

// Only a CPU device goes on in the child.
// ENV: MOCK_CPU=1
// RUN: CALL=discover
// RUN: CALL=open
// RUN: CALL=load
CASE(fork_waits_for_a_start) {
  pthread_t thread = start(load_images, linger);
  EXPECT(status_of_offloading_child(), 0);
  pthread_join(thread, NULL);
}

// ENV: CALL=open
// STDERR: ^omptarget error: the process was forked while a driver was starting
// STDERR: {fatal}
CASE(fork_gives_up_on_a_start_that_waits_for_it) {
  pthread_t thread = start(offload, block);
  EXPECT(WTERMSIG(status_of_offloading_child()), SIGABRT);
  sem_post(&may_go_on), pthread_join(thread, NULL);
}

static void open_a_library(void) { linger(), CHECK(dlopen("libm.so.6", RTLD_NOW)); }

// STDOUT: ^constructor: 4$
// RUN: CALL=discover
// RUN: CALL=open
CASE(a_driver_opens_a_library_while_a_constructor_offloads) {
  pthread_t thread = start(offload, open_a_library);
  CHECK(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW));
  pthread_join(thread, NULL);
}

static void *use_memory(void *unused) {
  enum { LARGE = 1 << 20 };
  char *data = malloc(LARGE);
  omp_target_free(omp_target_alloc(LARGE, 0), 0);
#pragma omp target data map(alloc : data[0:LARGE])
  CHECK(PRESENT(data));
  CHECK(ROUTINE(llvm_omp_target_lock_mem)(data, LARGE, 0) != NULL);
  ROUTINE(llvm_omp_target_unlock_mem)(data, 0);
  free(data);
  return unused;
}

// ENV: LIBOMPTARGET_POOL_SIZE=0
// RUN: CALL=allocate
// RUN: CALL=free
// RUN: CALL=lock
// RUN: CALL=unlock
CASE(no_thread_waits_for_anothers_call) {
  pthread_t thread = start(use_memory, block);
  use_memory(NULL);
  sem_post(&may_go_on), pthread_join(thread, NULL);
}

static int field = 5;

static void leave(void) { exit(7); }

static void map_again(void) {
#pragma omp target data map(to : field)
  printf("present: %d\n", PRESENT(&field));
}

// ENV: CALL=synchronize
// EXIT: 7
// STDOUT: ^present: 1$
CASE(a_handler_maps_what_the_exiting_call_was_copying) {
  EXPECT(doubled(1), 2);
  atexit(map_again);
  act_inside(leave);
#pragma omp target enter data map(to : field)
}
#endif
