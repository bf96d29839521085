/* What scripts look for in LLVM's log and messages. */
#include "cases.h"

#pragma omp declare target
int *samples;
#pragma omp end declare target

CASE(attaches) {
  samples = sequence(10, 1);
#pragma omp target map(samples[0 : 10])
  samples[0] = omp_is_initial_device();
  EXPECT(samples[0], 0);
}

CASE(partly_present) {
  int values[20] = {0};
#pragma omp target enter data map(to : values[0 : 10])
#pragma omp target map(present, tofrom : values[0 : 20])
  values[0]++;
}

#line 1 "one;two.c"
CASE(odd_path) {
  int value = 1;
#pragma omp target map(value)
  value = omp_is_initial_device();
  EXPECT(value, 0);
}
