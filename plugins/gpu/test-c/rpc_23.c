// The client of LLVM 23, which has a doorbell.
// RELEASES: 19-
// FLAGS: -O1
#define RPC_RELEASE 23
#include "rpc_basics.h"

// STDOUT: ^42 words 2.50$
// STDOUT: ^a line$
CASE(basics) { print_allocate_and_call(); }
