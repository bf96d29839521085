// An MI300A maps without copying if xnack is on, and an MI300X does not.
// FLAGS: --offload-arch=gfx942
// ENV: AMDGPU_STAND_IN_ARCHITECTURE=90402
#include "../rocr.h"
#include "cases.h"

// RUN: IN_PLACE=1 AMDGPU_STAND_IN_APU=1 HSA_XNACK=1
// RUN: IN_PLACE=0 AMDGPU_STAND_IN_APU=1 HSA_XNACK=1 OMPX_APU_MAPS=0
// RUN: IN_PLACE=0 AMDGPU_STAND_IN_APU=1 HSA_XNACK=0
// RUN: IN_PLACE=0 AMDGPU_STAND_IN_APU=0 HSA_XNACK=1
CASE(rocr_6_zero_copy) { EXPECT(maps_in_place(), atoi(getenv("IN_PLACE"))); }

int level = 1;
#pragma omp declare target(level)

// The GPU's code has its own variable, so that one is still copied.
// ENV: AMDGPU_STAND_IN_APU=1 HSA_XNACK=1
CASE(rocr_6_global_keeps_its_own_copy) {
  level = 5;
#pragma omp target update to(level)
#pragma omp target
  level += 2;
  EXPECT(level, 5);
#pragma omp target update from(level)
  EXPECT(level, 7);
}
