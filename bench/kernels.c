// Kernels with teams and threads, as applications write them, on resident data. `kernels WORKLOAD [LAUNCHES]` prints
// nanoseconds per launch.
#include "bench.h"
#include <string.h>

static void axpy(double *x, double *y, long n) {
#pragma omp target teams distribute parallel for
  for (long i = 0; i < n; i++) y[i] += x[i];
}

static void dot(double *x, double *y, long n) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (long i = 0; i < n; i++) sum += x[i] * ++y[i];
  REQUIRE(sum >= n && (long)sum % n == 0);
}

// Teams over rows and threads within a row, as Kokkos and QMCPACK have it.
static void nested(double *x, double *y, long n) {
#pragma omp target teams distribute
  for (long row = 0; row < n / 64; row++) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (long i = 0; i < 64; i++) sum += x[row * 64 + i];
#pragma omp parallel for
    for (long i = 0; i < 64; i++) y[row * 64 + i] += sum / 64;
  }
}

// One chain of deferred kernels, as in a port from OpenACC's `async`.
static void chain(double *x, double *y, long n) {
#pragma omp target teams distribute parallel for nowait depend(inout : y[0])
  for (long i = 0; i < n; i++) y[i] += x[i];
}

// A kernel and a parallel region of the host's in turn, which want the same processors.
static void alternate(double *x, double *y, long n) {
  axpy(x, y, n);
#pragma omp parallel for
  for (long i = 0; i < n; i++) x[i] += 1;
}

static const struct {
  const char *name;
  void (*kernel)(double *, double *, long);
  long length;
} workloads[] = {{"axpy", axpy, 1024},   {"dot", dot, 256},         {"nested", nested, 2048},
                 {"chain", chain, 1024}, {"medium", axpy, 1 << 16}, {"alternate", alternate, 1 << 15}};

static double nanoseconds_of(void (*kernel)(double *, double *, long), long n, long launches) {
  double *x = zeroed(n, sizeof *x), *y = zeroed(n, sizeof *y), ns;
  for (long i = 0; i < n; i++) x[i] = 1;
#pragma omp target data map(to : x[0 : n]) map(y[0 : n])
  {
    kernel(x, y, n);
#pragma omp taskwait
    double started = omp_get_wtime();
    for (long i = 0; i < launches; i++) kernel(x, y, n);
#pragma omp taskwait
    ns = nanoseconds_each(started, launches);
    REQUIRE(y[0] == 0);
  }
  for (long i = 0; i < n; i++) REQUIRE(y[i] == launches + 1);
  return ns;
}

int main(int argc, char **argv) {
  for (size_t w = 0; argc > 1 && w < sizeof workloads / sizeof *workloads; w++) {
    if (strcmp(argv[1], workloads[w].name) == 0) {
      printf("%.1f\n", nanoseconds_of(workloads[w].kernel, workloads[w].length, count_or(10000, argc, argv, 2)));
      return 0;
    }
  }
  fprintf(stderr, "usage: %s WORKLOAD [LAUNCHES]\n", argv[0]);
  return 2;
}
