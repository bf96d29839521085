// A GPU image's constructors run before its first kernel and its destructors before it is unloaded, by priority.
#include "cases.h"

#pragma omp declare target
int order[3];
// Else the compiler runs the constructors itself.
volatile int built;

struct Ticket {
  int id;
  explicit Ticket(int id) : id(id) {
    order[built] = id;
    built = built + 1;
  }
  ~Ticket() {
    if (!omp_is_initial_device()) printf("destroyed %d\n", id);
  }
};

#if __clang_major__ >= 18
Ticket last(3), second __attribute__((init_priority(2000))) (2), first __attribute__((init_priority(300))) (1);
#else
Ticket first(1), second(2), last(3);
#endif
#pragma omp end declare target

static void check_order() {
  int seen = 0;
#pragma omp target map(from : seen)
  seen = omp_is_initial_device() ? 0 : 1000 * built + 100 * order[0] + 10 * order[1] + order[2];
  EXPECT(seen, 3123);
}

// RELEASES: 18-
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
// STDOUT: ^launch nvptx\$device\$init: grid 1,1,1, block 1,1,1, shared 0, arguments$
// STDOUT: ^__init_array_object_.*_300$
// STDOUT: ^__init_array_object_.*_2000$
// STDOUT: ^__init_array_object_.*_65535$
// STDOUT: ^launch __omp_offloading
// STDOUT: ^launch nvptx\$device\$fini: grid 1,1,1, block 1,1,1, shared 0, arguments$
// STDOUT: ^__fini_array_object_
CASE(like_llvm_order) { check_order(); }

// RELEASES: -17
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
// STDOUT: ^launch .*first.*_ctor: grid 1,1,1, block 1,1,1
// STDOUT: ^launch .*check_order
// STDOUT: ^launch .*_dtor: grid 1,1,1, block 1,1,1
CASE(entries) { check_order(); }

// The driver's own exit handler must not come first.
// RELEASES: 19-
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout CUDA_STAND_IN_EXIT_HANDLER=1
// STDOUT: ^launch nvptx\$device\$fini
CASE(destructors_outrun_the_driver) { check_order(); }

// RELEASES: 18-
// ENV: CUDA_STAND_IN_FAIL=kernel:700:1
// EXIT: abort
// STDERR: nvptx\$device\$init && CUDA_ERROR_ILLEGAL_ADDRESS
// STDERR: ...
CASE(fault_in_a_constructor) { check_order(); }
