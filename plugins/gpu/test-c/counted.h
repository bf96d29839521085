/* The constructs whose driver calls each plugin's tests count. */
#ifndef COUNTED_H
#define COUNTED_H

#include "check.h"

static long resident[4];

static void increment(void) {
#pragma omp target
  resident[0]++;
}

static long total;

static void reduce(void) {
#pragma omp target teams distribute parallel for reduction(+ : total)
  for (int i = 0; i < 1000; i++) total++;
}

#define TWENTY(X) \
  X(a) X(b) X(c) X(d) X(e) X(f) X(g) X(h) X(i) X(j) X(k) X(l) X(m) X(n) X(o) X(p) X(q) X(r) X(s) X(t)
#define DECLARE(name) double name[50] = {[49] = 1};
#define CHANGE(name) name[49] += 1;
#define VERIFY(name) EXPECT(name[49], 2);

static void map_twenty(void) {
  TWENTY(DECLARE)
#pragma omp target
  { TWENTY(CHANGE) }
  TWENTY(VERIFY)
}

enum { ROWS = 1000 };
static struct row {
  long length;
  double *data;
} rows[ROWS];
#pragma omp declare mapper(struct row r) map(r, r.data[ : r.length])

static void deep_copy(void) {
#pragma omp target map(tofrom : rows[ : ROWS])
  for (int i = 0; i < ROWS; i++) rows[i].data[7] += i;
}

static void make_rows(void) {
  for (int i = 0; i < ROWS; i++) rows[i] = (struct row){8, calloc(8, sizeof(double))};
}

enum { LARGE = 16 << 20 };
static char *large;

static void map_large(void) {
  char *bytes = large;
#pragma omp target map(tofrom : bytes[ : LARGE])
  bytes[LARGE - 1]++;
}

static double grid[512][512];

static void update_column(void) {
#pragma omp target update to(grid[0 : 512][1 : 1])
}

#endif
