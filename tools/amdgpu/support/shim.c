/* What the code of Clang and Flang 22 for AMD GPUs needs beyond LLVM 19's device runtime. */
#include "../../gpu/shim.c"
#include "no_libc.c"

const __attribute__((address_space(4))) int __oclc_ABI_version = 500;
