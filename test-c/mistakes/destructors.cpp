// The strict device runs its images' destructors when the program ends, on the data that kernels have left.
// FLAGS: -g
// NEEDS: checker
// STDOUT: ^the device ends with 5$
// STDOUT: ^omptarget check: nothing found$
#include "check.h"

#pragma omp begin declare target
struct Counter {
  int value = 1;
  ~Counter() {
    if (!omp_is_initial_device()) printf("the device ends with %d\n", value);
  }
} counter;
#pragma omp end declare target

int main() {
#pragma omp target
  counter.value = 5;
}
