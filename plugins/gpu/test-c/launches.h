// Kernels of each mode, for the tests of geometry.
#ifndef LAUNCHES_H
#define LAUNCHES_H

#include "cases.h"
#include <initializer_list>

static int data[1 << 16];

static inline void combined_loop(long trips) {
  long touched = 0;
#pragma omp target teams distribute parallel for map(tofrom : touched)
  for (long i = 0; i < trips; i++) {
    if (i == trips - 1) touched = trips;
  }
  EXPECT(touched, trips);
}

static inline void nested_loops(int trips) {
#pragma omp target teams distribute map(tofrom : data)
  for (int i = 0; i < trips; i++) {
    if (i < 4) {
#pragma omp parallel for
      for (int j = 0; j < 4; j++) data[4 * i + j] = trips;
    }
  }
  EXPECT(data[3], trips);
}

static inline void clauses(int teams, int threads) {
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) map(tofrom : data)
  for (int i = 0; i < 100; i++) data[i] = teams;
  EXPECT(data[99], teams);
}

static inline void thread_limit(int trips) {
#pragma omp target teams distribute parallel for thread_limit(256) map(tofrom : data)
  for (int i = 0; i < trips; i++) {
    if (i == 0) data[0] = trips;
  }
  EXPECT(data[0], trips);
}

static inline void plain_target() {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}

// A call that the optimiser cannot see through keeps a kernel in generic mode.
#pragma omp declare target
static void inner_region(int *place) {
#pragma omp parallel for
  for (int i = 0; i < 4; i++) place[i] = 7;
}
void (*volatile opaque)(int *) = inner_region;
#pragma omp end declare target

static inline void generic_teams(int threads) {
#pragma omp target teams thread_limit(threads) map(tofrom : data)
  if (omp_get_team_num() == 0) opaque(data);
  EXPECT(data[3], 7);
}

static inline void reductions() {
  double sum = 0;
  long wide[5] = {0};
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum)
  for (int i = 0; i < 5000; i++) sum += i;
#pragma omp target teams distribute parallel for reduction(+ : wide[ : 5]) map(tofrom : wide)
  for (int i = 0; i < 5000; i++) wide[i % 5]++;
  CHECK(sum == 12497500 && wide[4] == 1000);
}

#endif
