/* What the stand-in drivers share. */
#ifndef STAND_IN_COMMON_H
#define STAND_IN_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define EXPORTED __attribute__((visibility("default")))

/* ---- settings.c ---- */

/* Each driver defines it: how the names of its environment variables begin. */
extern const char SETTING_PREFIX[];

/* Null if it is unset. */
const char *text_setting(const char *name);
long setting(const char *name, long otherwise);
/* Counts an event, under the lock. Gives the status that the setting FAIL injects for this occurrence, or 0. */
unsigned count_and_inject(const char *event);

bool starts_with(const char *text, const char *prefix);
/* Whether the text is the two parts, one after the other. */
bool is_joined(const char *text, const char *first, const char *second);

/* ---- report.c ---- */

/* For messages. */
extern __thread const char *current_call;

/* One lock covers all of a driver's state. */
void lock(void);
void unlock(void);

/* Ends the process with status 99, which no test expects. */
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
/* Never null. */
void *zeroed(size_t size);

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

#pragma GCC visibility pop

#endif
