// Images and small blocks take no more descriptors and memory than they need.
// NEEDS: cpu loader
// LIBRARY: same
#ifdef LIBRARY
#include <omp.h>

int run(int device) {
  int number = -1;
#pragma omp target map(from : number) device(device)
  number = omp_get_device_num();
  return number;
}
#else
#include "cases.h"
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

CASE(there_may_be_more_images_than_descriptors) {
  static char bytes[1 << 20];
  FILE *library = fopen(getenv("TEST_LIBRARY"), "rb");
  size_t size = fread(bytes, 1, sizeof bytes, library);
  fclose(library);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){48, 48});
  for (int copy = 0; copy < 30; copy++) {
    char path[64];
    snprintf(path, sizeof path, "./copy-%d-%d.so", getpid(), copy);
    FILE *file = fopen(path, "wb");
    fwrite(bytes, 1, size, file);
    fclose(file);
    int (*run)(int) = (int (*)(int))dlsym(dlopen(path, RTLD_NOW), "run");
    unlink(path);
    for (int device = 0; device < 4; device++) EXPECT(run(device), device);
  }
}

// ENV: LIBOMPTARGET_CPU_IMAGE_DIR=/no/such/folder
// EXIT: abort
// STDERR: cannot write the image in /no/such/folder && LIBOMPTARGET_CPU_IMAGE_DIR
// STDERR: {fatal}
CASE(a_folder_for_images_that_is_missing) {
#pragma omp target
  (void)0;
}

static long resident_bytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

// ENV: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0
// NEEDS: large
CASE(an_unpooled_small_mapping_takes_less_than_a_page) {
  enum { COUNT = 50000 };
  int *all = zeroed_ints(8 * COUNT);
#pragma omp target
  (void)0;
  long before = resident_bytes();
  for (int *part = all; part < all + 8 * COUNT; part += 8) {
#pragma omp target enter data map(to : part[0 : 4])
  }
  CHECK(HOST > 0 && (resident_bytes() - before) / COUNT < 2048);
}
#endif
