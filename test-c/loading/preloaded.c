// LD_PRELOAD puts the runtime under a program that would find LLVM's.
// NEEDS: cpu loader
// RELEASES: 13-16 19 22
// ENV: RUNTIME={runtime} LD_LIBRARY_PATH={llvm} LD_PRELOAD={runtime}/libomptarget.so
#include "which_runtime.h"

int main(void) { return offload_and_count_failures() != 0; }
