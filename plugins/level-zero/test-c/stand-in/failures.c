// A failure of the driver's gives one message with the cause.
// FLAGS: -g -fopenmp-extensions
#include "trace.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void increment(int *values, long count) {
#pragma omp target map(values[0:count])
  values[0]++;
}

// EXIT: abort
// RUN: ZE_STAND_IN_FAIL=zeEventHostSynchronize:2:70000001
// STDERR: the device was lost && zeEventHostSynchronize gave 0x70000001
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeCommandListAppendLaunchKernel:1:70000001
// STDERR: the device was lost && zeCommandListAppendLaunchKernel
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeCommandListAppendLaunchKernel:1:70000003
// STDERR: out of device memory && zeCommandListAppendLaunchKernel
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeCommandListAppendMemoryCopy:1:7ffffffe
// STDERR: the driver failed && zeCommandListAppendMemoryCopy gave 0x7ffffffe
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeCommandListCreateImmediate:1:70000002
// STDERR: out of host memory && zeCommandListCreateImmediate
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeContextCreate:1:70010000
// STDERR: may not open the GPU in /dev/dri
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeModuleCreate:1:70000004 LIBOMPTARGET_LEVEL_ZERO_CACHE_SIZE=0
// STDERR: cannot compile the image && The driver's log
// STDERR: {fatal}
// RUN: ZE_STAND_IN_FAIL=zeKernelCreate:1:70000003
// STDERR: out of device memory && zeKernelCreate
// STDERR: {fatal}
// RUN: LIBOMPTARGET_LEVEL_ZERO_COPY_ENGINE=maybe
// STDERR: LIBOMPTARGET_LEVEL_ZERO_COPY_ENGINE="maybe" is not valid
// STDERR: {fatal}
CASE(construct) { increment(sequence(100, 0), 100); }

// EXIT: abort
// RUN: ZE_STAND_IN_FAIL=zeInit:1:78000001
// STDERR: no Level Zero driver finds a GPU
// STDERR: ...
// RUN: ZE_STAND_IN_DEVICES=
// STDERR: drivers list no GPU
// STDERR: ...
// RUN: ZE_STAND_IN_QUIRKS=no-spirv
// STDERR: takes no SPIR-V
// STDERR: ...
CASE(no_device) { increment(sequence(1, 0), 1); }

// ENV: OMP_TARGET_OFFLOAD=default ZE_STAND_IN_FAIL=zeInit:1:78000001
// PASSES-ON-HOST:
CASE(without_a_gpu_regions_run_on_the_host) {
  int value = 1;
  EXPECT(omp_get_num_devices(), 0);
  increment(&value, 1);
  EXPECT(value, 2);
}

// EXIT: abort
// STDERR: \bhuge\[ && {here} && out of device memory
// STDERR: {fatal}
CASE(mapping_too_large) {
  char *huge = malloc(1);
#pragma omp target enter data map(alloc : huge[0:3L << 30]) // HERE
}

// ENV: ZE_STAND_IN_FAIL=zeEventHostSynchronize:1:70000001
// STDERR: the device was lost
// STDERR: the device failed earlier: the device was lost
CASE(a_lost_device_stays_lost_and_delivers_nothing) {
  int value = 7, *block = omp_target_alloc(sizeof value, 0);
  CHECK(omp_target_memcpy(&value, block, sizeof value, 0, 0, HOST, 0) != 0);
  EXPECT(value, 7);
  forget();
  CHECK(omp_target_memcpy(block, &value, sizeof value, 0, 0, 0, HOST) != 0);
  EXPECT(traced("*"), 0);
}

// ENV: ZE_STAND_IN_FAIL=zeCommandListAppendMemoryCopy:3:70000003
// STDERR: out of device memory
CASE(work_goes_on_after_a_refused_command) {
  int *values = sequence(1 << 21, 0), *block = omp_target_alloc(8 << 20, 0);
  CHECK(omp_target_memcpy(block, values, 8 << 20, 0, 0, 0, HOST) != 0);
  EXPECT(omp_target_memcpy(block, values, 8 << 20, 0, 0, 0, HOST), 0);
  EXPECT(omp_target_memcpy(values, block, 4, 0, (8 << 20) - 4, HOST, 0), 0);
  EXPECT(values[0], (1 << 21) - 1);
}

// The core tries a failed allocation again.
// ENV: ZE_STAND_IN_FAIL=zeContextMakeMemoryResident:1:78000004
CASE(a_block_that_is_not_resident_is_not_used) {
  CHECK(omp_target_alloc(8 << 20, 0));
  EXPECT(traced("free device *"), 1);
  EXPECT(traced("resident device"), 1);
}

// ENV: ZE_STAND_IN_QUIRKS=old
// EXIT: abort
// STDERR: kernel argument 1 is 0x && refuse a pointer outside their blocks
// STDERR: {fatal}
CASE(old_driver_and_an_unmapped_pointer) {
  int *unmapped = sequence(1, 0);
#pragma omp target firstprivate(unmapped)
  if (!unmapped)
    __builtin_trap();
}

// EXIT: abort
// STDERR: {here} && 1024 bytes of dynamic shared memory && compiled to take none
// STDERR: {fatal}
CASE(dynamic_shared_memory) {
#pragma omp target teams ompx_dyn_cgroup_mem(1024) // HERE
  ;
}

// EXIT: abort
// STDERR: {here} && thread_limit asks for \[32, 32, 1\] threads && 512
// STDERR: {fatal}
CASE(team_too_large) {
#pragma omp target teams ompx_bare num_teams(1, 1) thread_limit(32, 32) // HERE
  ;
}

// STDERR: ^omptarget warning: kernel .* has no code && -O0
CASE(a_kernel_that_the_optimiser_emptied) {
  int value = 0;
  for (int round = 0; round < 2; round++) {
#pragma omp target teams ompx_bare num_teams(1) thread_limit(1) map(value)
    value = 1;
  }
}

static int status_of_child(int offloads) {
  int value = 0, status;
  if (fork() == 0) {
    if (offloads)
      increment(&value, 1);
    exit(0);
  }
  wait(&status);
  return status;
}

// STDERR: a forked child cannot use Level Zero
// STDERR: {fatal}
// STDERR: fork
// STDERR: {fatal}
CASE(forked_children_leave_the_driver_alone) {
  int value = 0;
  CHECK(omp_get_num_devices() > 0);
  for (int round = 0; round < 2; round++) {
    EXPECT(status_of_child(0), 0);
    EXPECT(WTERMSIG(status_of_child(1)), SIGABRT);
    increment(&value, 1);
  }
  EXPECT(value, 2);
}

static volatile int rounds;

static void *keep_offloading(void *unused) {
  for (int *values = sequence(50000, 0);; rounds++) increment(values, 50000);
  return unused;
}

// The driver lingers after its end, so that a thread which was not held back would call it.
// ENV: ZE_STAND_IN_QUIRKS=slow-exit
CASE(exit_overtakes_other_threads) {
  pthread_t thread;
  for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, keep_offloading, NULL);
  while (rounds < 10) usleep(1000);
  CHECK(traced("launch *") >= 10);
}
