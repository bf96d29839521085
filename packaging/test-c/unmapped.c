/* Reaches host memory from a kernel. Only the checker's own process for kernels can see that. */
#include <stdlib.h>

int main(void) {
  struct {
    double *cells;
  } mesh = {calloc(8, sizeof(double))};
#pragma omp target map(to : mesh)
  mesh.cells[3] = 1;
  free(mesh.cells);
  return 0;
}
