// An image that needs what the device runtime lacks runs on libomp, and LIBOMPTARGET_DEBUG says why.
// NEEDS: cpu host-memory loader
// LIBRARY: same
// ENV: LIBOMPTARGET_DEBUG=1
#include <omp.h>

#ifdef LIBRARY
void fill(int *cells, int count) {
#pragma omp for
  for (int i = 0; i < count; i++) __atomic_fetch_add(cells + i, 1, __ATOMIC_RELAXED);
}

int run_a_task(void) {
  int on_device = 0;
#pragma omp target map(on_device)
#pragma omp task shared(on_device)
  on_device = !omp_is_initial_device();
  return on_device;
}
#else
#include "cases.h"
#include <dlfcn.h>

#pragma omp declare target
__attribute__((weak)) void fill(int *cells, int count);
#pragma omp end declare target

static int cells_run_once(void) {
  int cells[8] = {0}, once = 0;
#pragma omp target parallel num_threads(3) map(cells)
  if (!omp_is_initial_device()) {
    if (fill) fill(cells, 8);
#pragma omp cancel parallel if (cells[0] < 0)
  }
  for (int i = 0; i < 8; i++) once += cells[i] == 1;
  return once;
}

// STDERR: ...
// STDERR: debug: device 0 runs the kernels of this image on libomp, because it calls the host's fill, which may use OpenMP
CASE(a_host_function_with_a_worksharing_loop) {
  CHECK(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW | RTLD_GLOBAL));
  EXPECT(cells_run_once(), 8);
}

// STDERR: ...
// STDERR: on its own threads
// STDERR: on libomp, because it calls __kmpc_omp_task
CASE(tasks_concern_only_their_own_image) {
  EXPECT(cells_run_once(), 0);
  EXPECT(((int (*)(void))dlsym(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), "run_a_task"))(), 1);
}

// ENV: OMP_CANCELLATION=True
// STDERR: ...
// STDERR: on libomp, because OMP_CANCELLATION is set
CASE(cancellation) { EXPECT(cells_run_once(), 0); }
#endif
