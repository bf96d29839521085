// A library's constructors and destructors run under the loader's lock, which a kernel's threads must not need.
// NEEDS: cpu
// LIBRARY: same
#include "check.h"
#include <dlfcn.h>

#ifdef LIBRARY
__attribute__((constructor, destructor)) static void offload(void) {
  int threads = 0;
#pragma omp target map(tofrom : threads)
  {
    omp_set_num_threads(3);
#pragma omp parallel
#pragma omp atomic
    threads += !omp_is_initial_device();
  }
  if (threads != 3) abort();
}
#else
int main(void) {
#pragma omp parallel num_threads(2)
#pragma omp master
  {
    void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
    CHECK(library && dlclose(library) == 0);
  }
  return failures != 0;
}
#endif
