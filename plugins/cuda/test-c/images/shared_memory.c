// Dynamic shared memory beyond what a kernel gets without asking, and kernels that take their geometry as given.
// FLAGS: -g -fopenmp-extensions
// RELEASES: 16-
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout KMP_WARNINGS=off
#include "cases.h"

#if __clang_major__ >= 16
static void launch_with(int bytes) {
  int seen = 0;
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(bytes) map(from : seen)
  seen = bytes;
  EXPECT(seen, bytes);
}

// STDOUT: shared 49152,
// STDOUT: shared 200000,
// STDOUT: shared 100000,
CASE(above_48_kib) {
  launch_with(48 << 10);
  launch_with(200000);
  launch_with(100000);
}

// EXIT: abort
// STDERR: the construct asks for 300000 bytes of dynamic shared memory, and the GPU has 2\d{5} for a team
// STDERR: ...
CASE(more_than_there_is) { launch_with(300000); }

// ENV: LIBOMPTARGET_SHARED_MEMORY_SIZE=1M
// EXIT: abort
// STDERR: LIBOMPTARGET_SHARED_MEMORY_SIZE asks for 1048576 bytes
// STDERR: ...
CASE(setting_beyond_what_there_is) { launch_with(16); }
#endif

#if __clang_major__ >= 20
static void launch_bare(int depth) {
  int ran = 0;
#pragma omp target teams ompx_bare num_teams(5, 4, 3) thread_limit(16, 8, depth) map(from : ran)
  ran = 1;
  CHECK(ran);
}

// A bare kernel does not show the stand-in that its twin takes arguments in Clang 23's way.
// RELEASES: 20-22
// STDOUT: grid 5,4,3, block 16,8,2,
CASE(like_llvm_three_dimensions) { launch_bare(2); }

// EXIT: abort
// STDERR: thread_limit asks for \[16, 8, 9\] threads in a team, and the device allows this kernel 1024
// STDERR: ...
CASE(bare_team_too_large) { launch_bare(9); }
#endif
