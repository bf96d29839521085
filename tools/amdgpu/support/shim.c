/* What Clang 22's code for AMD GPUs needs beyond LLVM 19's device runtime. */
#include "../../cuda/support/shim.c"
#include "no_libc.c"

const __attribute__((address_space(4))) int __oclc_ABI_version = 500;
