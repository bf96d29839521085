/* Programs whose waits each plugin's tests count with run-ahead. The includer defines how to count. */
#ifndef QUEUED_H
#define QUEUED_H

#include "check.h"

static long waits(void);

#define WAITS_IN(statement) ({ long before = waits(); statement; waits() - before; })

enum { POINTS = 64 };

static void add_one(double *x) {
#pragma omp target teams distribute parallel for map(tofrom : x[0 : POINTS])
  for (int i = 0; i < POINTS; i++) x[i] += 1 - omp_is_initial_device();
}

static double fetch_last(double *x) {
#pragma omp target update from(x[0 : POINTS])
  return x[POINTS - 1];
}

/* Zeros on the device. The first launch, which loads the kernel, is over. */
static double *resident_zeros(void) {
  double *x = until_exit(calloc(POINTS, sizeof *x));
  for (int i = 0; i < POINTS; i++) x[i] = -1;
#pragma omp target enter data map(to : x[0 : POINTS])
  add_one(x);
  EXPECT(fetch_last(x), 0);
  return x;
}

static void thousand_kernels(void) {
  double *x = resident_zeros();
  long count = WAITS_IN(for (int step = 0; step < 1000; step++) add_one(x));
  CHECK(count >= 1 && count <= 4);
  EXPECT(fetch_last(x), 1000);
}

/* Their buffers have different sizes, and their results stay on the device. */
static void alternating_reductions(void) {
  double *x = resident_zeros(), one = 0, many[8] = {0};
  add_one(x);
#pragma omp target data map(tofrom : one, many)
  for (int step = 0; step <= 100; step++) {
    long before = waits();
#pragma omp target teams distribute parallel for reduction(+ : one) map(x[0 : POINTS])
    for (int i = 0; i < POINTS; i++) one += x[i];
#pragma omp target teams distribute parallel for reduction(+ : many) map(x[0 : POINTS])
    for (int i = 0; i < POINTS; i++) many[i % 8] += x[i];
    if (step > 0) EXPECT(waits(), before);
  }
  CHECK(one == 101 * POINTS && many[7] == 101 * POINTS / 8);
}

static double dot(const double *a, const double *b) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) map(to : a[0 : POINTS], b[0 : POINTS])
  for (int i = 0; i < POINTS; i++) sum += a[i] * b[i];
  return sum;
}

/* y = a x + b y */
static void combine(double a, const double *x, double b, double *y) {
#pragma omp target teams distribute parallel for map(to : x[0 : POINTS]) map(y[0 : POINTS])
  for (int i = 0; i < POINTS; i++) y[i] = a * x[i] + b * y[i];
}

/* Conjugate gradients for -u'' = 1, whose solution is a parabola. A step has six kernels and two results. */
static void solver(void) {
  double *u = resident_zeros(), *r = resident_zeros(), *p = resident_zeros(), *q = resident_zeros();
  add_one(r);
  add_one(p);
  double residual = dot(r, r);
  for (int step = 0; step < POINTS / 2; step++) {
    long before = waits();
#pragma omp target teams distribute parallel for map(p[0 : POINTS], q[0 : POINTS])
    for (int i = 0; i < POINTS; i++) q[i] = 2 * p[i] - (i > 0 ? p[i - 1] : 0) - (i < POINTS - 1 ? p[i + 1] : 0);
    double length = residual / dot(p, q), earlier = residual;
    combine(length, p, 1, u);
    combine(-length, q, 1, r);
    residual = dot(r, r);
    combine(1, r, residual / earlier, p);
    if (step > 0) EXPECT(waits() - before, 2);
  }
  EXPECT((long)(fetch_last(u) + 0.5), POINTS / 2);
}

static void uploads_between_kernels(void) {
  double *x = resident_zeros(), *y = resident_zeros();
  combine(0, x, 0, y);
  fetch_last(y);
  long before = waits();
  for (int step = 1; step <= 100; step++) {
    x[POINTS - 1] = step;
#pragma omp target update to(x[0 : POINTS])
    combine(1, x, 1, y);
  }
  EXPECT(waits(), before);
  EXPECT(fetch_last(y), 5050);
}

static void threads_and_tasks(void) {
  double *x = resident_zeros();
  long before = waits();
#pragma omp parallel for ordered schedule(static, 1) num_threads(4)
  for (int step = 0; step < 40; step++) {
#pragma omp ordered
    add_one(x);
  }
  for (int step = 0; step < 10; step++) {
#pragma omp target teams distribute parallel for map(x[0 : POINTS]) nowait depend(inout : x)
    for (int i = 0; i < POINTS; i++) x[i] = 2 * x[i] - step;
  }
#pragma omp taskwait
  /* A plugin may read the new kernel's description from the device. */
  CHECK(waits() - before <= 2);
  EXPECT(fetch_last(x), 40 * 1024 - 1013);
}

#endif
