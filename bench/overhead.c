// The cost of the offload runtime itself: `overhead WORKLOAD [COUNT]` prints nanoseconds per operation.
#include "bench.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

// One kernel with one argument that is already on the device.
static double launch(long n) {
  long count[1] = {0};
#pragma omp target enter data map(to : count)
  double started = omp_get_wtime();
  for (long i = 0; i < n; i++) {
#pragma omp target
    count[0]++;
  }
  REQUIRE(count[0] == 0);
  // With run-ahead, only this waits for the last kernels.
#pragma omp target exit data map(from : count)
  double ns = nanoseconds_each(started, n);
  REQUIRE(count[0] == n);
  return ns;
}

// One kernel with eight resident arrays, among 1,000 other mappings.
static double resident(long n) {
  static double others[1000][8];
  double a[16] = {0}, b[16] = {1}, c[16] = {1}, d[16] = {1}, e[16] = {1}, f[16] = {1}, g[16] = {1}, h[16] = {1};
  for (int i = 0; i < 1000; i++) {
#pragma omp target enter data map(alloc : others[i][0 : 8])
  }
  double started;
#pragma omp target data map(tofrom : a) map(to : b, c, d, e, f, g, h)
  {
    started = omp_get_wtime();
    for (long i = 0; i < n; i++) {
#pragma omp target
      a[0] += b[0] + c[0] + d[0] + e[0] + f[0] + g[0] + h[0];
    }
  }
  double ns = nanoseconds_each(started, n);
  REQUIRE(a[0] == 7.0 * n);
  return ns;
}

// Allocate, copy in, run, copy out and free three small arrays.
static double roundtrip(long n) {
  double a[128] = {0}, b[128] = {1}, c[128] = {2};
  double started = omp_get_wtime();
  for (long i = 0; i < n; i++) {
#pragma omp target map(tofrom : a) map(to : b, c)
    {
      a[0] += b[0] + c[0];
      b[0] = -1;
    }
  }
  double ns = nanoseconds_each(started, n);
  REQUIRE(a[0] == 3.0 * n && b[0] == 1);
  return ns;
}

// The same for one 64 MiB array.
static double bulk(long n) {
  size_t len = 8 << 20;
  double *a = zeroed(len, sizeof *a);
  for (size_t i = 0; i < len; i++) a[i] = i;
  double started = omp_get_wtime();
  for (long i = 0; i < n; i++) {
#pragma omp target map(tofrom : a[0 : len])
    a[len - 1] += 1;
  }
  double ns = nanoseconds_each(started, n);
  REQUIRE(a[len - 1] == len - 1 + n && a[len / 2] == len / 2);
  return ns;
}

// Objects of eight doubles, the first of which is 1.
static double **shuffled_objects(long n) {
  double **object = zeroed(n, sizeof *object);
  for (long i = 0; i < n; i++) {
    object[i] = zeroed(8, sizeof(double));
    object[i][0] = 1;
  }
  srand(1);
  for (long i = n - 1; i > 0; i--) {
    long j = rand() % (i + 1);
    double *swapped = object[i];
    object[i] = object[j];
    object[j] = swapped;
  }
  return object;
}

static void enter_objects(double **object, long n) {
  for (long i = 0; i < n; i++) {
    double *p = object[i];
#pragma omp target enter data map(to : p[0 : 8])
    p[0] = 0;
  }
}

static void exit_objects(double **object, long n) {
  for (long i = 0; i < n; i++) {
    double *p = object[i];
#pragma omp target exit data map(from : p[0 : 8])
  }
}

// Map, look up and unmap n objects in shuffled order.
static double objects(long n) {
  double **object = shuffled_objects(n);
  int device = omp_get_default_device();
  double started = omp_get_wtime();
  enter_objects(object, n);
  for (long i = 0; i < n; i++) REQUIRE(omp_target_is_present(object[i] + 3, device));
  exit_objects(object, n);
  double ns = nanoseconds_each(started, n);
  for (long i = 0; i < n; i++) REQUIRE(object[i][0] == 1);
  return ns;
}

static double resident_bytes(void) {
  long pages;
  FILE *statm = fopen("/proc/self/statm", "r");
  REQUIRE(statm && fscanf(statm, "%*s %ld", &pages) == 1);
  fclose(statm);
  return (double)pages * sysconf(_SC_PAGESIZE);
}

