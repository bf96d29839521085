// An interpreter opens a library that offloads, with local symbols or global ones, and closes it.
// NEEDS: cpu loader
// LIBRARY: same
// ENV: RUNTIME={runtime}
// COMMAND: {python} {root}/test-c/loading/interpreter.py
// RUN: MODE=RTLD_LOCAL
// RUN: MODE=RTLD_GLOBAL
#include "which_runtime.h"

#ifndef LIBRARY
int main(void) { return offload_and_count_failures() != 0; }
#endif
