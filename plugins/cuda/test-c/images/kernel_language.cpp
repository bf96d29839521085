// A launch in CUDA's syntax passes its arguments packed. Such a kernel has no twin, so the stand-in only traces it.
// Clang 20 marks its entries as CUDA's, which the core passes over.
// RUN: CUDA_STAND_IN_TRACE=/dev/stdout
// RELEASES: 21-22
// STDOUT: ^launch \w+padded\w+: grid 2,3,4, block 5,1,1, shared 16, arguments device 0x4000000000000000 0x7$
// STDOUT: ^launch \w+narrow\w+: grid 1,1,1, block 1,1,1, shared 0, arguments 0x300020001$
// RUN:
// RELEASES: 23-
// STDERR: kernel-language launches are supported up to Clang 22
// STDERR: kernel-language launches are supported up to Clang 22
#include <omp.h>

// As a structure these take 24 bytes, and the kernel takes 20.
__global__ void padded(long *out, double real, int whole) { *out = real + whole; }

__device__ int total;
__global__ void narrow(short first, short second, int third) { total = first + second + third; }

int main() {
  dim3 grid(2);
  grid.y = 3;
  grid.z = 4;
  padded<<<grid, 5, 16>>>((long *)omp_target_alloc(sizeof(long), 0), 2.0, 7);
  narrow<<<1, 1>>>(1, 2, 3);
}
