// What is allowed but seldom meant, and the exit status.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 4
#include "cases.h"

#pragma omp declare target
int scale = 1, unrelated = 1;
#pragma omp end declare target

// STDERR: {here} && warning: a kernel changed 'velocity' && discarded-result
// STDOUT: fix: map\(tofrom: velocity\)
CASE(to_where_tofrom_was_needed) {
  double velocity[64] = {1};
#pragma omp target map(to : velocity) // HERE
  velocity[0] *= 3;
}

// STDERR: {here} && a kernel changed 'work'
// STDOUT: fix: a work array needs no copy: map\(alloc: work\) or private
CASE(a_work_array_is_sent_and_dropped) {
  int work[8] = {0}, sum = 0;
#pragma omp target map(to : work) map(sum) // HERE
  for (int i = 0; i < 8; i++) sum += work[i] = i;
}

// STDERR: {here} && 'table' \(32 bytes\) is still mapped
// STDOUT: fix: one target exit data map\(release: table\) for each enter data$
CASE(only_the_inner_entry_is_unbalanced) {
  static int table[8];
  int first = 1;
#pragma omp target data map(to : table)
  {
#pragma omp target enter data map(to : table) // HERE
#pragma omp target data map(to : table)
#pragma omp target map(first)
    first = table[0];
  }
}

// STDERR: {here} && a kernel changed 'values\[0:1000000\]'
// STDOUT: it is unmapped here
CASE(deleted_with_one_result_in_it) {
  int *values = sequence(1000000, 0);
#pragma omp target enter data map(to : values[0:1000000]) // HERE
#pragma omp target
  values[777777] = -1;
#pragma omp target exit data map(delete : values[0:1000000])
}

// STDERR: {here} && a kernel used 'result'
CASE(alloc_where_from_was_needed) {
  int result[8];
#pragma omp target map(alloc : result) // HERE
  result[0] = 1;
}

// STDERR: {here} && the host's old values are copied over the result
CASE(update_in_the_wrong_direction) {
  int values[8] = {0};
#pragma omp target data map(values)
  {
#pragma omp target
    values[1] = 1;
#pragma omp target update to(values) // HERE
  }
}

// STDERR: {here} && stale copy of 'weights': the host has changed it \(near offset 12\)
// STDOUT: fix: target update to\(weights\)
CASE(stale_copy) {
  int weights[8] = {0}, sum = 0;
#pragma omp target data map(to : weights)
  {
    weights[3] = 5;
#pragma omp target map(to : weights) map(sum) // HERE
    sum = weights[3];
  }
}

// STDERR: {here} && stale copy of 'scale'
CASE(stale_global) {
  int result = 0;
  scale = unrelated = 2;
#pragma omp target map(from : result) // HERE
  result = 21 * scale;
}

// STDERR: {here} && 'state' \(2000 bytes\) is still mapped
CASE(entered_more_often_than_left) {
  static int state[500];
  for (int step = 0; step < 2; step++) {
#pragma omp target enter data map(to : state) // HERE
  }
#pragma omp target exit data map(from : state)
}

// EXIT: 7
// STDERR: never-released
CASE(the_programs_own_failure_outranks_a_warning) {
  static int state;
#pragma omp target enter data map(to : state)
  exit(7);
}
