// The client of LLVM 19, which is behind a pointer and has short opcodes.
// The device runtime of Debian's 21 has a client of its own, which would be the one to be connected.
// RELEASES: 19-20 22-
// FLAGS: -O1
#define RPC_RELEASE 19
#include "rpc_basics.h"

// STDOUT: ^42 words 2.50$
// STDOUT: ^a line$
CASE(basics) { print_allocate_and_call(); }
