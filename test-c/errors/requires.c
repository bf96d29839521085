// A program and its library disagree on `requires unified_shared_memory`.
// Later releases say nothing of a file that has no such directive.
// RELEASES: 13-18
// LIBRARY: same
// NEEDS: loader mistake
// EXIT: abort
// STDERR: ^omptarget fatal error 2: && unified_shared_memory
#include "check.h"
#include <dlfcn.h>

#ifdef LIBRARY
#pragma omp requires unified_shared_memory
#endif

int on_host(void) {
  int answer = 1;
#pragma omp target map(from : answer)
  answer = omp_is_initial_device();
  return answer;
}

#ifndef LIBRARY
int main(void) {
  EXPECT(on_host(), 0);
  return ((int (*)(void))dlsym(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), "on_host"))();
}
#endif
