// The start of each generated C program.
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(step, ...) (printf("step %d: ", step), printf(__VA_ARGS__), puts(""), exit(1))
#define ALLOCATE(pointer, length) (pointer = calloc(length, sizeof *pointer))
// PARTS lists each integer or array of integers of the scenario.
#define CHECK(step, presence, ...) check(step, (struct part[]){PARTS, {0}}, presence, (int[]){__VA_ARGS__})

struct part {
  const char *name;
  int *integers;
  int length;
};

// Step 0 sets the values, and notes where they are.
static inline void check(int step, const struct part *part, const char *presence, const int *values) {
  static int *addresses[1000];
  for (int n = 0; part->name; part++)
    for (int i = 0; i < part->length; i++, n++) {
      int *integer = part->integers + i;
      if (step == 0) addresses[n] = integer, *integer = values[n];
      if (integer != addresses[n]) FAIL(step, "a pointer to %s has changed", part->name);
      if (*integer != values[n]) FAIL(step, "integer %d of %s is %d, not %d", i, part->name, *integer, values[n]);
      int present = omp_target_is_present(integer, omp_get_default_device());
      if (presence[n] == (present ? 'n' : 'y'))
        FAIL(step, "integer %d of %s is %s", i, part->name, present ? "present" : "absent");
    }
}

// A kernel puts the address of its `seen` before the sums.
static inline void check_kernel(int step, const long *seen, int count, const long *sums) {
  if (seen[0] == (long)seen) FAIL(step, "the kernel ran on the host");
  for (int i = 1; i <= count; i++)
    if (seen[i] != sums[i]) FAIL(step, "the kernel's sum %d is %ld, not %ld", i, seen[i], sums[i]);
}

static void *device_address;

static inline void note_device_address(int *host) {
  // Programs are linked against LLVM's library, whose older releases lack it.
  void *(*get_mapped_ptr)(const void *, int) = dlsym(RTLD_DEFAULT, "omp_get_mapped_ptr");
  device_address = get_mapped_ptr(host, omp_get_default_device());
}

static inline void check_device_address(int step, int *address) {
  if (address != device_address) FAIL(step, "not the device's address");
}
