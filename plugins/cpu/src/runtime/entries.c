/* What stable Rust cannot do: take variable arguments, learn its return address, and reach the floating-point modes. */
#define _GNU_SOURCE
#include <fenv.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* The functions that are only declared here are Rust's. This keeps them out of the plugin's exports. */
#pragma GCC visibility push(hidden)

/* A region's function takes pointers to two thread numbers, then its captures. The handler fills in the first two.
 * The captures that come in registers are taken one by one, so that the compiler knows where each is. */
#define TAKE(i) arguments[2 + (i)] = (uintptr_t)va_arg(list, void *)
#define FORK(entry, handler)                                                             \
  void handler(const void *location, void *function, uint64_t *arguments, size_t count); \
  void entry(const void *location, int32_t captures, void *function, ...) {              \
    size_t count = (uint32_t)captures;                                                   \
    uint64_t arguments[2 + count];                                                       \
    arguments[0] = arguments[1] = 0;                                                     \
    va_list list;                                                                        \
    va_start(list, function);                                                            \
    if (count >= 3) {                                                                    \
      TAKE(0), TAKE(1), TAKE(2);                                                         \
      for (size_t i = 3; i < count; i++) TAKE(i);                                        \
    } else if (count > 0) {                                                              \
      TAKE(0);                                                                           \
      if (count > 1) TAKE(1);                                                            \
    }                                                                                    \
    va_end(list);                                                                        \
    handler(location, function, arguments, 2 + count);                                   \
  }

FORK(omptarget_cpu_fork_teams, omptarget_cpu_teams)
FORK(omptarget_cpu_fork_call, omptarget_cpu_parallel)
FORK(omptarget_cpu_fork_call_on_libomp, omptarget_cpu_parallel_on_libomp)
FORK(omptarget_cpu_observed_fork_teams, omptarget_cpu_observed_teams)
FORK(omptarget_cpu_observed_fork_teams_on_libomp, omptarget_cpu_observed_teams_on_libomp)
FORK(omptarget_cpu_observed_fork_call, omptarget_cpu_observed_parallel)
FORK(omptarget_cpu_observed_fork_call_on_libomp, omptarget_cpu_observed_parallel_on_libomp)

/* Without -g all loops have one location, so only the return address tells them apart. */
#define DISPATCH_INIT(suffix, Bound, Step)                                                                        \
  void omptarget_cpu_begin_loop_##suffix(void *site, int32_t schedule, Bound lower, Bound upper, Step step,      \
                                         Step chunk);                                                             \
  void omptarget_cpu_dispatch_init_##suffix(const void *location, int32_t thread, int32_t schedule, Bound lower, \
                                            Bound upper, Step step, Step chunk) {                                 \
    (void)location, (void)thread;                                                                                 \
    omptarget_cpu_begin_loop_##suffix(__builtin_return_address(0), schedule, lower, upper, step, chunk);          \
  }

DISPATCH_INIT(4, int32_t, int32_t)
DISPATCH_INIT(4u, uint32_t, int32_t)
DISPATCH_INIT(8, int64_t, int64_t)
DISPATCH_INIT(8u, uint64_t, int64_t)

void *omptarget_cpu_allocate_shared(void *site, size_t size);
void *omptarget_cpu_alloc_shared(size_t size) { return omptarget_cpu_allocate_shared(__builtin_return_address(0), size); }

_Static_assert(sizeof(femode_t) <= 16, "FloatingPointModes in threads/job.rs has 16 bytes");

void omptarget_cpu_get_floating_point_modes(femode_t *modes) { fegetmode(modes); }

void omptarget_cpu_set_floating_point_modes(const femode_t *modes) { fesetmode(modes); }
