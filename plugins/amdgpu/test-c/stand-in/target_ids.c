// Of a program's images, each GPU gets the one that suits it. ROCr refuses any other.
// FLAGS: --offload-arch=gfx908:xnack+ --offload-arch=gfx90a:xnack- --offload-arch=gfx90a:xnack+
// RELEASES: 19
#include "../rocr.h"
#include "cases.h"

// RUN: HSA_XNACK=0
// RUN: HSA_XNACK=1
// RUN: HSA_XNACK=1 AMDGPU_STAND_IN_ARCHITECTURE=90008
// RUN: HSA_XNACK=0 AMDGPU_STAND_IN_ARCHITECTURE=90008
// EXIT: abort
// STDERR: code for gfx908:xnack\+ && --offload-arch=gfx908, or run it with HSA_XNACK=1
// STDERR: ...
CASE(choice) { offload(); }
