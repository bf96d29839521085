// What a team gets where its dyn_groupprivate clause asks for more shared memory than the GPU has.
// FLAGS: -fopenmp-version=61
// RELEASES: 23-
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
#include "cases.h"

// STDOUT: ^dynamic shared memory of 1000 bytes, fallback 0
// STDOUT: grid 3,1,1, && shared 0,
// STDOUT: ^dynamic shared memory of 300000 bytes, fallback 2
// STDOUT: grid 3,1,1, && shared 0,
// STDOUT: ^dynamic shared memory of 0 bytes, fallback 1
CASE(global_memory_or_null) {
  int ran[3] = {0};
#pragma omp target teams num_teams(3) dyn_groupprivate(1000) map(ran)
  ran[0] = 1;
#pragma omp target teams num_teams(3) dyn_groupprivate(fallback(default_mem) : 300000) map(ran)
  ran[1] = 1;
#pragma omp target teams num_teams(3) dyn_groupprivate(fallback(null) : 300000) map(ran)
  ran[2] = 1;
  CHECK(ran[0] && ran[1] && ran[2]);
}
