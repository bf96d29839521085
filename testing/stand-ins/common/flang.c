/* What Flang's x86_64 kernels expect of a device runtime. A twin runs as one team of one thread. */
#include "proxy.h"

#include <stdlib.h>

static int run_the_body(void) { return -1; }
static void do_nothing(void) {}

static void parallel(void *, int, int, int, int, void *function, void *, const uint64_t *captures, size_t count) {
  int thread = 0;
  uint64_t arguments[count + 2];
  arguments[0] = arguments[1] = (uintptr_t)&thread;
  for (size_t i = 0; i < count; i++) arguments[i + 2] = captures[i];
  call_with_words(function, arguments, count + 2);
}

static void loop_32(void *, void body(uint32_t, void *), void *closure, uint32_t trips) {
  for (uint32_t i = 0; i < trips; i++) body(i, closure);
}

static void loop_64(void *, void body(uint64_t, void *), void *closure, uint64_t trips) {
  for (uint64_t i = 0; i < trips; i++) body(i, closure);
}

const struct replacement FLANG_RUNTIME[] = {
    {"__kmpc_target_init", run_the_body},
    {"__kmpc_target_deinit", do_nothing},
    {"__kmpc_parallel_51", parallel},
    {"__kmpc_parallel_60", parallel},
    {"__kmpc_for_static_loop_4u", loop_32},
    {"__kmpc_for_static_loop_8u", loop_64},
    {"__kmpc_distribute_static_loop_4u", loop_32},
    {"__kmpc_distribute_static_loop_8u", loop_64},
    {"__kmpc_distribute_for_static_loop_4u", loop_32},
    {"__kmpc_distribute_for_static_loop_8u", loop_64},
    /* Flang 23 goes on using a block that it has freed. */
    {"__kmpc_alloc_shared", malloc},
    {"__kmpc_free_shared", do_nothing},
    {NULL, NULL},
};
