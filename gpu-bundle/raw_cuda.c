/* The raw baseline on NVIDIA's driver. */
#define _GNU_SOURCE
#include "constants.h"
#include "raw.h"

#include <dlfcn.h>
#include <stdio.h>

static CUfunction kernel;
static CUstream stream;
static CUdeviceptr device_memory;

void start_driver(void) { MUST(cuInit(0)); }

void describe(void) {
  Dl_info driver;
  char name[256];
  int count, version, major, minor;
  dladdr(dlsym(RTLD_NEXT, "cuInit"), &driver);
  MUST(cuDriverGetVersion(&version));
  MUST(cuDeviceGetCount(&count));
  MUST(cuDeviceGetName(name, sizeof name, 0));
  MUST(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  MUST(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  printf("%s\na driver for CUDA %d.%d\n%d\n%s\nsm_%d%d\n", driver.dli_fname, version / 1000, version % 1000 / 10, count,
         name, major, minor);
}

void load(const void *cubin, size_t size) {
  (void)size;
  CUcontext context;
  CUmodule module;
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuModuleLoadDataEx(&module, cubin, 0, NULL, NULL));
  MUST(cuModuleGetFunction(&kernel, module, "empty"));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  MUST(cuMemAlloc_v2(&device_memory, LARGE_ARRAY));
}

void *allocate_pinned(size_t size) {
  void *block;
  MUST(cuMemAllocHost_v2(&block, size));
  return block;
}

void operation(void *host, size_t up, size_t down, bool waits) {
  void *arguments[] = {&device_memory, &device_memory};
  if (up) MUST(cuMemcpyHtoDAsync_v2(device_memory, host, up, stream));
  MUST(cuLaunchKernel(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL));
  if (down) MUST(cuMemcpyDtoHAsync_v2(host, device_memory, down, stream));
  if (waits) MUST(cuStreamSynchronize(stream));
}
