// What the device runtime makes of the environments that the plugin writes. Only a real GPU runs the parts for
// __NVPTX__; over the stand-in, which checks the environments itself, the others run.
// FLAGS: -fopenmp-extensions
// RELEASES: 19
#include "../driver.h"
#include "cases.h"

#ifdef __NVPTX__
#define ON_GPU(there, elsewhere) (there)
#else
#define ON_GPU(there, elsewhere) (elsewhere)
#endif

// ENV: KMP_WARNINGS=off
CASE(geometry) {
  int teams = 0, threads = 0;
#pragma omp target teams num_teams(7) thread_limit(96) map(tofrom : teams, threads)
#pragma omp parallel
  if (omp_get_team_num() == 0 && omp_get_thread_num() == 0 && !omp_is_initial_device()) {
    teams = ON_GPU(omp_get_num_teams(), 7);
    threads = ON_GPU(omp_get_num_threads(), 96);
  }
  EXPECT(teams, 7);
  EXPECT(threads, 96);
}

CASE(shared_memory_above_48_kib) {
  enum { WORDS = 16000 };
  long sum = 0;
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(WORDS * sizeof(int)) map(tofrom : sum)
  {
    int *words = ON_GPU(llvm_omp_target_dynamic_shared_alloc(), malloc(WORDS * sizeof(int)));
    for (int i = 0; i < WORDS; i++) words[i] = i;
    for (int i = 0; i < WORDS; i++) sum += ((volatile int *)words)[i] + omp_is_initial_device();
  }
  EXPECT(sum, (long)WORDS * (WORDS - 1) / 2);
}

// The driver's own heap has 8 MiB.
// ENV: LIBOMPTARGET_HEAP_SIZE=64M
CASE(heap) {
  int allocated = 0;
#pragma omp target map(from : allocated)
  {
    void *volatile block = malloc(32 << 20);
    allocated = block && !omp_is_initial_device();
    free(block);
  }
  CHECK(allocated);
}

static int depth(int levels) {
  volatile int frame[32];
  frame[levels % 32] = 1;
  return levels == 0 ? 0 : depth(levels - 1) + frame[levels % 32];
}

// The driver's own stack has 1 KiB.
// ENV: LIBOMPTARGET_STACK_SIZE=16K
CASE(stack) {
  int levels = 40;
#pragma omp target map(tofrom : levels)
  levels = omp_is_initial_device() ? 0 : depth(levels);
  EXPECT(levels, 40);
}

int negate(int x) { return omp_is_initial_device() ? 0 : -x; }
#pragma omp declare target enter(negate) indirect

// Clang 23 puts this around a call through a local pointer. Older releases never call it.
void *__llvm_omp_indirect_call_lookup(void *function);

// The pointer is the host's, so the kernel finds the function only through the call table.
CASE(indirect_call) {
  uintptr_t address = (uintptr_t)negate;
  int value = 5;
#pragma omp target map(tofrom : value)
  value = ON_GPU(((int (*)(int))__llvm_omp_indirect_call_lookup((void *)address)), ((void)address, negate))(value);
  EXPECT(value, -5);
}

// STDOUT: ^from the device: 42$
CASE(print) {
#pragma omp target
  printf("from the device: %d\n", 42 + omp_is_initial_device());
}

// Work that the program puts on the interop stream has ended when the object is destroyed.
CASE(interop) {
  char bytes[64] = {0};
  omp_interop_t interop = omp_interop_none;
  int status;
#pragma omp target enter data map(to : bytes)
#pragma omp interop init(targetsync : interop)
  EXPECT(omp_get_interop_int(interop, omp_ipr_fr_id, &status), omp_ifr_cuda);
  CHECK(strcmp(omp_get_interop_str(interop, omp_ipr_vendor_name, &status), "nvidia") == 0);
  CUcontext primary;
  EXPECT(DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0), 0);
  CHECK(omp_get_interop_ptr(interop, omp_ipr_device_context, &status) == primary);
  CUstream stream = omp_get_interop_ptr(interop, omp_ipr_targetsync, &status);
  EXPECT(DRIVER(cuMemsetD8Async)((CUdeviceptr)omp_get_mapped_ptr(bytes, DEVICE), 9, sizeof bytes, stream), 0);
#pragma omp interop destroy(interop)
#pragma omp target exit data map(from : bytes)
  EXPECT(bytes[63], 9);
}

CASE(pinned_by_the_program) {
  enum { BYTES = 3 << 20 };
  char *bytes;
#pragma omp target
  {
  }
  EXPECT(DRIVER(cuMemAllocHost_v2)((void **)&bytes, BYTES), 0);
  memset(bytes, 4, BYTES);
#pragma omp target map(tofrom : bytes[ : BYTES])
  bytes[BYTES - 1] += !omp_is_initial_device();
  CHECK(bytes[0] == 4 && bytes[BYTES - 1] == 5);
  EXPECT(DRIVER(cuMemFreeHost)(bytes), 0);
}

CASE(program_changes_the_context) {
  int count = 0;
  for (int round = 0; round < 3; round++) {
#pragma omp target map(tofrom : count)
    count += !omp_is_initial_device();
    EXPECT(DRIVER(cuCtxSetCurrent)(NULL), 0);
  }
  EXPECT(count, 3);
}

// NEEDS: mistake
// RUN: CUDA_STAND_IN_FAIL=kernel:700
// EXIT: abort
// STDERR: (ILLEGAL_ADDRESS|error) 700 && not mapped
// STDERR: ...
CASE(fault) {
  uintptr_t wild = 64;
  int result;
#pragma omp target map(from : result)
  result = *(volatile int *)wild;
}
