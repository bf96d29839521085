// `overrun N` runs a kernel that goes N elements past its mapping, and takes long enough for a profiler to see it.
#include <omp.h>
#include <stdlib.h>

#pragma omp declare target
// Static, because Clang would call a copy of an external function, and that copy has no symbol.
__attribute__((noinline)) static double relax(const double *cells, int i, long steps) {
  double value = cells[i]; // READ
  for (long step = 0; step < steps; step++) value = value * 0.999 + 1;
  return value;
}
#pragma omp end declare target

int main(int argc, char **argv) {
  int count = 500, beyond = atoi(argv[1]), on_host = 0;
  long steps = argc > 2 ? atol(argv[2]) : 1;
  double *cells = calloc(count, sizeof *cells), sum = 0;
#pragma omp target teams distribute parallel for map(to : cells[0 : count]) reduction(+ : sum, on_host) // LAUNCH
  for (int i = 0; i < count + beyond; i++) {
    sum += relax(cells, i, steps);
    on_host += omp_is_initial_device();
  }
  free(cells);
  return on_host != 0;
}
