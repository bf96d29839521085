// Of a program's images, each GPU gets the one that suits it. The stand-in refuses any other.
// FLAGS: --offload-arch=sm_80 --offload-arch=sm_90
// RELEASES: 19
#include "cases.h"

// RUN: CUDA_STAND_IN_ARCHITECTURE=80
// RUN: CUDA_STAND_IN_ARCHITECTURE=89
// RUN: CUDA_STAND_IN_ARCHITECTURE=90
// RUN: CUDA_STAND_IN_ARCHITECTURE=100
// EXIT: abort
// STDERR: sm_80 && sm_90 && --offload-arch=sm_100
// STDERR: ...
CASE(choice) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}
