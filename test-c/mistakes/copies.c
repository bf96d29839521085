// Copies of host memory that the program may not touch. The fault is the copy's, also when it follows a kernel.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 3
#include "cases.h"
#include <sys/mman.h>

static int *page_with(int access) { return mmap(NULL, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

// STDERR: {here} && 'table\[0:4\]' && bad-host-memory
// STDOUT: fix: map\(to: table\[0:4\]\)
CASE(constant_data_is_copied_back) {
  const int *table = page_with(PROT_READ);
#pragma omp target map(tofrom : table[0:4]) // HERE
  (void)*(volatile const int *)table;
}

// STDERR: {here} && 'values\[0:4\]' && bad-host-memory
CASE(missing_data_is_sent) {
  int *values = page_with(PROT_NONE);
#pragma omp target map(to : values[0:4]) // HERE
  (void)*(volatile int *)values;
}

// STDERR: {here} && omp_target_memcpy: && bad-host-memory
CASE(a_routine_sends_missing_data) {
  void *block = omp_target_alloc(16, DEVICE);
  omp_target_memcpy(block, page_with(PROT_NONE), 16, 0, 0, DEVICE, HOST); // HERE
}

// STDERR: {here} && omp_target_memcpy: && bad-copy
// STDOUT: was allocated here, on device 0
CASE(a_routine_names_the_wrong_device) {
  int values[4] = {0};
  void *block = omp_target_alloc(sizeof values, 0);
  omp_target_memcpy(block, values, sizeof values, 0, 0, 1, HOST); // HERE
}
