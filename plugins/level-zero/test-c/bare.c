// Kernels that need no device runtime, and so are all that Clang 22 can build for a real Intel GPU. It optimises their
// bodies away, hence -O0.
// FLAGS: -O0 -fopenmp-extensions
#include "cases.h"

// Intel's driver without a GPU takes every call and runs nothing.
#define VERIFY(got, want) (getenv("NOTHING_RUNS") ? (void)0 : EXPECT(got, want))

// In the proxy, each team does all the work. So a kernel's result must not depend on how often it runs.
#ifdef __SPIRV__
#define THREAD __builtin_spirv_global_invocation_id(0)
#define THREADS __builtin_spirv_global_size(0)
#else
#define THREAD 0
#define THREADS 1
#endif

int factor = 3;
int offsets[4] = {10, 20, 30, 40};
#pragma omp declare target enter(factor, offsets)

static void scale(const int *in, int *out, long count) {
#pragma omp target teams ompx_bare num_teams(5) thread_limit(64) map(to : in[0:count]) map(from : out[0:count])
  for (long i = THREAD; i < count; i += THREADS)
    out[i] = in[i] * factor + offsets[i % 4];
}

static void verify_scaled(long count, int device_factor) {
  int *in = sequence(count, 0), *out = sequence(count, -1);
  // Only the device has this value, so a region that ran on the host gives other results.
  factor = device_factor;
#pragma omp target update to(factor)
  factor = 0;
  scale(in, out, count);
  for (long i = 0; i < count; i++)
    VERIFY(out[i], i * device_factor + offsets[i % 4]);
  free(in);
  free(out);
}

CASE(small_and_large_copies) {
  for (long count = 1; count < 5000000; count *= 13)
    verify_scaled(count, 7);
}

CASE(every_device) {
  CHECK(omp_get_num_devices() > 0);
  for (int device = 0; device < omp_get_num_devices(); device++) {
    omp_set_default_device(device);
    verify_scaled(1000, device + 2);
  }
}

CASE(globals_start_as_in_the_image) {
  factor = offsets[3] = 0;
#pragma omp target update from(factor, offsets)
  VERIFY(factor, 3);
  VERIFY(offsets[3], 40);
}

CASE(pointer_inside_a_structure) {
  struct {
    int *values;
    int sum;
  } box = {sequence(4, 1), 0};
#pragma omp target teams ompx_bare num_teams(1) thread_limit(1) map(box) map(to : box.values[0:4])
  {
    box.sum = box.values[0] + box.values[3];
    box.values[1] = 0;
  }
  VERIFY(box.sum, 5);
  VERIFY(box.values[1], 2);
}

CASE(strided_update) {
  static int grid[40][30];
#pragma omp target data map(to : grid)
  {
    for (int row = 0; row < 40; row++)
      grid[row][2] = grid[row][3] = grid[row][4] = row + 1;
#pragma omp target update to(grid[0:40][2:2])
    memset(grid, -1, sizeof grid);
#pragma omp target update from(grid[0:40][3:2])
  }
  for (int row = 0; row < 40; row++) {
    VERIFY(grid[row][2], -1);
    VERIFY(grid[row][3], row + 1);
    VERIFY(grid[row][4], 0);
  }
}

CASE(several_host_threads) {
  verify_scaled(1, 5);
#pragma omp parallel num_threads(4)
  for (int round = 0; round < 20; round++) {
    int *in = sequence(5000, omp_get_thread_num()), out[5000];
    scale(in, out, 5000);
    VERIFY(out[4999], in[4999] * 5 + 40);
    free(in);
  }
}

CASE(nowait_chain) {
  int first = 0, second = 0;
#pragma omp target teams ompx_bare num_teams(1) thread_limit(1) map(from : first) nowait depend(out : first)
  first = factor = 6;
#pragma omp target teams ompx_bare num_teams(1) thread_limit(1) map(to : first) map(from : second) nowait \
    depend(in : first)
  second = first * factor;
#pragma omp taskwait
  VERIFY(second, 36);
  VERIFY(factor, 3);
}
