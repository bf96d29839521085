// Heat spreads along a plate whose top edge is held at 100 degrees. The grids stay on the device for the whole run.
//
//   clang-22 -O2 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu examples/heat.c -o heat
//   LD_LIBRARY_PATH=build/lib ./heat
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 33, CELLS = SIDE * SIDE, MOST_STEPS = 20000 };

// One Jacobi step. Gives the largest change of a cell.
static double relax(const double *now, double *next) {
  double largest = 0;
#pragma omp target teams distribute parallel for collapse(2) reduction(max : largest)
  for (int row = 1; row < SIDE - 1; row++)
    for (int column = 1; column < SIDE - 1; column++) {
      int cell = row * SIDE + column;
      next[cell] = (now[cell - 1] + now[cell + 1] + now[cell - SIDE] + now[cell + SIDE]) / 4;
      double change = next[cell] - now[cell];
      if (change > largest) largest = change;
    }
  return largest;
}

int main(void) {
  int on_host = 1, device = omp_get_default_device();
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  if (on_host) {
    fprintf(stderr, "There is no device to run on.\n");
    return 1;
  }

  double *a = calloc(CELLS, sizeof *a), *b = calloc(CELLS, sizeof *b);
  for (int column = 0; column < SIDE; column++) a[column] = b[column] = 100;
  int steps = 0;
#pragma omp target data map(tofrom : a[0:CELLS], b[0:CELLS])
  do {
    relax(a, b);
    steps += 2;
  } while (relax(b, a) > 1e-4 && steps < MOST_STEPS);

  // Four such plates, each hot on another edge, add up to one that is hot throughout: so the centre tends to 25.
  double centre = a[CELLS / 2];
  printf("%d steps on device %d of %d: the centre is at %.1f degrees (in theory 25)\n", steps, device,
         omp_get_num_devices(), centre);
  free(a);
  free(b);
  return centre < 24.8 || centre > 25;
}
