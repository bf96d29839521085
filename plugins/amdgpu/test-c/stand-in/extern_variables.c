// A library's image refers to a `declare target` variable that the program's image defines.
// LIBRARY: same
// FLAGS: -rdynamic -Xoffload-linker -zundefs
// RELEASES: 22-
#include <omp.h>

#pragma omp begin declare target
extern int table[4];
#pragma omp end declare target

#ifdef LIBRARY
// The x86_64 twin of a kernel would not use the image's relocation, so this pointer shows it.
#pragma omp begin declare target
int *last = &table[3];
#pragma omp end declare target

int *last_on(int device) {
#pragma omp target update from(last) device(device)
  return last;
}
#else
#include "../rocr.h"
#include "cases.h"
#include <unistd.h>

int table[4];

CASE(each_gpu_binds_to_its_own_copy) {
  offload();
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
    int *(*last_on)(int) = (int *(*)(int))dlsym(library, "last_on");
    for (int device = 0; device < 2; device++) CHECK(last_on(device) == omp_get_mapped_ptr(&table[3], device));
    CHECK(last_on(0) != last_on(1) && last_on(0) != &table[3]);
    dlclose(library);
  }
}

// A preloaded library registers its image before the program does, as one that is linked does.
// EXIT: abort
// STDERR: the image uses "table", which no image before it defines
// STDERR: ...
CASE(a_later_definition_is_refused_by_name) {
  if (!strstr(getenv("LD_PRELOAD"), getenv("TEST_LIBRARY"))) {
    char libraries[8192];
    snprintf(libraries, sizeof libraries, "%s:%s", getenv("LD_PRELOAD"), getenv("TEST_LIBRARY"));
    setenv("LD_PRELOAD", libraries, 1);
    execl("/proc/self/exe", "preloaded", __func__, NULL);
  }
  ((int *(*)(int))dlsym(dlopen(NULL, RTLD_NOW), "last_on"))(0);
}
#endif
