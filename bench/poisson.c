// Conjugate gradients for Poisson's equation on a line of 256 points, with every vector operation a `teams` kernel.
// `poisson [SOLVES]` prints nanoseconds per iteration.
#include "bench.h"

enum { POINTS = 256, LENGTH = POINTS + 2 };

static double dot(const double *a, const double *b) {
  double sum = 0;
#pragma omp target teams distribute parallel for simd reduction(+ : sum)
  for (int i = 1; i <= POINTS; i++) sum += a[i] * b[i];
  return sum;
}

static long solve(double *x, double *r, double *p, double *q) {
#pragma omp target teams distribute parallel for
  for (int i = 1; i <= POINTS; i++) x[i] = 0, r[i] = p[i] = 2;
  long iterations = 0;
  for (double residual = dot(r, r); residual > 1e-18; iterations++) {
#pragma omp target teams distribute parallel for
    for (int i = 1; i <= POINTS; i++) q[i] = 2 * p[i] - p[i - 1] - p[i + 1];
    double step = residual / dot(p, q), before = residual;
#pragma omp target teams distribute parallel for
    for (int i = 1; i <= POINTS; i++) x[i] += step * p[i], r[i] -= step * q[i];
    residual = dot(r, r);
    double weight = residual / before;
#pragma omp target teams distribute parallel for
    for (int i = 1; i <= POINTS; i++) p[i] = r[i] + weight * p[i];
  }
  return iterations;
}

int main(int argc, char **argv) {
  long solves = count_or(50, argc, argv, 1), iterations = 0;
  double *x = zeroed(LENGTH, sizeof *x), *r = zeroed(LENGTH, sizeof *r), ns;
  double *p = zeroed(LENGTH, sizeof *p), *q = zeroed(LENGTH, sizeof *q);
#pragma omp target data map(x[0 : LENGTH]) map(to : r[0 : LENGTH], p[0 : LENGTH], q[0 : LENGTH])
  {
    solve(x, r, p, q);
    double started = omp_get_wtime();
    for (long i = 0; i < solves; i++) iterations += solve(x, r, p, q);
    ns = nanoseconds_each(started, iterations);
    REQUIRE(x[1] == 0);
  }
  for (int i = 1; i <= POINTS; i++) {
    double error = x[i] - i * (POINTS + 1.0 - i);
    REQUIRE(error < 1e-6 && error > -1e-6);
  }
  printf("%.1f\n", ns);
}
