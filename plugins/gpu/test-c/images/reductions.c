// Reductions across teams that are in flight together must not share a buffer. Up to Clang 17 an image has only one,
// so its kernels take turns.
#include "cases.h"
#include <pthread.h>

enum { THREADS = 4, ROUNDS = 50, TRIPS = 200000 };

static void *sum_up(void *argument) {
  long step = (long)argument;
  for (int round = 0; round < ROUNDS; round++) {
    long sum = 0, on_host = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum, on_host) map(tofrom : sum, on_host)
    for (int i = 0; i < TRIPS; i++) {
      sum += step;
      on_host += omp_is_initial_device();
    }
    EXPECT(sum, step * TRIPS);
    EXPECT(on_host, 0);
  }
  return NULL;
}

CASE(from_several_threads) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, sum_up, (void *)(i + 1));
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

CASE(of_growing_size) {
  for (int round = 0; round < 2; round++) {
    char any = 0;
    double bins[16] = {0};
#pragma omp target teams distribute parallel for reduction(| : any) map(tofrom : any)
    for (int i = 0; i < TRIPS; i++) any |= i == 77 && !omp_is_initial_device();
#pragma omp target teams distribute parallel for reduction(+ : bins[ : 16]) map(tofrom : bins)
    for (int i = 0; i < TRIPS; i++) bins[i % 16] += 1;
    CHECK(any && bins[0] == TRIPS / 16 && bins[15] == TRIPS / 16);
  }
}
