// A kernel that takes milliseconds, where the runtime must cost nothing: the triad of STREAM, on resident arrays of
// 64 MiB. `triad [LAUNCHES]` prints nanoseconds per launch.
#include "bench.h"

enum { LENGTH = 8 << 20 };

static void triad(double *a, const double *b, const double *c, double scale) {
#pragma omp target teams distribute parallel for simd
  for (long i = 0; i < LENGTH; i++) a[i] = b[i] + scale * c[i];
}

int main(int argc, char **argv) {
  long launches = count_or(40, argc, argv, 1);
  double *a = zeroed(LENGTH, sizeof *a), *b = zeroed(LENGTH, sizeof *b), *c = zeroed(LENGTH, sizeof *c);
  for (long i = 0; i < LENGTH; i++) {
    b[i] = i;
    c[i] = i % 7;
  }
  double ns;
#pragma omp target data map(from : a[0 : LENGTH]) map(to : b[0 : LENGTH], c[0 : LENGTH])
  {
    // The first launch makes the threads and touches the pages of `a`.
    triad(a, b, c, 0);
    double started = omp_get_wtime();
    for (long i = 1; i <= launches; i++) triad(a, b, c, i);
    ns = nanoseconds_each(started, launches);
    REQUIRE(a[1] == 0);
  }
  for (long i = 0; i < LENGTH; i++) REQUIRE(a[i] == b[i] + launches * c[i]);
  printf("%.1f\n", ns);
}
