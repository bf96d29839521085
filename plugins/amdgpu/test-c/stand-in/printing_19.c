// Kernels that print and kernels that do not, in an image with the client of LLVM 19.
// RELEASES: 22
#define RPC_RELEASE 19
#include "cases.h"
#include "printing.h"

// ENV: LIBOMPTARGET_RUN_AHEAD=1
// STDOUT: ^directly$
// STDOUT: ^after 1$
// STDOUT: ^in a call$
// STDOUT: ^after 2$
// STDOUT: ^through a pointer$
// STDOUT: ^after 3$
CASE(a_kernel_that_prints_is_waited_for) { print_in_each_way(); }
