// The copy of a firstprivate object that a deferred region holds is destroyed once, after the region.
// NEEDS: cpu host-memory
// FLAGS: -Wno-openmp-mapping
#include "cases.h"
#include <memory>
#include <unistd.h>

// With two helpers no other is left for further tasks, and a region would otherwise move to another thread.
// RUN:
// RUN: LIBOMP_NUM_HIDDEN_HELPER_THREADS=2
// RUN: LIBOMP_USE_HIDDEN_HELPER_TASK=0
CASE(more_regions_than_helper_threads) {
  enum { REGIONS = 12 };
  auto shared = std::make_shared<int>(7);
  int seen[REGIONS] = {0};
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int *place = seen; place < seen + REGIONS; place++) {
#pragma omp target nowait firstprivate(shared) map(from : place[0 : 1])
    {
      usleep(10000);
      *place = *shared + omp_is_initial_device();
    }
  }
  EXPECT(shared.use_count(), 1);
  for (int value : seen) EXPECT(value, 7);
}
