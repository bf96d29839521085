// A program of one release and a library of another share one runtime, and each is read in its own way.
// LIBRARY: each
// NEEDS: loader
#include "check.h"
#include <dlfcn.h>

#ifdef LIBRARY
#define work work_in_library
#define calls calls_in_library
#endif

struct grid {
  int *values;
  int sum;
};

#pragma omp declare target
int calls = 100;
#pragma omp end declare target

// `shared` and its values are mapped, by either side.
int work(struct grid *shared, int round) {
  int seen = 0, a = 1, b = 2, c = 3, d = 4, e = 5, f = 6;
#pragma omp target teams distribute map(present, alloc : shared[0:1]) map(from : seen) num_teams(1)
  for (int i = 0; i < 1; i++) {
    shared->sum += shared->values[1]++ + a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f;
    seen = ++calls;
  }
  CHECK(seen == 101 + round && calls == 100);

  // Only the image tells whose records describe a strided update of single bytes.
  char bytes[4][6] = {{0}};
#pragma omp target data map(to : bytes)
  {
    memset(bytes, 1, sizeof bytes);
#pragma omp target update to(bytes[1:2][2:3])
#pragma omp target update from(bytes)
  }
  for (int i = 0; i < 24; i++) EXPECT(bytes[i / 6][i % 6], i / 6 % 3 != 0 && i % 6 >= 2 && i % 6 < 5);
  return failures;
}

#ifndef LIBRARY
int main(void) {
  int *values = sequence(2, 0), devices = omp_get_num_devices();
  struct grid shared = {values, 0};
#pragma omp target data map(tofrom : shared, shared.values[0:2])
  for (int round = 0; round < 2; round++) {
    work(&shared, round);
    void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
    if (!library) puts(dlerror()), exit(1);
    EXPECT(((int (*)(struct grid *, int))dlsym(library, "work_in_library"))(&shared, 0), 0);
    CHECK(shared.sum == 0 && omp_get_num_devices() == devices);
    dlclose(library);
  }
  CHECK(shared.sum == 4 * 91 + 10 && values[1] == 5 && shared.values == values);
  return failures != 0;
}
#endif
