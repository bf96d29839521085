// What reaches a kernel: geometry, arguments and environments. Cases named like_llvm also run on LLVM's runtime, and
// the stand-in's two traces must be equal.
// FLAGS: -fopenmp-extensions
#include "../launches.h"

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
  // Round each of NVIDIA's thresholds: 3,200 teams of 32, 64 and 128 threads.
  for (long trips : {1, 31, 33, 3199, 3201, 102399, 102400, 102401, 204800, 204801, 409599, 409600, 409601}) {
    combined_loop(trips);
  }
  for (int trips : {1, 100, 3200, 3201}) nested_loops(trips);
  for (int threads : {1, 32, 33, 1000, 1024, 2000}) clauses(threads % 7 + 1, threads), generic_teams(threads);
  for (int trips : {1, 257, 1000000}) thread_limit(trips);
  reductions();
}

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
