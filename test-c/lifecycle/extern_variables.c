// A library's kernels use the device's copy of a `declare target` variable that the program defines.
// LIBRARY: same
// FLAGS: -rdynamic -Xoffload-linker -zundefs
// RELEASES: 22-
// NEEDS: loader devices
#pragma omp declare target
extern int table[4];
#pragma omp end declare target

#ifdef LIBRARY
int raise_last(int device) {
  int got = 0;
#pragma omp target map(from : got) device(device)
  got = ++table[3];
  return got;
}
#else
#include "cases.h"
#include <dlfcn.h>
#include <unistd.h>

int table[4] = {0, 0, 0, 10};

// A preloaded library registers its image before the program does, as one that is linked does.
// RUN:
// RUN: PRELOAD=1
CASE(each_device_has_one_copy) {
  if (getenv("PRELOAD")) {
    unsetenv("PRELOAD");
    setenv("LD_PRELOAD", getenv("TEST_LIBRARY"), 1);
    execl("/proc/self/exe", "preloaded", __func__, NULL);
  }
  int (*raise_last)(int) = (int (*)(int))dlsym(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), "raise_last");
  table[3] = 50;
#pragma omp target update to(table) device(1)
  table[3] = -1;
  CHECK(raise_last(0) == 11 && raise_last(1) == 51 && table[3] == -1);
#pragma omp target update from(table) device(0)
  EXPECT(table[3], 11);
}
#endif
