// A program that expects LLVM's just-in-time compiler is told how to do without.
// FLAGS: -fopenmp-target-jit
// RELEASES: 19
// EXIT: abort
// STDERR: only LLVM bitcode && --offload-arch=(sm_90|gfx90a) and without -fopenmp-target-jit
// STDERR: ...
int main(void) {
  int value = 0;
#pragma omp target map(tofrom : value)
  value++;
  return value;
}
