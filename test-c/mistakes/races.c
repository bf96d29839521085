// Teams and threads that share data without synchronising. One processor and one thread must be enough to find them.
// FLAGS: -g -O2
// NEEDS: checker
// ENV: OMP_NUM_THREADS=1
// EXIT: 3
#include "cases.h"

#pragma omp declare target
static volatile int visits;
__attribute__((noinline)) void pause_here(void) { __asm__ volatile("" ::: "memory"); }
__attribute__((noinline)) void add_to(double *sum, double value) { *sum += value; }
#pragma omp end declare target

// STDERR: {here} && several threads write 'sum' without synchronising && data-race
// STDOUT: sum \+= values\[i\];
// STDOUT: fix: reduction\(\+: sum\)
CASE(missing_reduction) {
  int *values = sequence(1000, 1);
  long sum = 0;
#pragma omp target teams distribute parallel for map(to : values[0:1000]) map(sum) // HERE
  for (int i = 0; i < 1000; i++) sum += values[i];
}

// The optimiser moves the store out of the loop, so it comes after millions of other accesses.
// STDERR: {here} && write 'sum' without
CASE(missing_reduction_in_a_long_loop) {
  int *values = sequence(8000000, 1);
  double sum = 0;
#pragma omp target teams distribute parallel for map(to : values[0:8000000]) map(sum) // HERE
  for (int i = 0; i < 8000000; i++) sum += values[i];
}

// STDERR: {here} && several teams write 'count'
CASE(two_updates_in_a_million_iterations) {
  int *values = sequence(1000000, 0), count = 0;
#pragma omp target teams distribute parallel for map(to : values[0:1000000]) map(count) // HERE
  for (int i = 0; i < 1000000; i++)
    if (values[i] == 400321 || values[i] == 987654) count++, pause_here();
}

// STDERR: {here} && several threads write 'row_sum'
CASE(missing_reduction_within_a_team) {
  int *values = sequence(64 * 64, 1), sums[64];
#pragma omp target teams distribute map(to : values[0:64 * 64]) map(from : sums) // HERE
  for (int row = 0; row < 64; row++) {
    int row_sum = 0;
#pragma omp parallel for
    for (int i = 0; i < 64; i++) row_sum += values[row * 64 + i], pause_here();
    sums[row] = row_sum;
  }
}

// STDERR: {here} && several teams write 'sum'
// STDOUT: fix: give the teams construct the same reduction clause
CASE(reduction_only_on_the_inner_construct) {
  long sum = 0;
#pragma omp target teams distribute map(sum) // HERE
  for (int row = 0; row < 8; row++)
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < 8; i++) sum += row + i;
}

// STDERR: {here} && several threads write 'work' at offset
// STDOUT: fix: private\(work\)
CASE(missing_private_for_a_work_array) {
  int work[4], *results = sequence(100, 0);
#pragma omp target teams distribute parallel for map(results[0:100]) // HERE
  for (int i = 0; i < 100; i++) {
    for (int k = 0; k < 4; k++) work[k] = i + k;
    pause_here();
    results[i] = work[i % 4];
  }
}

// STDERR: {here} && several threads write 'square'
// STDOUT: fix: private\(square\)
CASE(missing_private_for_a_scalar) {
  int *results = sequence(100, 0);
#pragma omp target map(results[0:100]) // HERE
  {
    int square;
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < 100; i++) {
      square = i * i;
      pause_here();
      results[i] = square;
    }
  }
}

// STDERR: {here} && write 'bins' at offset
// STDOUT: fix: omp atomic
CASE(histogram_beside_an_atomic_counter) {
  int bins[7] = {0}, total = 0;
#pragma omp target teams distribute parallel for map(bins, total) // HERE
  for (int i = 0; i < 700; i++) {
#pragma omp atomic
    total++;
    bins[i % 7]++;
  }
}

// STDERR: {here} && write 'nodes\[0:5001\]' at offset
CASE(neighbours_meet_only_where_the_loop_is_split) {
  int *nodes = sequence(5001, 0);
#pragma omp target teams distribute parallel for map(nodes[0:5001]) // HERE
  for (int cell = 0; cell < 5000; cell++) nodes[cell] += 1, pause_here(), nodes[cell + 1] += 1;
}

// STDERR: {here} && write 'visits'
CASE(global_counter) {
#pragma omp target teams distribute // HERE
  for (int i = 0; i < 10; i++) visits++;
}

// STDERR: {here} && write 'sum'
// STDOUT: \*sum \+= value;
CASE(through_a_pointer_to_a_function) {
  double sum = 0;
#pragma omp target parallel for map(sum) // HERE
  for (int i = 0; i < 10; i++) {
    void (*volatile add)(double *, double) = add_to;
    add(&sum, i + 1);
  }
}

// EXIT: 4
// STDERR: {here} && warning: one \w+ reads 'values\[0:100\]' && possible-race
CASE(shift_in_place) {
  int *values = sequence(100, 0);
#pragma omp target teams distribute parallel for map(values[0:100]) // HERE
  for (int i = 0; i < 99; i++) values[i] = values[i + 1], pause_here();
}

// EXIT: 4
// STDERR: {here} && warning: one thread reads 'staged'
// STDOUT: fix: a barrier
CASE(missing_barrier) {
  int staged[2] = {0}, results[2];
#pragma omp target parallel num_threads(2) map(staged, results) // HERE
  {
    int me = omp_get_thread_num();
    staged[me] = 5 + me;
    results[me] = staged[1 - me];
  }
}
