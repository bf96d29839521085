// Geometry, hidden arguments, stacks and constructors on an MI250X.
// FLAGS: -fopenmp-extensions
// ENV: KMP_WARNINGS=off
#include "../../../gpu/test-c/launches.h"

#pragma omp declare target
// Else the compiler runs the constructor itself.
volatile int constructed;
struct Witness {
  Witness() { constructed = constructed + 1; }
  ~Witness() { constructed = 0; }
} witness;
#pragma omp end declare target

// RELEASES: 19-
// ENV: AMDGPU_STAND_IN_TRACE=/dev/stdout LIBOMPTARGET_STACK_SIZE=20K
// STDOUT: ^launch amdgcn.device.init: grid 1,1,1, block 1,1,1, shared 0, arguments$
// STDOUT: ^dynamic stack 20480$
// STDOUT: ^launch __omp_offloading
// STDOUT: ^launch amdgcn.device.fini: grid 1,1,1, block 1,1,1
CASE(constructors_and_destructors) {
  int count = 0;
#pragma omp target map(from : count)
  count = constructed + omp_is_initial_device();
  EXPECT(count, 1);
}

// The figures are LLVM 19's, whichever release built the program.
// ENV: AMDGPU_STAND_IN_TRACE=/dev/stdout
// STDOUT: plain_target && grid 1,1,1, block 256,1,1
// STDOUT: combined_loop && grid 4,1,1, block 32,1,1
// STDOUT: combined_loop && grid 391,1,1, block 128,1,1
// STDOUT: combined_loop && grid 440,1,1, block 256,1,1
// STDOUT: nested_loops && grid 440,1,1, block 256,1,1
// STDOUT: generic_teams && grid 440,1,1, block 128,1,1
CASE(geometry_of_every_release) {
  plain_target();
  for (long trips : {100, 50000, 1 << 22}) combined_loop(trips);
  nested_loops(100000);
  generic_teams(64);
  reductions();
}

// RUN: OMP_DEFAULT_DEVICE=1
// RUN: LIBOMPTARGET_AMDGPU_TEAMS_PER_CU=2
// RUN: AMDGPU_STAND_IN_UNITS=228
CASE(like_llvm_round_the_thresholds) {
  for (long teams : {220, 440, 912}) {
    for (long threads : {1, 32, 64, 128, 256}) combined_loop(teams * threads), combined_loop(teams * threads + 1);
    nested_loops(teams + 1);
  }
}

#if __clang_major__ >= 19
int halve(int x) { return x / 2; }
#pragma omp declare target enter(halve) indirect
#endif

#if __clang_major__ >= 20
// RUN: DEPTH=1
// RUN: DEPTH=3
CASE(like_llvm_bare) {
  int depth = atoi(getenv("DEPTH")), ran = 0;
#pragma omp target teams ompx_bare num_teams(5, 4, depth) thread_limit(16, 4, depth) map(from : ran)
  ran = 1;
  CHECK(ran);
}

// ROCr 7 reports a grid of at most 65,535 along y and z, which is less than the GPU's limit on threads.
// ENV: AMDGPU_STAND_IN_TRACE=/dev/stdout
// STDOUT: grid 1,300,100, block 1,256,1
CASE(many_teams_along_y_and_z) {
  int ran = 0;
#pragma omp target teams ompx_bare num_teams(1, 300, 100) thread_limit(1, 256, 1) map(from : ran)
  ran = !omp_is_initial_device();
  CHECK(ran);
}
#endif
