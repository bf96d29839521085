// Identity, settings and copies between GPUs.
#include "../driver.h"
#include "cases.h"
#include "routines.h"

CUresult cuCtxGetLimit(size_t *value, unsigned limit);

static void offload(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}

// RUN: CUDA_STAND_IN_MIG=0
// STDOUT: ^GPU-00112233-4455-6677-8899-aabbccddee01$
// RUN: CUDA_STAND_IN_MIG=1
// STDOUT: ^MIG-00112233-4455-6677-8899-aabbccddee01$
// RUN: CUDA_STAND_IN_FAIL=cuDeviceGetUuid_v2:801
// STDOUT: ^GPU-00112233-4455-6677-8899-aabbccddee01$
CASE(uid) {
  const char *uid = ROUTINE(omp_get_uid_from_device)(1);
  puts(uid);
  EXPECT(ROUTINE(omp_get_device_from_uid)(uid), 1);
}

// STDOUT: Stand-in GPU 1
// STDOUT: CUDA driver version +13.0
// STDOUT: Multiprocessors +132
CASE(information) { ROUTINE(__tgt_print_device_info)(1); }

CASE(shared_memory_limit) { EXPECT(ROUTINE(omp_get_gprivate_limit)(0, 0), 227 << 10); }

// ENV: LIBOMPTARGET_INFO=16
// STDERR: ^"PluginInterface" device 0 info: Launching kernel __omp_offloading_\w+ with \[1,1,1\] blocks and \[128,1,1\] threads in (Generic|Generic-SPMD) mode$
// STDERR: ...
CASE(launch_report) { offload(); }

// ENV: "LIBOMPTARGET_STACK_SIZE= 8 KiB " LIBOMPTARGET_HEAP_SIZE=67108864
CASE(limits) {
  size_t stack, heap;
  offload();
  DRIVER(cuCtxGetLimit)(&stack, 0);
  DRIVER(cuCtxGetLimit)(&heap, 2);
  CHECK(stack == 8 << 10 && heap == 64 << 20);
}

// RUN: EXPECTED_PEER_COPIES=2
// RUN: EXPECTED_PEER_COPIES=0 CUDA_STAND_IN_PEERS=0
// RUN: EXPECTED_PEER_COPIES=0 CUDA_STAND_IN_FAIL=cuCtxEnablePeerAccess:711
// RUN: EXPECTED_PEER_COPIES=2 CUDA_STAND_IN_FAIL=cuMemcpyPeerAsync:801
CASE(between_devices) {
  enum { COUNT = 1 << 20, BYTES = COUNT * sizeof(int) };
  int *values = sequence(COUNT, 1), *back = calloc(COUNT, sizeof(int));
  void *first = omp_target_alloc(BYTES, 0), *second = omp_target_alloc(BYTES, 1), *third = omp_target_alloc(BYTES, 0);
  EXPECT(omp_target_memcpy(first, values, BYTES, 0, 0, 0, HOST), 0);
  EXPECT(omp_target_memcpy(second, first, BYTES, 0, 0, 1, 0), 0);
  EXPECT(omp_target_memcpy(third, second, BYTES, 0, 0, 0, 1), 0);
  EXPECT(omp_target_memcpy(back, third, BYTES, 0, 0, HOST, 0), 0);
  EXPECT(memcmp(values, back, BYTES), 0);
  EXPECT(COUNT("cuMemcpyPeerAsync"), atoi(getenv("EXPECTED_PEER_COPIES")));
}

// RUN: CUDA_STAND_IN_HMM=0
// RUN: CUDA_STAND_IN_HMM=1
CASE(accessible_memory) {
  char *pinned = ROUTINE(llvm_omp_target_alloc_host)(64, DEVICE), *plain = malloc(64);
  CHECK(ROUTINE(omp_target_is_accessible)(pinned + 8, 56, DEVICE));
  EXPECT(ROUTINE(omp_target_is_accessible)(plain, 64, DEVICE), atoi(getenv("CUDA_STAND_IN_HMM")));
}

// ENV: OMP_TARGET_OFFLOAD=default
// RUN: CUDA_STAND_IN_DEVICES=0
// RUN: CUDA_STAND_IN_FAIL=cuInit:803
// STDERR: ...
// PASSES-ON-HOST:
CASE(without_a_gpu_regions_run_on_the_host) {
  int on_host = 0;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(on_host && omp_get_num_devices() == 0);
}

CUresult cuCtxGetDevice(CUdevice *device);

// As a GPU-aware MPI library would look in MPI_Init. No other GPU gets a context.
// ENV: LIBOMPTARGET_START_EARLY=1 CUDA_STAND_IN_DEVICES=4
// RUN: EXPECTED_GPU=0
// RUN: EXPECTED_GPU=2 OMP_DEFAULT_DEVICE=2
// RUN: EXPECTED_GPU=3 LIBOMPTARGET_BIND=1 OMPI_COMM_WORLD_RANK=7 OMPI_COMM_WORLD_LOCAL_RANK=3
CASE(an_early_start_makes_the_default_devices_context) {
  CUdevice device;
  EXPECT(DRIVER(cuCtxGetDevice)(&device), 0);
  EXPECT(device, atoi(getenv("EXPECTED_GPU")));
  offload();
  EXPECT(COUNT("cuDevicePrimaryCtxRetain"), 1);
}

CASE(the_interop_device_is_an_integer) {
  for (int device = 0; device < 2; device++) {
    omp_interop_t interop = omp_interop_none;
    int status = 1;
#pragma omp interop init(targetsync : interop) device(device)
    CHECK(strcmp(omp_get_interop_type_desc(interop, omp_ipr_device), "int") == 0);
    CHECK(omp_get_interop_int(interop, omp_ipr_device, &status) == device && status == omp_irc_success);
    CHECK(omp_get_interop_ptr(interop, omp_ipr_device, &status) == (void *)(long)device && status == omp_irc_success);
    CHECK(!omp_get_interop_int(interop, omp_ipr_device_context, &status) && status == omp_irc_type_ptr);
#pragma omp interop destroy(interop) device(device)
  }
}
