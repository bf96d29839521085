// A construct that cannot be carried out prints one message with the cause, the variable and the line, and aborts.
// FLAGS: -g
// NEEDS: mistake
// EXIT: abort
#include "cases.h"

// STDERR: ^omptarget message: && \bforces\b && {here} && {absent map} && \(384 bytes\)
// STDERR: {fatal}
CASE(present_on_target) {
  double forces[48] = {0};
#pragma omp target map(present, tofrom : forces) // HERE
  forces[0] = 4;
}

// STDERR: ^omptarget message: && \bforces\[ && {here} && {absent map} && \(16 bytes\)
// STDERR: {fatal}
CASE(present_on_entry) {
  double forces[48] = {0};
#pragma omp target enter data map(to : forces[0:4])
#pragma omp target enter data map(present, to : forces[4:2]) // HERE
}

// STDERR: ^omptarget message: && \balias\[ && {here} && {absent map}
// STDERR: {fatal}
CASE(present_although_the_construct_maps_it) {
  double forces[48] = {0}, *whole = forces, *alias = forces;
#pragma omp target data map(whole[0:48]) map(present, tofrom : alias[4:2]) // HERE
  ;
}

// STDERR: ^omptarget message: && \bforces\b && {here} && {absent map}
// STDERR: {fatal}
CASE(present_on_exit) {
  double forces[48] = {0};
#pragma omp target exit data map(present, from : forces) // HERE
}

// STDERR: ^omptarget message: && \bforces\b && {here} && device mapping required by 'present' motion modifier does not exist for host address 0x[0-9a-f]+ \(384 bytes\)
// STDERR: {fatal}
CASE(present_on_update) {
  double forces[48] = {0};
#pragma omp target update to(present : forces) // HERE
}

// STDERR: ^omptarget message: && \bgrid\b && {here} && 'present' motion modifier
// STDERR: {fatal}
CASE(present_on_a_strided_update) {
  int grid[4][4] = {{0}};
#pragma omp target update from(present : grid[0:4][1:2]) // HERE
}

// STDERR: ^omptarget message: && \bnothing\b && {here} && {absent map} && \(0 bytes\)
// STDERR: {fatal}
CASE(present_on_an_empty_section) {
  int *nothing = sequence(1, 0);
#pragma omp target data map(present, to : nothing[0:0]) // HERE
  ;
}

// STDERR: ^omptarget message: && \btable\b && {here} && {absent map}
// STDERR: {fatal}
CASE(present_by_defaultmap) {
  int table[3] = {0};
#pragma omp target defaultmap(present : aggregate) // HERE
  table[0] = 1;
}

typedef struct {
  int count;
  int *values;
} row;
#pragma omp declare mapper(deep : row r) map(r, r.values[0:r.count])

// STDERR: ^omptarget message: && \b(r|line)\b && {here} && {absent map} && \(16 bytes\)
// STDERR: {fatal}
CASE(present_with_a_mapper) {
  row line = {3, sequence(3, 0)};
#pragma omp target enter data map(present, mapper(deep), to : line) // HERE
}

// STDERR: ^omptarget message: && \bsamples\[ && {here} && explicit extension not allowed: && \(800 bytes\).*\(400 bytes\)
// STDERR: {fatal}
CASE(extension_at_the_end) {
  float samples[200] = {0};
#pragma omp target enter data map(to : samples[0:100])
#pragma omp target map(tofrom : samples[0:200]) // HERE
  samples[0] = 1;
}

// STDERR: ^omptarget message: && \bsamples\[ && {here} && explicit extension not allowed:
// STDERR: {fatal}
CASE(extension_at_the_start) {
  float samples[200] = {0};
#pragma omp target enter data map(to : samples[100:100])
#pragma omp target enter data map(to : samples[99:2]) // HERE
}

// STDERR: ^omptarget message: && \bsamples\b && {here} && explicit extension not allowed:
// STDERR: {fatal}
CASE(extension_round_a_mapping) {
  float samples[200] = {0};
#pragma omp target enter data map(to : samples[50:10])
#pragma omp target enter data map(to : samples) // HERE
}

// STDERR: ^omptarget error: && \bdevice\b && \b77\b && {here}
// STDERR: {fatal}
CASE(a_device_number_past_the_host) {
  int x = 0;
#pragma omp target map(tofrom : x) device(77) // HERE
  x = 1;
}

// STDERR: ^omptarget error: && \bdevice\b && -5\b && {here}
// STDERR: {fatal}
CASE(a_negative_device_number) {
  int x = 0;
  volatile int device = -5;
#pragma omp target enter data map(to : x) device(device) // HERE
}

// STDERR: ^omptarget error: && \bdevice\b && \b4294967296\b && {here}
// STDERR: {fatal}
CASE(a_device_number_that_would_wrap_to_zero) {
  int x = 0;
  volatile long device = 1L << 32;
#pragma omp target update to(x) device(device) // HERE
}

// STDERR: ^omptarget error: && \bdevice\b && \b77\b && {here}
// STDERR: {fatal}
CASE(a_bad_default_device) {
  omp_set_default_device(77);
#pragma omp target nowait // HERE
  ;
#pragma omp taskwait
}

// STDERR: ^omptarget error: && (?i)out of (device )?memory && \benormous\[ && \b70368744177664\b && {here}
// STDERR: {fatal}
CASE(out_of_device_memory) {
  char *enormous = (char *)4096;
#pragma omp target map(alloc : enormous[0:1L << 46]) // HERE
  enormous[0] = 1;
}

// Without a mandatory policy the region must not fall back to the host either: the device has the current data.
// ENV: OMP_TARGET_OFFLOAD=default
// STDERR: ^omptarget error: && (?i)out of (device )?memory
// STDERR: ^omptarget fatal error 1:
CASE(a_failed_launch_does_not_run_on_the_host) {
  char *enormous = (char *)4096;
#pragma omp target map(alloc : enormous[0:1L << 46])
  enormous[0] = 1;
}

// STDERR: ^omptarget error: && \bvalues\[ && -12\b && {here}
// STDERR: {fatal}
CASE(a_negative_length) {
  int *values = sequence(4, 0);
  volatile int count = -3;
#pragma omp target enter data map(to : values[0:count]) // HERE
}

// STDERR: ^omptarget error: && \bunallocated\[ && invalid host pointer && {here}
// STDERR: {fatal}
CASE(a_section_of_a_null_pointer) {
  int *volatile null = NULL, *unallocated = null;
#pragma omp target enter data map(to : unallocated[0:10]) // HERE
}
