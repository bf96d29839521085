// Geometry and indirect calls on an H100.
// FLAGS: -fopenmp-extensions
#include "../../../gpu/test-c/launches.h"

// The figures are LLVM 19's, whichever release built the program.
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout KMP_WARNINGS=off
// STDOUT: plain_target && grid 1,1,1, block 128,1,1
// STDOUT: combined_loop && grid 4,1,1, block 32,1,1
// STDOUT: combined_loop && grid 3125,1,1, block 64,1,1
// STDOUT: combined_loop && grid 3200,1,1, block 128,1,1
// STDOUT: thread_limit && grid 391,1,1, block 256,1,1
// STDOUT: clauses && grid 7,1,1, block 1024,1,1
// STDOUT: nested_loops && grid 3200,1,1, block 128,1,1
// STDOUT: generic_teams && grid 3200,1,1, block 96,1,1
CASE(geometry_of_every_release) {
  plain_target();
  combined_loop(100);
  combined_loop(200000);
  combined_loop(1 << 22);
  thread_limit(100000);
  clauses(7, 2000);
  nested_loops(100000);
  generic_teams(64);
  reductions();
}

// ENV: CUDA_STAND_IN_TRACE=/dev/stdout KMP_WARNINGS=off
// ENV: OMP_NUM_TEAMS=9 OMP_NUM_TEAMS_DEV=7 OMP_NUM_TEAMS_DEV_1=5 OMP_TEAMS_THREAD_LIMIT_ALL=64
// STDOUT: combined_loop && grid 7,1,1, block 64,1,1
// STDOUT: combined_loop && grid 5,1,1, block 64,1,1
CASE(each_device_has_its_own_limits) {
  combined_loop(1 << 20);
  omp_set_default_device(1);
  combined_loop(1 << 20);
}

// LLVM 22 uses the second device's module under the first's context, which the stand-in does not allow.
// RELEASES: 19
// ENV: OMP_DEFAULT_DEVICE=1
CASE(like_llvm_second_device) { plain_target(); }

#if __clang_major__ >= 19
#pragma omp declare target
int third(int x) { return x / 3; }
int twice(int x) { return 2 * x; }
#pragma omp end declare target
#pragma omp declare target enter(twice, third) indirect

// The others are built without a device runtime, and so have no place for the table.
// RELEASES: 19 22
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
CASE(like_llvm_indirect_calls) { plain_target(); }
#endif
