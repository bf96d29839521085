// What the benchmarks share. Each checks its results, and that the device has its own copy of the data.
#pragma once

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

static inline double nanoseconds_each(double started, long operations) {
  return (omp_get_wtime() - started) * 1e9 / operations;
}

static inline void *zeroed(size_t count, size_t size) {
  void *memory = calloc(count, size);
  REQUIRE(memory);
  return memory;
}

// The count in argv[index], if there is one.
static inline long count_or(long fallback, int argc, char **argv, int index) {
  long count = index < argc ? atol(argv[index]) : fallback;
  REQUIRE(count > 0);
  return count;
}

// Also starts the device, so that no workload pays for that.
static inline void require_a_device(void) {
  int copy = 1;
#pragma omp target map(to : copy)
  copy = 2;
  REQUIRE(copy == 1);
}
