// A kernel with tasks runs on libomp, and still stands apart from the team and the tasks of the thread that launches it.
// NEEDS: cpu
#include "cases.h"

static int launch(void) {
  int sum = 0;
#pragma omp target map(sum)
  {
    sum = 1000 * (omp_get_thread_num() + omp_get_num_threads() + omp_is_initial_device() - 1);
#pragma omp for
    for (int i = 1; i <= 10; i++) {
#pragma omp task shared(sum)
#pragma omp atomic
      sum += i;
    }
#pragma omp taskwait
  }
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 45; i++) sum++;
  return sum;
}

// ENV: OMP_NUM_THREADS=3
CASE(from_one_thread_of_a_team) {
  // On the host, the loop's barrier would wait for the rest of the team for ever.
  EXPECT(launch(), 100);
  if (failures) return;
#pragma omp parallel
  for (int round = 0; round < 50 && omp_get_thread_num() == 2; round++) EXPECT(launch(), 100);
}

CASE(from_a_task) {
  for (int round = 0; round < 50; round++) {
#pragma omp task
    EXPECT(launch(), 100);
  }
#pragma omp taskwait
}

CASE(with_nowait) {
  int count = 0;
  for (int round = 0; round < 50; round++) {
#pragma omp target nowait depend(inout : count) map(count)
#pragma omp single
    count += 1 + omp_get_thread_num() + omp_is_initial_device();
  }
#pragma omp taskwait
  EXPECT(count, 50);
}
