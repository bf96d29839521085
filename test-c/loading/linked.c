// A program linked against the runtime finds it without any setting.
// NEEDS: cpu loader
// FLAGS: -L{runtime} -Wl,--disable-new-dtags,-rpath,{runtime}:{llvm}
// ENV: RUNTIME={runtime} LD_LIBRARY_PATH=
#include "which_runtime.h"

int main(void) { return offload_and_count_failures() != 0; }
