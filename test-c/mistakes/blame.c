// Mistakes that are easy to lose, or to lay on the wrong kernel or block.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 3
#include "cases.h"
#include <pthread.h>
#include <unistd.h>

enum { ROWS = 100, ROW_BYTES = 40 };

static char *rows[ROWS];

/* Too many blocks for a launch to inspect, none of them an argument, and a write that only a canary shows. */
static void overrun_the_last_row(void) {
  for (int i = 0; i < ROWS; i++) rows[i] = omp_target_alloc(ROW_BYTES, DEVICE);
#pragma omp target map(to : rows)
  for (int i = 0; i < ROWS; i++) memset(rows[i], 0, ROW_BYTES + (i == ROWS - 1));
}

static void *free_the_last_row(void *unused) {
  omp_target_free(rows[ROWS - 1], DEVICE);
  return NULL;
}

// STDERR: blame.c:15 && a kernel writes after the 40-byte block
CASE(overrun_block_is_never_freed) { overrun_the_last_row(); }

// STDERR: blame.c:15 && a kernel writes after the 40-byte block
CASE(overrun_block_is_freed_by_a_thread_that_ends) {
  overrun_the_last_row();
  pthread_t thread;
  pthread_create(&thread, NULL, free_the_last_row, NULL);
  pthread_join(thread, NULL);
}

// STDERR: blame.c:15 && a kernel writes after the 40-byte block
CASE(innocent_kernels_run_before_and_after_the_free) {
  overrun_the_last_row();
#pragma omp target
  {}
  free_the_last_row(NULL);
#pragma omp target
  {}
}

static void *signal_from_a_kernel(void *shared) {
  volatile int *step = shared;
  while (*step != 1) usleep(1000);
#pragma omp target
  {}
  *step = 2;
  return NULL;
}

// STDERR: {here} && writes after 'values\[0:4\]'
CASE(an_innocent_kernel_ends_first) {
  void *llvm_omp_target_alloc_shared(size_t, int);
  volatile int *step = llvm_omp_target_alloc_shared(sizeof(int), DEVICE);
  static _Alignas(64) int storage[5];
  int *values = storage;
  pthread_t thread;
  *step = 0;
  pthread_create(&thread, NULL, signal_from_a_kernel, (void *)step);
#pragma omp target map(values[0:4]) is_device_ptr(step) // HERE
  {
    values[4] = 1;
    for (*step = 1; *step != 2;) usleep(1000);
  }
  pthread_join(thread, NULL);
}

// STDERR: {here} && 0xffffffffffffffff is not a block of device memory
CASE(the_last_address_is_in_no_block) {
  omp_target_alloc(64, DEVICE);
  omp_target_free((void *)-1, DEVICE); // HERE
}
