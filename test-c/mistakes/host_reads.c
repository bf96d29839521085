// The host uses bytes that are not the kernel's result.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 4
#include "cases.h"
#include "keys.h"
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#pragma omp declare target
int steps_taken;
#pragma omp end declare target

static void increment(int *values, int count) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < count; i++) values[i]++;
}

// STDERR: {here} && the host reads its old copy of 'values\[0:100000\]' at offset 200000 && stale-host-read
// STDOUT: the last kernel to use it is here
// STDOUT: fix: target update from\(values\[0:100000\]\)
CASE(after_many_launches) {
  int *values = sequence(100000, 0);
#pragma omp target data map(values[0:100000])
  {
    for (int step = 0; step < 200; step++) increment(values, 100000);
    printf("%d\n", values[50000]); // HERE
  }
}

// STDERR: {here} && old copy of 'residual'
CASE(a_scalar_on_the_stack) {
  double residual = 1;
#pragma omp target data map(residual)
  for (int step = 0; step < 3; step++) {
#pragma omp target map(residual)
    residual /= 2;
    if (residual < 0.1) break; // HERE
  }
}

// STDERR: {here} && old copy of 'values' at offset 20
CASE(only_a_part_was_updated) {
  int values[8] = {0}, sum = 0;
#pragma omp target data map(values)
  {
    increment(values, 8);
#pragma omp target update from(values[0:5])
    printf("the first is %d\n", values[0]);
    for (int i = 0; i < 8; i++) sum += values[i]; // HERE
  }
}

// STDERR: {here} && old copy of 'values\[0:5000\]'
CASE(written_to_a_file) {
  int *values = sequence(5000, 0), file = open("/dev/null", O_WRONLY);
#pragma omp target data map(values[0:5000])
  {
    increment(values, 5000);
    EXPECT(write(file, values, 20000), 20000); // HERE
  }
}

// STDERR: {here} && old copy of 'values\[0:100\]'
CASE(copied_by_the_c_library) {
  int *values = sequence(100, 0), copy[100], count = 100;
#pragma omp target data map(values[0:100])
  {
    increment(values, 100);
    memcpy(copy, values, count * sizeof(int)); // HERE
  }
}

// STDERR: {here} && old copy of 'values\[0:5000\]'
CASE(after_a_handler_has_been_set) {
  int *values = sequence(5000, 0);
#pragma omp target data map(values[0:5000])
  {
    increment(values, 5000);
    signal(SIGUSR1, exit);
    printf("%d\n", values[2500]); // HERE
  }
}

// STDERR: {here} && old copy of 'steps_taken'
CASE(a_global) {
#pragma omp target
  steps_taken++;
  printf("%d\n", steps_taken); // HERE
}

// STDERR: {here} && 16 bytes of 'heat' that nothing has written && offset 0 && unwritten-result
// STDOUT: fix: map\(tofrom: heat\)
CASE(the_boundary_comes_back_unwritten) {
  double heat[100] = {0};
#pragma omp target map(from : heat) // HERE
  for (int i = 1; i < 99; i++) heat[i] = 0.5;
}

// STDERR: {here} && 4 bytes of 'values\[0:1000\]' && offset 3996
// STDOUT: fix: map\(to: values\[0:1000\]\) where it is mapped
CASE(an_update_brings_one_unwritten_element) {
  int *values = sequence(1000, 0);
#pragma omp target data map(alloc : values[0:1000])
  {
#pragma omp target
    for (int i = 0; i < 999; i++) values[i] = i;
#pragma omp target update from(values[500:500]) // HERE
  }
}
