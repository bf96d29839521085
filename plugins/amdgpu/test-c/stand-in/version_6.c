// A code object of version 6, which Clang 21 and later emit by default, and which an old ROCr refuses.
// FLAGS: -mcode-object-version=6
// RELEASES: 22
#include "../rocr.h"
#include "cases.h"

CASE(rocr_6_runs) { offload(); }

// EXIT: abort
// STDERR: too old for a code object of version 6 && -mcode-object-version=5 --offload-arch=gfx90a
// STDERR: ...
CASE(rocr_5_advice) { offload(); }
