/* Expectations for the test programs. One that fails prints its place, and the program's status becomes 1. */
#ifndef CHECK_H
#define CHECK_H

#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;

static inline void expect_equal(long long got, long long want, const char *text, const char *file, int line) {
  if (got != want && __atomic_fetch_add(&failures, 1, __ATOMIC_RELAXED) < 8) {
    printf("%s:%d: %s is %lld, not %lld\n", file, line, text, got, want);
    fflush(stdout);
  }
}

#define EXPECT(got, want) expect_equal((long long)(got), (long long)(want), #got, __FILE_NAME__, __LINE__)
#define CHECK(condition) expect_equal(!!(condition), 1, #condition, __FILE_NAME__, __LINE__)

#define DEVICE omp_get_default_device()
#define HOST omp_get_initial_device()
#define PRESENT(address) (omp_target_is_present((void *)(address), DEVICE) != 0)

/* Gives `block`, which the test need not free. A list leads to it, so that a leak checker passes over it. */
static inline void *until_exit(void *block) {
  static void **volatile list;
  void **link = (void **)malloc(2 * sizeof(void *));
  link[0] = block;
  link[1] = __atomic_exchange_n(&list, link, __ATOMIC_RELAXED);
  return block;
}

static inline int *zeroed_ints(size_t count) { return (int *)until_exit(calloc(count, sizeof(int))); }

/* `count` integers on the heap: first, first + 1, and so on. */
static inline int *sequence(size_t count, int first) {
  int *values = (int *)until_exit(malloc(count * sizeof(int)));
  for (size_t i = 0; i < count; i++) values[i] = first + (int)i;
  return values;
}

#endif
