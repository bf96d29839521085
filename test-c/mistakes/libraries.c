// A library's addresses are used again after it is closed, so its findings are told apart by their lines.
// FLAGS: -g -O0
// LIBRARY: same
// NEEDS: checker
// EXIT: 3
#ifdef LIBRARY

void overrun(int *values) {
#pragma omp target map(values[0:4])
  values[4] = 1;
}

#else
#include "cases.h"
#include <dlfcn.h>
#include <unistd.h>

static void run_and_close(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  ((void (*)(int *))dlsym(library, "overrun"))(sequence(5, 0));
  dlclose(library);
}

// STDERR: libraries.c:9\b && writes after
// STDOUT: occurred 3 times
CASE(the_same_library_again) {
  for (int i = 0; i < 3; i++) run_and_close(getenv("TEST_LIBRARY"));
}

/* A copy of the library, whose construct claims to be on line 7. */
static const char *twin(void) {
  static char bytes[1 << 20], path[32];
  const char *place = ";overrun;9;";
  size_t size = fread(bytes, 1, sizeof bytes, fopen(getenv("TEST_LIBRARY"), "rb"));
  for (size_t at = 0; at + strlen(place) < size; at++)
    if (memcmp(bytes + at, place, strlen(place)) == 0) memcpy(bytes + at, ";overrun;7;", strlen(place));
  int memfd_create(const char *, unsigned), file = memfd_create("twin", 0);
  EXPECT(write(file, bytes, size), size);
  sprintf(path, "/proc/self/fd/%d", file);
  return path;
}

// STDERR: libraries.c:9\b && writes after
// STDERR: libraries.c:7\b && writes after
CASE(another_library_in_its_place) {
  const char *second = twin();
  run_and_close(getenv("TEST_LIBRARY"));
  run_and_close(second);
}

#endif
