// Each failure of the driver gives a message with its cause, and none gives a wrong result.
// FLAGS: -g
#include "../driver.h"
#include "cases.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void offload(void) {
  int values[8] = {1};
#pragma omp target map(tofrom : values)
  values[0] += !omp_is_initial_device();
  EXPECT(values[0], 2);
}

// EXIT: abort
// ENV: CUDA_STAND_IN_FAIL=kernel:700:2
// STDERR: __omp_offloading_\w+_kernel_fault_l\d+ && {here} && \bpressure\b && CUDA_ERROR_ILLEGAL_ADDRESS 700 && not mapped && can no longer use CUDA
// STDERR: {fatal}
CASE(kernel_fault) {
  double pressure[100] = {0};
  offload();
#pragma omp target map(tofrom : pressure) // HERE
  pressure[0] = 1;
}

// EXIT: abort
// STDERR: ...
// RUN: CUDA_STAND_IN_ARCHITECTURE=120
// STDERR: has code for sm_(86|90), but the GPU \(Stand-in GPU 0\) is sm_120: build it with --offload-arch=sm_120
// RUN: CUDA_STAND_IN_FAIL=cuInit:34
// STDERR: cuInit failed with CUDA error 34 && toolkit's stub
// RUN: CUDA_STAND_IN_FAIL=cuDevicePrimaryCtxRetain:46
// STDERR: cuDevicePrimaryCtxRetain failed with CUDA_ERROR_DEVICE_UNAVAILABLE
// RUN: CUDA_STAND_IN_FAIL=cuModuleLoadDataEx:200
// STDERR: CUDA_ERROR_INVALID_IMAGE && The driver supports CUDA 13.0
// RUN: CUDA_STAND_IN_FAIL=cuStreamCreate:2
// STDERR: cuStreamCreate failed with CUDA_ERROR_OUT_OF_MEMORY
// RUN: CUDA_STAND_IN_FAIL=cuMemAllocHost:2
// STDERR: cuMemAllocHost_v2 failed with CUDA_ERROR_OUT_OF_MEMORY
// RUN: CUDA_STAND_IN_FAIL=cuMemcpyHtoD:1:2
// STDERR: cuMemcpyHtoDAsync_v2 failed
// RUN: CUDA_STAND_IN_FAIL=cuModuleGetFunction:2
// STDERR: cuModuleGetFunction failed
// RUN: CUDA_STAND_IN_FAIL=cuLaunchKernel:701
// STDERR: cuLaunchKernel failed with CUDA error 701
// RUN: CUDA_STAND_IN_FAIL=cuMemcpyDtoH:1
// STDERR: cuMemcpyDtoHAsync_v2 failed
// RUN: CUDA_STAND_IN_FAIL=kernel:714
// STDERR: Raise LIBOMPTARGET_STACK_SIZE
// RUN: CUDA_STAND_IN_FAIL=kernel:4242
// STDERR: failed with CUDA error 4242
// RUN: LIBOMPTARGET_STACK_SIZE=1G
// STDERR: the GPU refuses LIBOMPTARGET_STACK_SIZE=1073741824
// RUN: LIBOMPTARGET_HEAP_SIZE=lots
// STDERR: LIBOMPTARGET_HEAP_SIZE="lots" is not valid
CASE(cause_is_named) { offload(); }

// ENV: CUDA_STAND_IN_MIB=64
// EXIT: abort
// STDERR: \bfield\b && {here} && CUDA_ERROR_OUT_OF_MEMORY && \d+ of the GPU's 64 MiB are free
// STDERR: {fatal}
CASE(out_of_memory) {
  char *field = malloc(100 << 20);
#pragma omp target enter data map(alloc : field[ : 100 << 20]) // HERE
}

// ENV: CUDA_STAND_IN_MIB=64
// STDERR: ...
CASE(memory_is_usable_after_exhaustion) {
  omp_target_free(omp_target_alloc(20 << 20, DEVICE), DEVICE);
  CHECK(!omp_target_alloc(100 << 20, DEVICE));
  CHECK(omp_target_alloc(50 << 20, DEVICE));
  offload();
}

// The staging buffers hold other bytes, which must not reach the program. The image is released without a word.
// ENV: CUDA_STAND_IN_FAIL=cuEventSynchronize:719
// STDERR: CUDA_ERROR_LAUNCH_FAILED
CASE(failed_download_writes_nothing) {
  enum { BYTES = 5 << 20 };
  char *host = calloc(BYTES, 1), *device = omp_target_alloc(BYTES, DEVICE);
  offload();
  CHECK(omp_target_memcpy(host, device, BYTES, 0, 0, HOST, DEVICE) != 0);
  CHECK(host[0] == 0 && host[BYTES - 1] == 0);
  omp_target_free(device, DEVICE);
}

static int status_of_child(void (*work)(void)) {
  int status;
  pid_t child = fork();
  if (child == 0) work(), exit(failures);
  waitpid(child, &status, 0);
  return status;
}

static void nothing(void) {}

// libomp 16 asserts when a process that has forked exits.
// RELEASES: -15 17-
CASE(fork_before_and_after_starting) {
  EXPECT(status_of_child(offload), 0);
  offload();
  EXPECT(status_of_child(nothing), 0);
  offload();
}

// RELEASES: -15 17-
// STDERR: \bfork
// STDERR: {fatal}
CASE(forked_child_is_refused) {
  offload();
  int status = status_of_child(offload);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  offload();
}

static char *kept;

static void release_at_exit(void) {
#pragma omp target exit data map(delete : kept[ : 1 << 30])
}

// ENV: CUDA_STAND_IN_EXIT_HANDLER=1
CASE(releasing_after_the_driver_is_silent) {
  atexit(release_at_exit);
  kept = malloc(1 << 30);
#pragma omp target enter data map(alloc : kept[ : 1 << 30])
  offload();
}

static volatile int rounds;

static void *keep_offloading(void *unused) {
  for (;; rounds++) offload();
  return unused;
}

// It runs after the driver's handler, and gives the other thread time to find the driver gone.
static void linger(void) { usleep(200000); }

// ENV: CUDA_STAND_IN_EXIT_HANDLER=1
CASE(exit_overtakes_another_thread) {
  pthread_t thread;
  atexit(linger);
  pthread_create(&thread, NULL, keep_offloading, NULL);
  while (rounds < 3) usleep(1000);
}

static void offload_at_exit(void) {
  offload();
  if (failures) _exit(1);
}

// ENV: CUDA_STAND_IN_EXIT_HANDLER=1
// RUN: LIBOMPTARGET_START_EARLY=1
// RUN: LIBOMPTARGET_START_EARLY=0
// EXIT: abort
// STDERR: CUDA_ERROR_DEINITIALIZED && set LIBOMPTARGET_START_EARLY=1
// STDERR: {fatal}
CASE(offloading_after_the_driver) {
  atexit(offload_at_exit);
  offload();
}