// Not a time: the bytes of resident memory that each of n mappings takes, beyond its device copy.
static double bookkeeping(long n) {
  double **object = shuffled_objects(n);
  double before = resident_bytes();
  enter_objects(object, n);
  double bytes = (resident_bytes() - before) / n - 8 * sizeof(double);
  exit_objects(object, n);
  for (long i = 0; i < n; i++) REQUIRE(object[i][0] == 1);
  return bytes;
}

typedef struct {
  long len;
  double *data;
} Row;
#pragma omp declare mapper(Row r) map(r, r.data[0 : r.len])

// Deep copies of an array of structs through a mapper, per struct.
static double deep_copies(long length, long passes) {
  Row *rows = zeroed(length, sizeof *rows);
  for (long i = 0; i < length; i++) rows[i] = (Row){8, zeroed(8, sizeof(double))};
  double started = omp_get_wtime();
  for (long pass = 0; pass < passes; pass++) {
#pragma omp target map(tofrom : rows[0 : length])
    for (long i = 0; i < length; i++) rows[i].data[7] += 1;
  }
  double ns = nanoseconds_each(started, passes * length);
  for (long i = 0; i < length; i++) REQUIRE(rows[i].data[7] == passes);
  return ns;
}

static double mapper(long n) { return deep_copies(5000, n); }

// The same for an array of n structs. A short one is copied several times, so that it takes long enough to measure.
static double structs(long n) { return deep_copies(n, 1 + 20000 / n); }

// Copy one column of a 512 x 512 grid to the device, as a halo exchange does.
static double halo(long n) {
  static double grid[512][512];
#pragma omp target enter data map(to : grid)
  for (int i = 0; i < 512; i++) grid[i][1] = grid[i][2] = 5;
  double started = omp_get_wtime();
  for (long i = 0; i < n; i++) {
#pragma omp target update to(grid[0 : 512][1 : 1])
  }
  double ns = nanoseconds_each(started, n);
#pragma omp target exit data map(from : grid)
  for (int i = 0; i < 512; i++) REQUIRE(grid[i][1] == 5 && grid[i][2] == 0);
  return ns;
}

// omp_target_alloc and omp_target_free of mixed sizes.
static double alloc(long n) {
  int device = omp_get_default_device();
  void *live[64] = {0};
  double started = omp_get_wtime();
  for (long i = 0; i < n; i++) {
    omp_target_free(live[i % 64], device);
    live[i % 64] = omp_target_alloc(64 << (i % 11), device);
    REQUIRE(live[i % 64]);
  }
  return nanoseconds_each(started, n);
}

static void *round_trips(void *n) {
  double a[128] = {0}, b[128] = {1};
  for (long i = 0; i < *(long *)n; i++) {
#pragma omp target map(tofrom : a) map(to : b)
    a[0] += b[0];
  }
  REQUIRE(a[0] == *(long *)n);
  return NULL;
}

// Host threads, one a core and at most 16, each making round trips with its own data.
static double threads(long n) {
  pthread_t thread[16];
  int count = omp_get_num_procs() < 16 ? omp_get_num_procs() : 16;
  double started = omp_get_wtime();
  for (int i = 0; i < count; i++) REQUIRE(!pthread_create(&thread[i], NULL, round_trips, &n));
  for (int i = 0; i < count; i++) pthread_join(thread[i], NULL);
  return nanoseconds_each(started, n * count);
}

static const struct {
  const char *name;
  double (*run)(long);
  long n;
} workloads[] = {
    {"launch", launch, 200000},   {"resident", resident, 50000},         {"roundtrip", roundtrip, 50000},
    {"bulk", bulk, 8},            {"objects", objects, 100000},          {"mapper", mapper, 10},
    {"halo", halo, 1000},         {"alloc", alloc, 500000},              {"threads", threads, 30000},
    {"structs", structs, 100000}, {"bookkeeping", bookkeeping, 1000000},
};

int main(int argc, char **argv) {
  const char *name = argc > 1 ? argv[1] : "";
  require_a_device();
  if (!strcmp(name, "startup")) return 0;
  for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
    if (!strcmp(name, workloads[i].name)) {
      printf("%.1f\n", workloads[i].run(count_or(workloads[i].n, argc, argv, 2)));
      return 0;
    }
  }
  fprintf(stderr, "usage: %s WORKLOAD [COUNT]\n", argv[0]);
  return 2;
}
