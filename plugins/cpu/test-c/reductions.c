// A reduction gives the same bits whichever threads run its shares, and however long each takes.
// NEEDS: cpu host-memory
#include "cases.h"
#include <unistd.h>

enum { COUNT = 6000, LAUNCHES = 60 };

#pragma omp declare target
// Terms of many sizes, so that any change of order shows. Some launches hold one iteration up, which brings in helpers.
static double term(int i, int launch) {
  if (launch % 20 >= 17 && i == launch * 97) usleep(3000);
  return omp_is_initial_device() ? launch : (i % 2 ? -1.0 : 1.0) / (1 + i % 89) * (1L << i % 37);
}
#pragma omp end declare target

#define STRING(...) #__VA_ARGS__
#define EXPECT_SAME_BITS(...)                                 \
  for (int launch = 0; launch < LAUNCHES; launch++) {         \
    static double first;                                      \
    double sum = 0.1;                                         \
    _Pragma(STRING(omp __VA_ARGS__ reduction(+ : sum)))       \
    for (int i = 0; i < COUNT; i++) sum += term(i, launch);   \
    if (launch == 0) first = sum;                             \
    CHECK(sum == first);                                      \
  }

// RUN:
// RUN: OMP_NUM_THREADS=7
CASE(across_teams) {
  EXPECT_SAME_BITS(target teams distribute parallel for);
  EXPECT_SAME_BITS(target teams distribute num_teams(100));
  EXPECT_SAME_BITS(target teams distribute parallel for num_teams(3) num_threads(3));
}

// RUN:
// RUN: OMP_NUM_THREADS=7
CASE(under_every_schedule) {
  EXPECT_SAME_BITS(target parallel for);
  EXPECT_SAME_BITS(target parallel for schedule(dynamic, 3));
  EXPECT_SAME_BITS(target parallel for schedule(guided));
  EXPECT_SAME_BITS(target teams distribute parallel for schedule(dynamic) num_teams(2) num_threads(2));
}

// ENV: OMP_NUM_THREADS=3
CASE(the_order_is_that_of_the_threads_numbers) {
  double sum = 0.1, expected = 0.1, terms[] = {1e16, 1.0, -1e16};
#pragma omp target parallel reduction(+ : sum) map(to : terms)
  {
    usleep(2000 * (3 - omp_get_thread_num()));
    sum += terms[omp_get_thread_num()] + 8 * omp_is_initial_device();
  }
  for (int i = 0; i < 3; i++) expected += terms[i];
  CHECK(sum == expected);
}

// The first iteration waits for all others, so the other thread must take every one of them.
CASE(a_dynamic_loop_without_a_reduction_follows_timing_once_it_has_run) {
  for (int launch = 0; launch < 2; launch++) {
    int done = 0;
#pragma omp target parallel for schedule(dynamic) num_threads(2) map(done)
    for (int i = 0; i < 50; i++) {
      while (launch > 0 && i == 0 && __atomic_load_n(&done, __ATOMIC_RELAXED) < 49) usleep(100);
      __atomic_fetch_add(&done, 1 + omp_is_initial_device(), __ATOMIC_RELAXED);
    }
    EXPECT(done, 50);
  }
}

// The clause is missing from `teams`, which is harmless on LLVM's one team.
// ENV: OMP_NUM_THREADS=4
CASE(threads_of_several_teams_may_add_to_one_variable) {
  long total = 0, rows = HOST > 0 ? 200000 : 1;
#pragma omp target teams distribute map(total)
  for (int row = 0; row < rows; row++) {
#pragma omp parallel for reduction(+ : total)
    for (int i = 0; i < 2; i++) total += !omp_is_initial_device();
  }
  EXPECT(total, 400000);
}
