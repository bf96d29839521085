// A code object of version 4, as Clang 14 to 16 emit. Its kernels read their geometry from the packet.
// FLAGS: -mcode-object-version=4
// RELEASES: 19
#include "../rocr.h"
#include "cases.h"

// ENV: AMDGPU_STAND_IN_TRACE=/dev/stdout
// STDOUT: ^launch __omp_offloading
// STDOUT: ^hidden:$
CASE(runs) { offload(); }
