// Code for a family of processors. Only Debian unstable has both a device runtime for it and a ROCr that loads it.
// FLAGS: --offload-arch=gfx9-4-generic
// RELEASES: 21
#include "../rocr.h"
#include "cases.h"

// RUN: AMDGPU_STAND_IN_ARCHITECTURE=90402
// RUN: AMDGPU_STAND_IN_ARCHITECTURE=90010
// EXIT: abort
// STDERR: code for gfx9-4-generic, but the GPU && --offload-arch=gfx90a
// STDERR: ...
CASE(family) { offload(); }
