// Kernels that touch what they should not. Each STDERR is one finding; each STDOUT is a line of the whole report.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 3
#include "cases.h"

struct mesh {
  int cells;
  double *density;
};

// STDERR: {here} && writes host memory through 'values && unmapped-access
// STDOUT: note: the write is here
// STDOUT: values\[i\] = i;
// STDOUT: fix: map\(tofrom: values\[0:COUNT\]\)
CASE(unmapped_pointer) {
  int *values = sequence(100, 0);
#pragma omp target teams distribute parallel for // HERE
  for (int i = 0; i < 100; i++) values[i] = i;
}

// STDERR: {here} && reads host memory: the pointer at offset 8 in 'mesh'
CASE(unmapped_member) {
  struct mesh mesh = {10, (double *)calloc(10, sizeof(double))};
  double sum = 0;
#pragma omp target map(to : mesh) map(tofrom : sum) // HERE
  for (int i = 0; i < mesh.cells; i++) sum += mesh.density[i];
}

// STDERR: {here} && the pointer at offset 16 in 'rows
CASE(unmapped_row) {
  int *rows[3] = {sequence(8, 0), sequence(8, 0), sequence(8, 0)};
#pragma omp target map(to : rows) // HERE
  rows[2][3] = 1;
}

// STDERR: {here} && host memory through 'values'
CASE(host_pointer_as_device_pointer) {
  int values_on_stack[8], *values = values_on_stack;
#pragma omp target is_device_ptr(values) // HERE
  memset(values, 0, 8 * sizeof(int));
}

// STDERR: {here} && writes after 'values\[0:100\]': at offset 400, but it has 400 bytes
CASE(write_after_section) {
  int *values = sequence(101, 0);
#pragma omp target map(values[0:100]) // HERE
  for (int i = 0; i <= 100; i++) values[i] = 2;
}

// STDERR: {here} && writes before 'values\[10:20\]': at offset -4
CASE(write_before_section) {
  int *values = sequence(100, 0);
#pragma omp target map(values[10:20]) // HERE
  for (int i = 29; i >= 9; i--) values[i] = 2;
}

// STDERR: {here} && reads after 'values\[0:100000\]'
CASE(read_after_large_section) {
  int *values = sequence(100001, 0);
  long sum = 0;
#pragma omp target map(to : values[0:100000]) map(sum) // HERE
  for (int i = 0; i <= 100000; i++) sum += values[i];
}

// STDERR: {here} && writes after 'values\[0:10\]'
CASE(write_far_after_section) {
  int *values = sequence(1 << 20, 0);
#pragma omp target map(values[0:10]) // HERE
  values[900000] = 1;
}

// STDERR: {here} && writes after 'text\[0:5\]': at offset 5
CASE(library_writes_after_section) {
  static _Alignas(64) char text[16];
  int length = 6;
#pragma omp target map(text[0:5]) // HERE
  memset(text, 'x', length);
}

// STDERR: {here} && writes after 'values\[0:4\]'
// STDOUT: the finding about 'values\[0:4\]' occurred 50 times
// STDOUT: ^omptarget check: 1 error$
CASE(repeats_are_folded) {
  int *values = sequence(5, 0);
  for (int step = 0; step < 50; step++) {
#pragma omp target map(values[0:4]) // HERE
    values[4] = step;
  }
}

// STDERR: {here} && writes after 'last\[0:1\]'
CASE(more_blocks_than_can_have_guard_pages) {
  enum { COUNT = 9000 };
  int *values = sequence(2 * COUNT + 2, 0), *last = values + 2 * COUNT;
  for (int i = 0; i < COUNT; i++) {
#pragma omp target enter data map(alloc : values[2 * i:1])
  }
#pragma omp target map(last[0:1]) // HERE
  last[1] = 0;
  for (int i = 0; i < COUNT; i++) {
#pragma omp target exit data map(delete : values[2 * i:1])
  }
}

// STDERR: {here} && writes 'scratch', which has been freed
// STDOUT: was freed here
// STDOUT: omp_target_free\(scratch, DEVICE\);
// STDOUT: was allocated here
CASE(freed_block) {
  long *scratch = (long *)omp_target_alloc(64, DEVICE);
  omp_target_free(scratch, DEVICE);
  omp_target_alloc(64, DEVICE);
#pragma omp target is_device_ptr(scratch) // HERE
  scratch[1] = 1;
}

// STDERR: {here} && writes 'scratch', which has been freed
CASE(freed_block_among_so_many_that_they_are_reused) {
  long *scratch = NULL;
  for (int i = 0; i < 5000; i++) omp_target_free(scratch = (long *)omp_target_alloc(64, DEVICE), DEVICE);
#pragma omp target is_device_ptr(scratch) // HERE
  scratch[1] = 1;
}

// STDERR: {here} && 'values\[0:8\]', which has been unmapped
CASE(device_pointer_outlives_its_mapping) {
  int *values = sequence(8, 0), *on_device;
#pragma omp target data map(values[0:8]) use_device_ptr(values)
  on_device = values;
#pragma omp target is_device_ptr(on_device) // HERE
  on_device[0] = 1;
}

// STDERR: {here} && 'block', which is memory of another device
CASE(block_of_another_device) {
  int *block = (int *)omp_target_alloc(64, 0);
#pragma omp target is_device_ptr(block) device(1) // HERE
  block[0] = 1;
}

// STDERR: {here} && reads 'histogram' at offset 0, which nothing has written
// STDOUT: fix: map\(tofrom: histogram\)
CASE(from_where_tofrom_was_needed) {
  long histogram[32] = {0};
#pragma omp target map(from : histogram) // HERE
  for (int i = 0; i < 320; i++) histogram[i % 32] += 1;
}

// STDERR: {here} && reads 'count' && uninitialised-read
CASE(atomic_sum_into_unwritten) {
  int count = 0;
#pragma omp target parallel for map(from : count) // HERE
  for (int i = 0; i < 100; i++) {
#pragma omp atomic
    count += 2;
  }
}

// STDERR: {here} && reads 'values\[0:100000\]' at offset 200000
CASE(only_half_was_sent) {
  int *values = sequence(100000, 0);
  long sum = 0;
#pragma omp target data map(alloc : values[0:100000])
  {
#pragma omp target update to(values[0:50000])
#pragma omp target map(sum) // HERE
    for (int i = 0; i < 100000; i++) sum += values[i];
  }
}

// STDERR: {here} && reads 'block' at offset 400000
CASE(an_earlier_kernel_wrote_only_half) {
  float *block = (float *)omp_target_alloc(200000 * sizeof(float), DEVICE), sum = 0;
#pragma omp target is_device_ptr(block)
  for (int i = 0; i < 100000; i++) block[i] = 1;
#pragma omp target is_device_ptr(block) map(sum) // HERE
  for (int i = 0; i < 200000; i++) sum += block[i];
}

#ifdef __x86_64__
// STDERR: {here} && reads 'block' at offset 8
CASE(an_avx_instruction_reads_one_unwritten_element) {
  float *block = (float *)omp_target_alloc(16 * sizeof(float), DEVICE), sum = 0;
  int has_avx = __builtin_cpu_supports("avx");
#pragma omp target is_device_ptr(block) map(sum) // HERE
  {
    for (int i = 0; i < 16; i++)
      if (i != 2) block[i] = 1;
    if (has_avx) __asm__ volatile("vaddss %1, %0, %0" : "+x"(sum) : "m"(block[2]));
    else sum += block[2];
  }
}
#endif

// STDERR: {here} && the kernel failed: Aborted
CASE(kernel_aborts) {
#pragma omp target // HERE
  abort();
}
