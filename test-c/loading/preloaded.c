// LD_PRELOAD puts the runtime under a program that would find LLVM's.
// NEEDS: cpu loader
// ENV: LD_LIBRARY_PATH={llvm} LD_PRELOAD={runtime}/libomptarget.so
//
// RUN: RUNTIME={runtime}
// RELEASES: 22
//
// Under another soname LLVM's runtime is loaded too, and stays idle.
// RUN:
// RELEASES: 13-16 19
#include "which_runtime.h"

int main(void) { return offload_and_count_failures() != 0; }
