/* The least that the driver allows: `raw WORKLOAD COUNT CUBIN` prints nanoseconds per operation, like the benchmark.
 * `raw describe` prints what the script needs to know, and `raw hold` keeps the driver awake until its input ends. */
#define _GNU_SOURCE
#include "constants.h"

#include <dlfcn.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MUST(call) must((call), #call)

enum { SMALL_ARRAY = 1 << 10, LARGE_ARRAY = 64 << 20, THREADS = 128, MAX_CUBIN = 1 << 16 };

static CUfunction kernel;
static CUstream stream;
static CUdeviceptr device_memory;

static void must(CUresult status, const char *call) {
  if (status != CUDA_SUCCESS) errx(1, "%s failed with status %u", call, status);
}

static void describe(void) {
  Dl_info driver;
  char name[256];
  int count, version, major, minor;
  dladdr(dlsym(RTLD_NEXT, "cuInit"), &driver);
  MUST(cuDriverGetVersion(&version));
  MUST(cuDeviceGetCount(&count));
  MUST(cuDeviceGetName(name, sizeof name, 0));
  MUST(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  MUST(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  printf("%s\n%d.%d\n%d\n%s\nsm_%d%d\n", driver.dli_fname, version / 1000, version % 1000 / 10, count, name, major,
         minor);
}

static void start(const char *cubin_path) {
  static _Alignas(8) char cubin[MAX_CUBIN];
  FILE *file = fopen(cubin_path, "rb");
  if (!file || fread(cubin, 1, sizeof cubin, file) == 0) err(1, "%s", cubin_path);
  CUcontext context;
  CUmodule module;
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuModuleLoadDataEx(&module, cubin, 0, NULL, NULL));
  MUST(cuModuleGetFunction(&kernel, module, "empty"));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  MUST(cuMemAlloc_v2(&device_memory, LARGE_ARRAY));
}

static void operation(void *host, size_t up, size_t down, bool waits) {
  void *arguments[] = {&device_memory, &device_memory};
  if (up) MUST(cuMemcpyHtoDAsync_v2(device_memory, host, up, stream));
  MUST(cuLaunchKernel(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL));
  if (down) MUST(cuMemcpyDtoHAsync_v2(host, device_memory, down, stream));
  if (waits) MUST(cuStreamSynchronize(stream));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static const struct {
  const char *name;
  size_t up, down;
  bool is_pinned, waits_once;
} workloads[] = {
    {.name = "startup"},
    {.name = "launch"},
    {.name = "launch-async", .waits_once = true},
    {.name = "roundtrip", .up = 3 * SMALL_ARRAY, .down = SMALL_ARRAY, .is_pinned = true},
    {.name = "bulk", .up = LARGE_ARRAY, .down = LARGE_ARRAY},
    {.name = "bulk-pinned", .up = LARGE_ARRAY, .down = LARGE_ARRAY, .is_pinned = true},
};

int main(int argc, char **argv) {
  MUST(cuInit(0));
  if (argc == 2 && strcmp(argv[1], "describe") == 0) return describe(), 0;
  if (argc == 2 && strcmp(argv[1], "hold") == 0) return getchar(), 0;
  for (size_t i = 0; argc == 4 && i < sizeof workloads / sizeof *workloads; i++) {
    if (strcmp(argv[1], workloads[i].name) != 0) continue;
    size_t up = workloads[i].up, down = workloads[i].down;
    long count = atol(argv[2]);
    start(argv[3]);
    void *host = NULL;
    if (workloads[i].is_pinned) MUST(cuMemAllocHost_v2(&host, up));
    if (up) host = memset(host ? host : malloc(up), 1, up);
    operation(host, up, down, true);
    double began = now();
    for (long done = 1; done <= count; done++) operation(host, up, down, !workloads[i].waits_once || done == count);
    printf("%.1f\n", (now() - began) / count);
    return 0;
  }
  errx(2, "usage: raw describe | hold | WORKLOAD COUNT CUBIN");
}
