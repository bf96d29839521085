// A library's kernels use the device's copy of a `declare target` variable that the program defines.
// LIBRARY: same
// FLAGS: -rdynamic -Xoffload-linker -zundefs
// RELEASES: 22-
// NEEDS: loader devices
#pragma omp declare target
extern int table[4];
#pragma omp end declare target

#ifdef LIBRARY
int raise_last(int device) {
  int got = 0;
#pragma omp target map(from : got) device(device)
  got = ++table[3];
  return got;
}
#else
#define _GNU_SOURCE
#include "cases.h"
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

int table[4] = {0, 0, 0, 10};

// Whether the first page of an object's RELRO segment is writable. The system refuses to `read` into one that is not.
static int has_writable_relro(struct dl_phdr_info *object, size_t size, void *unused) {
  size_t page = sysconf(_SC_PAGESIZE);
  int is_writable = 0, ends[2];
  for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++) {
    size_t start = object->dlpi_addr + header->p_vaddr;
    if (header->p_type != PT_GNU_RELRO || start / page == (start + header->p_memsz) / page)
      continue;
    CHECK(pipe(ends) == 0 && write(ends[1], (void *)start, 1) == 1);
    is_writable = read(ends[0], (void *)start, 1) == 1;
    close(ends[0]);
    close(ends[1]);
  }
  return is_writable;
}

// A preloaded library registers its image before the program does, as one that is linked does.
// RUN:
// RUN: PRELOAD=1
CASE(each_device_has_one_copy) {
  if (getenv("PRELOAD")) {
    unsetenv("PRELOAD");
    setenv("LD_PRELOAD", getenv("TEST_LIBRARY"), 1);
    execl("/proc/self/exe", "preloaded", __func__, NULL);
  }
  int (*raise_last)(int) = (int (*)(int))dlsym(dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), "raise_last");
  table[3] = 50;
#pragma omp target update to(table) device(1)
  table[3] = -1;
  CHECK(raise_last(0) == 11 && raise_last(1) == 51 && table[3] == -1);
#pragma omp target update from(table) device(0)
  EXPECT(table[3], 11);
  CHECK(!dl_iterate_phdr(has_writable_relro, NULL));
}
#endif
