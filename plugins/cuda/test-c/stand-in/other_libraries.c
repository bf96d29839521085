// Another library's work on the program's device memory, as cuBLAS would queue it.
#include "../driver.h"
#include "cases.h"

// The call is still pending when the mapping ends, and must not land in the next one.
// RUN: BYTES=64
// RUN: BYTES=16384
// RUN: BYTES=4000000
CASE(memory_is_not_reused_under_a_pending_call) {
  long size = atol(getenv("BYTES"));
  char *bytes = calloc(size, 1);
  CUstream stream = NULL;
  for (int round = 0; round < 4; round++) {
#pragma omp target map(tofrom : bytes[ : size])
    bytes[0] = !omp_is_initial_device();
#pragma omp target data map(to : bytes[ : size]) use_device_ptr(bytes)
    {
      EXPECT((uintptr_t)bytes % 256, 0);
      if (!stream) EXPECT(DRIVER(cuStreamCreate)(&stream, 1), 0);
      EXPECT(DRIVER(cuMemsetD8Async)((CUdeviceptr)bytes, 9, size, stream), 0);
    }
#pragma omp target data map(tofrom : bytes[ : size])
    EXPECT(DRIVER(cuStreamSynchronize)(stream), 0);
    CHECK(bytes[0] == 1 && bytes[size - 1] == 0);
  }
}
