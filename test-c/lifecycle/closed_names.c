// A mapping outlives the library that made it. Its name is no longer read, even if another library takes the address.
// LIBRARY: same
// FLAGS: -g
// NEEDS: loader
// STDOUT: ^omptarget device 0 info: 0x\w+ 0x\w+ 40 +1 +0 +borrowed\[0:10\] at \S*closed_names.c
// STDOUT: ^closed$
// STDOUT: ^omptarget device 0 info: 0x\w+ 0x\w+ 40 +1 +0 +unknown at
// STDOUT: ^reopened$
// STDOUT: ^omptarget device 0 info: 0x\w+ 0x\w+ 40 +1 +0 +unknown at
#ifdef LIBRARY
void map(int *borrowed) {
#pragma omp target enter data map(to : borrowed[0:10])
#pragma omp target
  borrowed[0]++;
}
#else
#include "routines.h"

int main(void) {
  static int values[10];
  void (*dump)(void) = (void (*)(void))runtime_symbol("ompx_dump_mapping_tables");
  void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
  ((void (*)(int *))dlsym(library, "map"))(values);
  dump();
  dlclose(library), puts("closed");
  dump();
  dlopen(getenv("TEST_LIBRARY"), RTLD_NOW), puts("reopened");
  dump();
  return 0;
}
#endif
