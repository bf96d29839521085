// Up to release 22, Clang passes an update whose step is known only at run time as if it had none.
// FLAGS: -g -O0
// NEEDS: checker
// RELEASES: 22
#include "cases.h"

// EXIT: 4
// STDERR: {here} && warning: .* 'cells\[0:4:step\]' && compiler-fault
CASE(step_known_at_run_time) {
  double cells[12] = {0};
  int step = 2;
#pragma omp target data map(to : cells)
  {
#pragma omp target update to(cells[0:4:step]) // HERE
  }
}

CASE(constant_step) {
  double cells[12] = {0};
#pragma omp target data map(tofrom : cells)
  {
    cells[6] = cells[7] = 1;
#pragma omp target update to(cells[0:4:2])
  }
  EXPECT(cells[6], 1);
  EXPECT(cells[7], 0);
}
