/* What the stand-in drivers share. */
#ifndef STAND_IN_COMMON_H
#define STAND_IN_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* ---- report.c ---- */

/* Each driver defines it: the environment variable that names the file of the trace. */
extern const char TRACE_VARIABLE[];
/* For messages. */
extern _Thread_local const char *current_call;

/* One lock covers all of a driver's state. */
void lock(void);
void unlock(void);

/* Ends the process with status 99, which no test expects. */
_Noreturn __attribute__((format(printf, 1, 2))) void violation(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);

/* ---- arena.c: device memory. No address is used twice, so a stale one is always noticed. ---- */

enum { PAGE = 4096, POISON = 0xa5 };

/* Poisoned memory, aligned no better than was asked. The host can touch it only between expose_device(true) and
 * expose_device(false). */
void *device_memory(size_t size, size_t alignment);
void discard_device_memory(void *start, size_t size);
void expose_device(bool exposed);
bool is_device_address(const void *address);
/* Fills the start of a new block with a pattern, for callers that expect zeros. */
void *poison(void *start, size_t size);

static inline size_t round_up(size_t size, size_t unit) { return unit ? (size + unit - 1) / unit * unit : size; }

/* ---- What LLVM's device runtime reads. These are declared apart from the plugins' own, so as to check those. ---- */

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

#pragma GCC visibility pop

#endif
