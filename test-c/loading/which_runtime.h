/* Offloads in a way that LLVM's runtime gets wrong. If RUNTIME names a folder, no other runtime may be loaded. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <link.h>

static int check_library(struct dl_phdr_info *library, size_t size, void *runtimes) {
  CHECK(!strstr(library->dlpi_name, "libLLVM"));
  if (strstr(library->dlpi_name, "libomptarget.so")) {
    CHECK(strstr(library->dlpi_name, getenv("RUNTIME")));
    ++*(int *)runtimes;
  }
  return 0;
}

int offload_and_count_failures(void) {
  int device = -1, runtimes = 0;
  EXPECT(omp_get_num_devices(), 4);
#pragma omp target map(from : device) device(2)
  device = omp_get_device_num();
  EXPECT(device, 2);
  void *block = omp_target_alloc(8, 3);
  CHECK(block != NULL);
  omp_target_free(block, 3);
  if (getenv("RUNTIME")) {
    dl_iterate_phdr(check_library, &runtimes);
    EXPECT(runtimes, 1);
  }
  return failures;
}
