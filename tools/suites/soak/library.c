// The library that the soak opens and closes. Its builds differ in MARK, and have kernels of the same name.
#include <omp.h>

#ifndef MARK
#define MARK 1
#endif

#pragma omp declare target
static int mark = MARK;
#pragma omp end declare target

// Gives MARK, if the kernel and its variable are this build's and on the right device.
int mark_on(int device) {
  int seen = -1;
#pragma omp target map(from : seen) device(device)
  seen = omp_get_device_num() == device && *(volatile int *)&mark == MARK ? MARK : 0;
  return seen;
}
