// An ordinary kernel, as Clang 22 builds it: a real driver cannot link it.
// EXIT: abort
// STDERR: linked without OpenMP's device runtime for spirv64-intel
// STDERR: {fatal}
#include "check.h"

int main(void) {
  int value = 0;
#pragma omp target map(value)
  value = 1;
  return value;
}
