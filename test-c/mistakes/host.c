// Mistakes in the host's own code and calls.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 3
#include "cases.h"

// STDERR: {here} && the host touches device memory: the 8-byte block
// STDOUT: ^printed before$
CASE(reads_device_pointer) {
  double *norm = (double *)omp_target_alloc(sizeof(double), DEVICE);
  puts("printed before");
  printf("%g\n", *norm); // HERE
}

// STDERR: {here} && the host touches device memory: 'text\[0:6\]'
CASE(passes_device_pointer_to_the_c_library) {
  char *text = strdup("hello");
#pragma omp target data map(to : text[0:6]) use_device_ptr(text)
  puts(text); // HERE
}

// STDERR: {here} && omp_target_free: the 64-byte block is freed a second time
// STDOUT: was freed here
CASE(double_free) {
  void *block = omp_target_alloc(64, DEVICE);
  omp_target_free(block, DEVICE);
  omp_target_free(block, DEVICE); // HERE
}

// STDERR: {here} && is not a block of device memory
CASE(foreign_free) {
  omp_target_free(malloc(8), DEVICE); // HERE
}

// STDERR: {here} && the block belongs to device 0
CASE(free_on_another_device) {
  void *block = omp_target_alloc(64, 0);
  omp_target_free(block, 1); // HERE
}

// STDERR: {here} && past the end of the 24-byte device block && bad-copy
CASE(copy_past_block) {
  double weights[24] = {0};
  void *block = omp_target_alloc(24, DEVICE);
  omp_target_memcpy(block, weights, sizeof weights, 0, 0, DEVICE, HOST); // HERE
}

// STDERR: {here} && use-after-free
CASE(copy_from_freed_block) {
  double weights[4];
  void *block = omp_target_alloc(sizeof weights, DEVICE);
  omp_target_free(block, DEVICE);
  omp_target_memcpy(weights, block, sizeof weights, 0, 0, HOST, DEVICE); // HERE
}

// STDERR: {here} && omp_target_memcpy
CASE(copy_with_devices_swapped) {
  double weights[4] = {0};
  void *block = omp_target_alloc(sizeof weights, DEVICE);
  omp_target_memcpy(block, weights, sizeof weights, 0, 0, HOST, DEVICE); // HERE
}

// STDERR: {here} && 'samples\[0:200\]' \(800 bytes\) would extend 'samples\[0:100\]'
CASE(extended_mapping) {
  float samples[200] = {0};
#pragma omp target enter data map(to : samples[0:100])
#pragma omp target map(samples[0:200]) // HERE
  samples[0] = 1;
}

// STDERR: {here} && 'forces' must be present
// STDOUT: 'forces' was unmapped here
CASE(present_after_exit) {
  double forces[48] = {0};
#pragma omp target enter data map(to : forces)
#pragma omp target exit data map(from : forces)
#pragma omp target update to(present : forces) // HERE
}

// STDERR: {here} && invalid device number 9
CASE(bad_device) {
#pragma omp target device(9) // HERE
  {}
}
