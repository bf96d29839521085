// A program and its library have one device copy of a `declare target` variable, as they have one on the host.
// LIBRARY: same
// FLAGS: -rdynamic -std=c++17
// NEEDS: loader
#pragma omp declare target
inline int scale = 1;
inline constexpr int primes[] = {2, 3, 5};
inline constexpr const int *smallest = primes;
template <class T> struct Tally {
  static T sums[3];
};
template <class T> T Tally<T>::sums[3];
#pragma omp end declare target

#ifdef LIBRARY
extern "C" int scaled(int x, int prime) {
#pragma omp target map(tofrom : x)
  x = x * scale * smallest[prime];
  return x;
}

extern "C" int add(int place, int amount) {
#pragma omp target map(tofrom : amount)
  amount = Tally<long>::sums[place] += amount;
  return amount;
}
#else
#include "cases.h"
#include <dlfcn.h>

static int call(const char *name, int first, int second) {
  void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
  int result = reinterpret_cast<int (*)(int, int)>(dlsym(library, name))(first, second);
  if (getenv("CLOSE")) dlclose(library);
  return result;
}

// RUN:
// RUN: CLOSE=1
CASE(the_library_sees_updates_and_the_programs_kernels) {
  scale = 5;
#pragma omp target update to(scale)
  scale = -1;
  EXPECT(call("scaled", 2, 1), 30);
#pragma omp target
  scale += smallest[0];
  EXPECT(call("scaled", 1, 0), 14);
  EXPECT(scale, -1);
}

// RUN:
// RUN: CLOSE=1
CASE(the_program_sees_the_librarys_kernels) {
  for (int round = 0; round < 20; round++) {
    EXPECT(call("add", 1, 3), 4 * round + 3);
#pragma omp target
    Tally<long>::sums[1]++;
  }
  EXPECT(Tally<long>::sums[1], 0);
#pragma omp target update from(Tally<long>::sums)
  EXPECT(Tally<long>::sums[1], 80);
}
#endif
