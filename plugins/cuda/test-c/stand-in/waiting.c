// A thread that waits for the GPU spins briefly and then sleeps, unless OMP_WAIT_POLICY says otherwise.
#include "../driver.h"
#include "cases.h"

enum { LARGE = 8 << 20 };

// Waits for a stream, for the events of staging buffers, on a helper thread, and for another library's stream.
static void wait_in_every_way(void) {
  char *bytes = calloc(LARGE, 1);
#pragma omp target map(tofrom : bytes[ : 1])
  bytes[0] += !omp_is_initial_device();
#pragma omp target map(tofrom : bytes[ : LARGE])
  bytes[0]++;
#pragma omp target map(tofrom : bytes[ : 1]) nowait
  bytes[0]++;
#pragma omp taskwait
  EXPECT(bytes[0], 3);
  CUdeviceptr block;
  omp_interop_t interop = omp_interop_none;
#pragma omp interop init(targetsync : interop)
  EXPECT(DRIVER(cuMemAlloc_v2)(&block, 8), 0);
  EXPECT(DRIVER(cuMemsetD8Async)(block, 1, 8, omp_get_interop_ptr(interop, omp_ipr_targetsync, NULL)), 0);
#pragma omp interop destroy(interop)
}

static unsigned context_flags(void) {
  unsigned flags;
  int active;
  DRIVER(cuDevicePrimaryCtxGetState)(0, &flags, &active);
  return flags;
}

// ENV: OMP_WAIT_POLICY= CUDA_STAND_IN_LONG_KERNELS=1
CASE(long_waits_sleep) {
  wait_in_every_way();
  CHECK(COUNT("wait asleep") >= 4 && COUNT("wait spinning") == 0 && context_flags() == 0);
}

// ENV: OMP_WAIT_POLICY=
CASE(short_waits_only_poll) {
  int count = 0;
  for (int round = 0; round < 20; round++) {
#pragma omp target map(tofrom : count)
    count += !omp_is_initial_device();
  }
  EXPECT(count, 20);
  // A busy machine may hold a thread up for longer than it polls.
  CHECK(COUNT("wait polling") > 0 && COUNT("cuStreamSynchronize") == 0);
}

// The driver writes a kernel's output in a wait, and not in a query.
// ENV: OMP_WAIT_POLICY=
// STDOUT: ^on the device$
CASE(a_kernel_that_prints_gets_a_real_wait) {
#pragma omp target
  {
  }
  long before = COUNT("cuStreamSynchronize") + COUNT("cuEventSynchronize");
#pragma omp target
  printf("on the %s\n", omp_is_initial_device() ? "host" : "device");
  EXPECT(COUNT("cuStreamSynchronize") + COUNT("cuEventSynchronize"), before + 1);
}

// ENV: "OMP_WAIT_POLICY= Active" CUDA_STAND_IN_LONG_KERNELS=1 KMP_WARNINGS=off
CASE(active_waits_spin) {
  wait_in_every_way();
  CHECK(COUNT("wait spinning") >= 4 && COUNT("wait asleep") == 0);
}

// ENV: OMP_WAIT_POLICY=Passive CUDA_STAND_IN_LONG_KERNELS=1
CASE(passive_waits_sleep) {
  wait_in_every_way();
  CHECK(COUNT("wait spinning") == 0 && context_flags() == 4);
}

// ENV: OMP_WAIT_POLICY=passive CUDA_STAND_IN_LONG_KERNELS=1
CASE(so_they_do_in_an_active_context_whose_flags_are_left_alone) {
  CUcontext context;
  DRIVER(cuInit)(0);
  DRIVER(cuDevicePrimaryCtxRetain)(&context, 0);
  wait_in_every_way();
  CHECK(COUNT("wait spinning") == 0 && context_flags() == 0);
}
