// Under unified shared memory an unmapped pointer is no mistake, and the checker says what it cannot do.
// FLAGS: -g
// NEEDS: checker
// STDOUT: note: the program requires unified shared memory, so its kernels run in its own process
// STDOUT: ^omptarget check: no finding so far; incomplete: some checks were skipped
// EXIT: 5
#include "check.h"
#pragma omp requires unified_shared_memory

int main(void) {
  int *values = sequence(4, 0);
#pragma omp target
  values[2] = omp_is_initial_device();
  EXPECT(values[2], 0);
  return failures != 0;
}
