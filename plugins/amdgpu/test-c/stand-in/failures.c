// Each failure of ROCr or of the GPU gives a message with its cause, and none gives a wrong result.
// FLAGS: -g
#include "../rocr.h"
#include "cases.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

// The stand-in's twin touches the page after the array's.
// ENV: HSA_DISABLE_FRAGMENT_ALLOCATOR=1
// EXIT: abort
// RUN: LIBOMPTARGET_RUN_AHEAD=1
// STDERR: touched the page at 0x\w+000, && kernels in flight: __omp_offloading_\w+_overrun_l\d+ && {here}
// STDERR: failure of work that the program has not waited for
// RUN: LIBOMPTARGET_RUN_AHEAD=0
// STDERR: __omp_offloading_\w+_overrun_l\d+ && {here} && \bpressure\b && touched the page at 0x\w+000, && an index past
// STDERR: {fatal}
CASE(overrun) {
  enum { BYTES = 300 << 20 };
  char *pressure = malloc(BYTES);
#pragma omp target map(alloc : pressure[ : BYTES]) // HERE
  for (size_t i = BYTES;; i += 4096) ((volatile char *)pressure)[i];
}

// EXIT: abort
// STDERR: ...
// RUN: AMDGPU_STAND_IN_NO_DRIVER=1
// STDERR: hsa_init failed && /dev/kfd
// RUN: LD_LIBRARY_PATH={runtime}:{llvm} ROCM_PATH=/nowhere
// STDERR: ROCm's HSA runtime cannot be && libhsa-runtime64.so.1 && then in /nowhere/lib \(ROCM_PATH\)
// RUN: AMDGPU_STAND_IN_ARCHITECTURE=90008
// STDERR: has code for gfx90a, but the GPU \(Stand-in GPU\) is gfx908\S*: build it with --offload-arch=gfx908
// RUN: AMDGPU_STAND_IN_FAIL=hsa_executable_load:0x1010
// STDERR: hsa_executable_load_agent_code_object failed with HSA_STATUS_ERROR_INVALID_CODE_OBJECT
// RUN: AMDGPU_STAND_IN_FAIL=hsa_executable_freeze:0x1008
// STDERR: hsa_executable_freeze failed with HSA_STATUS_ERROR_OUT_OF_RESOURCES
// RUN: AMDGPU_STAND_IN_FAIL=hsa_executable_get_symbol:0x1011
// STDERR: hsa_executable_get_symbol_by_name failed
// RUN: AMDGPU_STAND_IN_FAIL=hsa_queue_create:0x4242
// STDERR: hsa_queue_create failed with HSA status 0x4242
// RUN: AMDGPU_STAND_IN_FAIL=hsa_amd_agents_allow_access:0x1008
// STDERR: hsa_amd_agents_allow_access failed
// RUN: AMDGPU_STAND_IN_FAIL=hsa_amd_memory_async_copy:0x1001
// STDERR: hsa_amd_memory_async_copy failed
// RUN: AMDGPU_STAND_IN_FAIL=kernel:0x7123
// STDERR: touched the page at 0x7000
// RUN: LIBOMPTARGET_HEAP_SIZE=100G
// STDERR: LIBOMPTARGET_HEAP_SIZE && out of memory
// RUN: LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES=0
// STDERR: LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES="0" is not valid
// RUN: LIBOMPTARGET_SHARED_MEMORY_SIZE=65K
// STDERR: LIBOMPTARGET_SHARED_MEMORY_SIZE asks for 66560 bytes && the GPU has 6\d{4}
CASE(cause_is_named) { offload(); }

static int count_down(int from) {
  volatile int kept = from;
  return from ? count_down(from - 1) + kept : 0;
}

// ENV: LIBOMPTARGET_STACK_SIZE=128K
// EXIT: abort
// STDERR: {here} && LIBOMPTARGET_STACK_SIZE need a stack of 131\d{3} bytes && at most 131056
// STDERR: {fatal}
CASE(stack_beyond_the_limit) {
  int levels = 3;
  offload();
#pragma omp target map(tofrom : levels) // HERE
  levels = count_down(levels);
}

// ENV: AMDGPU_STAND_IN_MIB=128
// STDERR: out of memory && the GPU('s| has) 128 MiB
CASE(memory_is_usable_after_exhaustion) {
  omp_target_free(omp_target_alloc(60 << 20, DEVICE), DEVICE);
  CHECK(!omp_target_alloc(200 << 20, DEVICE));
  CHECK(omp_target_alloc(100 << 20, DEVICE));
  offload();
}

// STDERR: do not lie in one block of the GPU's memory
CASE(host_address_for_the_device) {
  char bytes[8] = {0}, other[8] = {1};
  CHECK(omp_target_memcpy(bytes, other, sizeof bytes, 0, 0, DEVICE, HOST) != 0 && bytes[0] == 0);
  offload();
}

static int child_status(int offloads) {
  int status = -1;
  if (fork() == 0) exit(offloads ? (offload(), failures) : 0);
  wait(&status);
  return status;
}

// STDERR: \bfork
// STDERR: {fatal}
CASE(only_a_child_of_a_started_parent_is_refused) {
  EXPECT(child_status(1), 0);
  offload();
  EXPECT(child_status(0), 0);
  EXPECT(WTERMSIG(child_status(1)), SIGABRT);
  offload();
}

static void offload_or_fail(void) {
  offload();
  if (failures) _exit(1);
}

// The handler runs after the destructors of ROCr's statics.
CASE(offloading_at_exit) {
  atexit(offload_or_fail);
  offload();
}

static void *offload_for_ever(void *rounds) {
  for (;;) offload_or_fail(), ++*(volatile int *)rounds;
}

CASE(exit_overtakes_another_thread) {
  static volatile int rounds;
  pthread_t thread;
  pthread_create(&thread, NULL, offload_for_ever, (void *)&rounds);
  while (rounds < 3) usleep(1000);
}
