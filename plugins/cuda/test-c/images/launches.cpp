// What reaches a kernel: geometry, arguments and environments. Cases named like_llvm also run on LLVM's runtime, and
// the stand-in's two traces must be equal.
// FLAGS: -fopenmp-extensions
#include "cases.h"
#include <initializer_list>

static int data[1 << 16];

static void combined_loop(long trips) {
  long touched = 0;
#pragma omp target teams distribute parallel for map(tofrom : touched)
  for (long i = 0; i < trips; i++) {
    if (i == trips - 1) touched = trips;
  }
  EXPECT(touched, trips);
}

static void nested_loops(int trips) {
#pragma omp target teams distribute map(tofrom : data)
  for (int i = 0; i < trips; i++) {
    if (i < 4) {
#pragma omp parallel for
      for (int j = 0; j < 4; j++) data[4 * i + j] = trips;
    }
  }
  EXPECT(data[3], trips);
}

static void clauses(int teams, int threads) {
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) map(tofrom : data)
  for (int i = 0; i < 100; i++) data[i] = teams;
  EXPECT(data[99], teams);
}

static void thread_limit(int trips) {
#pragma omp target teams distribute parallel for thread_limit(256) map(tofrom : data)
  for (int i = 0; i < trips; i++) {
    if (i == 0) data[0] = trips;
  }
  EXPECT(data[0], trips);
}

static void plain_target() {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}

// A call that the optimiser cannot see through keeps a kernel in generic mode.
#pragma omp declare target
static void inner_region(int *place) {
#pragma omp parallel for
  for (int i = 0; i < 4; i++) place[i] = 7;
}
void (*volatile opaque)(int *) = inner_region;
#pragma omp end declare target

static void generic_teams(int threads) {
#pragma omp target teams thread_limit(threads) map(tofrom : data)
  if (omp_get_team_num() == 0) opaque(data);
  EXPECT(data[3], 7);
}

static void reductions() {
  double sum = 0;
  long wide[5] = {0};
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum)
  for (int i = 0; i < 5000; i++) sum += i;
#pragma omp target teams distribute parallel for reduction(+ : wide[ : 5]) map(tofrom : wide)
  for (int i = 0; i < 5000; i++) wide[i % 5]++;
  CHECK(sum == 12497500 && wide[4] == 1000);
}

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

// ENV: KMP_WARNINGS=off
// RUN: OMP_DEFAULT_DEVICE=0
// RUN: LIBOMPTARGET_DEVICE_RTL_DEBUG=3
// RUN: OMP_NUM_TEAMS=5
// RUN: OMP_NUM_TEAMS=100000 OMP_TEAMS_THREAD_LIMIT=96
// RUN: OMP_TEAMS_THREAD_LIMIT=16
// RUN: LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=48
// RUN: LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=1
// RUN: LIBOMPTARGET_SHARED_MEMORY_SIZE=512
// RUN: CUDA_STAND_IN_MAX_THREADS=96
CASE(like_llvm_geometry) {
  plain_target();
  // Round each threshold: 3,200 teams of 32, 64 and 128 threads.
  for (long trips : {1, 31, 33, 3199, 3201, 102399, 102400, 102401, 204800, 204801, 409599, 409600, 409601}) {
    combined_loop(trips);
  }
  for (int trips : {1, 100, 3200, 3201}) nested_loops(trips);
  for (int threads : {1, 32, 33, 1000, 1024, 2000}) clauses(threads % 7 + 1, threads), generic_teams(threads);
  for (int trips : {1, 257, 1000000}) thread_limit(trips);
  reductions();
}

// LLVM 22 uses the second device's module under the first's context, which the stand-in does not allow.
// RELEASES: 19
// ENV: OMP_DEFAULT_DEVICE=1
CASE(like_llvm_second_device) { plain_target(); }

// RELEASES: 22
// ENV: LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT=0
CASE(like_llvm_without_reuse) {
  combined_loop(1000000);
  nested_loops(5000);
}

CASE(like_llvm_arguments) {
  long negative = -5, result = 0;
  double half = 0.5;
  struct {
    int values[20];
  } copied = {{0, 9}};
#pragma omp target firstprivate(negative, half, copied) map(from : result)
  result = negative + 4 * half + copied.values[1];
  EXPECT(result, 6);
#pragma omp target
  {
  }
}

#if __clang_major__ >= 16
CASE(like_llvm_dynamic_shared_memory) {
  for (int bytes : {0, 64, 40000}) {
#pragma omp target teams num_teams(2) ompx_dyn_cgroup_mem(bytes) map(tofrom : data)
    data[0] = bytes;
    EXPECT(data[0], bytes);
  }
}
#endif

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
