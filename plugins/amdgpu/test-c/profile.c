// An image's counters reach a file that llvm-profdata reads. Clang 22 instruments no other GPU's code.
// RELEASES: 22
// FLAGS: -fprofile-generate -L{runtime}
#include "cases.h"

#pragma omp begin declare target
#ifdef __AMDGCN__
__attribute__((noinline)) int triple(int x) { return 3 * x; }
#else
// The stand-in runs this in the GPU's place, and carries the variable over to the GPU's counter of that name.
// It is defined in assembly, since an offload entry for it would have to be in the GPU's source too.
__attribute__((noinline, no_profile_instrument_function)) int triple(int x) {
  __asm__ volatile(".pushsection .bss\n.globl __profc_triple\n.protected __profc_triple\n__profc_triple: .zero 8\n"
                   ".popsection\nincq __profc_triple(%rip)");
  return 3 * x;
}
#endif
#pragma omp end declare target

// The case runs itself, and then reads what that run has left.
// STDOUT: ^  triple:$
// STDOUT: Block counts: \[7\]
// STDOUT: Instrumentation level: IR
// ENV: LLVM_PROFILE_FILE=/dev/null
CASE(counters_are_written_at_exit) {
  if (getenv("IS_PROFILED")) {
    int sum = 0;
#pragma omp target map(tofrom : sum)
    for (int i = 0; i < 7; i++) sum += triple(i) + omp_is_initial_device();
    EXPECT(sum, 63);
    return;
  }
  EXPECT(system("folder=$(mktemp -d) && trap 'rm -r $folder' EXIT && "
                "IS_PROFILED=1 LLVM_PROFILE_FILE=$folder/run.profraw /proc/$PPID/exe counters_are_written_at_exit && "
                "llvm-profdata-22 show --all-functions --counts $folder/amdgcn-amd-amdhsa.run.profraw"),
         0);
}
