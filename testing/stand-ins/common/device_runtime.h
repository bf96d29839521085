/* What LLVM's device runtime reads when a kernel starts. It is declared apart from the plugins' own structures, so as
 * to check those. */
#ifndef STAND_IN_DEVICE_RUNTIME_H
#define STAND_IN_DEVICE_RUNTIME_H

#include "common.h"

#pragma GCC visibility push(hidden)

struct device_environment {
  uint32_t debug, device_count, device_number, shared_bytes;
  uint64_t clock;
  const uint64_t (*calls)[2];
  uint64_t call_count, parallelism;
};

/* The start of NAME_kernel_environment. */
struct kernel_environment {
  int32_t flags, min_threads, max_threads, min_teams, max_teams;
  uint32_t item_bytes, items; /* the latter only up to Clang 22 */
};

/* What the hidden argument points at, from Clang 18 to 22 and in 23. */
struct launch_environment_18 {
  uint32_t count, rounds;
  char *buffer;
};

struct launch_environment_23 {
  char *buffer, *fallback;
  uint32_t teams_done, shared_bytes;
  uint8_t fallback_kind;
};

struct runtime_launch {
  const char *name;
  /* NAME_kernel_environment. It has no bytes if there is none. */
  const void *environment;
  size_t environment_bytes;
  const uint64_t *arguments;
  size_t count;
  unsigned teams, shared_bytes;
};

/* A driver's own check that a range lies in device memory. */
typedef void range_check(const void *start, size_t size, const char *what);

bool is_from_clang_23(const struct runtime_launch *launch);
/* Null if the kernel got none. */
const void *launch_environment(const struct runtime_launch *launch);

/* Each checks a structure, and writes it to the trace. `value` is null for one that was never written. */
void check_device_environment(const void *value, size_t size, range_check *on_device);
void check_launch_environment(const struct runtime_launch *launch, range_check *on_device);

#pragma GCC visibility pop

#endif
